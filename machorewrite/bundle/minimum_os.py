"""Keeps the minimum OS in an Info.plist equal to what the bundle's code declares."""

import plistlib
from collections.abc import Mapping

from ..image import policy
from ..image.policy import Target, Version
from .contents import Bundle, Code
from .tree import Tree

# Mac Catalyst states its minimum as the macOS release that has it.
_MACOS_BEHIND_IOS, _FIRST_SHARED_NUMBER = 3, 26
_LOADED_SEPARATELY = (".app", ".appex", ".xpc", ".systemextension")


def update_info_plist(tree: Tree, code: Code, bundle: Bundle, changed: Mapping[Code, Target]) -> str | None:
    """`changed` has the new minimum of each image whose minimum changed. Returns what was done."""
    if not (targets := [changed[image] for image in _loaded_with(code) if image in changed]):
        return None
    target = max(targets, key=lambda target: target.minimum)
    key = "LSMinimumSystemVersion" if target.platform in (policy.MACOS, policy.CATALYST) else "MinimumOSVersion"
    minimum = target.minimum
    if target.platform == policy.CATALYST and minimum.major < _FIRST_SHARED_NUMBER:
        minimum = max(Version(minimum.major - _MACOS_BEHIND_IOS, minimum.minor), Version(10, 15))
    stated = Version.try_parse(str(bundle.info.get(key, "")))
    if stated == minimum or (stated and stated > minimum and code not in changed):
        return None
    is_binary = tree.read(bundle.info_plist).startswith(b"bplist")
    form = plistlib.FMT_BINARY if is_binary else plistlib.FMT_XML
    tree.edit(bundle.info_plist, plistlib.dumps(bundle.info | {key: str(minimum)}, fmt=form, sort_keys=False))
    return f"set {key} in Info.plist to {minimum}"


def _loaded_with(code: Code) -> list[Code]:
    inner = [nested for nested in code.nested if nested.path.suffix not in _LOADED_SEPARATELY]
    return [code, *(image for nested in inner for image in _loaded_with(nested))]
