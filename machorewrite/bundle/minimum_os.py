"""Keeps the minimum OS in an Info.plist true to what the bundle's code declares."""

import plistlib
from collections.abc import Callable, Mapping
from dataclasses import replace

from ..image import policy
from ..image.policy import Target, Version
from ..inputs.plists.xml_form import write_xml
from .contents import Bundle, Code
from .tree import Tree

_LOADED_SEPARATELY = (".app", ".appex", ".xpc", ".systemextension")


def update_info_plist(
    tree: Tree, code: Code, bundle: Bundle, old: Mapping[Code, Target], target_of: Callable[[Code], Target | None]
) -> str | None:
    """`old` has the earlier minimum of each image whose minimum changed. Returns what was done."""
    images = _loaded_with(code)
    if not any(image in old for image in images) or not (own := target_of(code)):
        return None
    key = own.plist_key
    needs = {image: each.plist_minimum for image in images if (each := target_of(image)) and each.plist_key == key}
    minimum = max(version for image, version in needs.items() if image is code or image in old)
    if code not in old and minimum == own.plist_minimum:
        return None  # The executable is as it was, and nothing inside needs more.
    stated = Version.try_parse(str(bundle.info.get(key, "")))
    if stated and stated >= minimum:
        # It comes down only with the executable, and no further than the code that was left alone allows.
        was_lowered = code in old and own.minimum < old[code].minimum
        if not was_lowered or (minimum := max(needs.values())) >= stated:
            return None
    info = bundle.info | {key: str(minimum)}
    if tree.read(bundle.info_plist).startswith(b"bplist"):
        tree.edit(bundle.info_plist, plistlib.dumps(info, fmt=plistlib.FMT_BINARY, sort_keys=False))
    else:
        tree.edit(bundle.info_plist, write_xml(info, sort_keys=False))
    return f"set {key} in Info.plist to {minimum}"


def is_assured_of_chains(target: Target, hosts: list[Target], outermost: Bundle | None) -> bool:
    """Whether the code around an image, or the Info.plist of it all, already rules out systems without chains."""
    needed = replace(target, minimum=target.first_with(policy.CHAINS)).plist_minimum
    stated = [host.plist_minimum for host in hosts if is_same_system(host, target)]
    if outermost and (version := Version.try_parse(str(outermost.info.get(target.plist_key, "")))):
        stated.append(version)
    return any(version >= needed for version in stated)


def is_same_system(one: Target, other: Target) -> bool:
    return one.platform == other.platform or {one.platform, other.platform} == {policy.MACOS, policy.CATALYST}


def _loaded_with(code: Code) -> list[Code]:
    inner = [nested for nested in code.nested if nested.path.suffix not in _LOADED_SEPARATELY]
    return [code, *(image for nested in inner for image in _loaded_with(nested))]
