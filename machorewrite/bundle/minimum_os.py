"""Keeps the minimum OS in an Info.plist true to what the bundle's code declares."""

import plistlib
from collections.abc import Callable, Mapping

from ..image import policy
from ..image.policy import Target, Version
from .contents import Bundle, Code
from .tree import Tree

# Mac Catalyst states its minimum as the macOS release that has it.
_MACOS_BEHIND_IOS, _FIRST_SHARED_NUMBER = 3, 26
_LOADED_SEPARATELY = (".app", ".appex", ".xpc", ".systemextension")


def update_info_plist(
    tree: Tree, code: Code, bundle: Bundle, old: Mapping[Code, Target], target_of: Callable[[Code], Target | None]
) -> str | None:
    """`old` has the earlier minimum of each image whose minimum changed. Returns what was done."""
    images = _loaded_with(code)
    if not any(image in old for image in images) or not (own := target_of(code)):
        return None
    key = _key(own)
    needs = {image: _stated(target) for image in images if (target := target_of(image)) and _key(target) == key}
    minimum = max(version for image, version in needs.items() if image is code or image in old)
    stated = Version.try_parse(str(bundle.info.get(key, "")))
    if stated and stated >= minimum:
        # It comes down only with the executable, and no further than the code that was left alone allows.
        was_lowered = code in old and own.minimum < old[code].minimum
        if not was_lowered or (minimum := max(needs.values())) >= stated:
            return None
    is_binary = tree.read(bundle.info_plist).startswith(b"bplist")
    form = plistlib.FMT_BINARY if is_binary else plistlib.FMT_XML
    tree.edit(bundle.info_plist, plistlib.dumps(bundle.info | {key: str(minimum)}, fmt=form, sort_keys=False))
    return f"set {key} in Info.plist to {minimum}"


def _key(target: Target) -> str:
    return "LSMinimumSystemVersion" if target.platform in (policy.MACOS, policy.CATALYST) else "MinimumOSVersion"


def _stated(target: Target) -> Version:
    minimum = target.minimum
    if target.platform == policy.CATALYST and minimum.major < _FIRST_SHARED_NUMBER:
        return max(Version(minimum.major - _MACOS_BEHIND_IOS, minimum.minor), Version(10, 15))
    return minimum


def _loaded_with(code: Code) -> list[Code]:
    inner = [nested for nested in code.nested if nested.path.suffix not in _LOADED_SEPARATELY]
    return [code, *(image for nested in inner for image in _loaded_with(nested))]
