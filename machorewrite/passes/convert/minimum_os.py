"""Keeps an image's declared minimum OS true to what the image contains."""

import re

from ...edit.initializers import replace_initializers
from ...image import policy
from ...image.model import Image
from ...image.policy import MinimumOS, Since, Target, Version
from ...macho.commands import DYLIB_COMMANDS, LC, SG_READ_ONLY
from ...macho.dylibs import Link, link_of
from ...macho.fixups.table import ORDINAL_WEAK, Kind
from ...metadata import objc
from ...metadata.initializers import initializer_offsets
from ...support import RewriteError, shown, some
from ...support.columns import ints

_FIRST_ARM64 = {policy.MACOS: Version(11), policy.CATALYST: Version(14), policy.IOS_SIMULATOR: Version(14),
                policy.TVOS_SIMULATOR: Version(14), policy.WATCHOS_SIMULATOR: Version(7)}  # fmt: skip
_FIRST_CATALYST = Version(13, 1)


def raise_for_chains(image: Image, wanted: MinimumOS, may_raise: bool, is_assured: bool) -> None:
    """`may_raise` is False where something else, such as an Info.plist, also states the minimum.

    `is_assured` says that the image is never loaded on a system without chains, so raising it loses no user.
    """
    declared = policy.targets(image)
    if wanted != "keep" and not (declared and all(target.is_known for target in declared)):
        raise RewriteError("it declares no known platform, so whether its OS can load chains is unknown. "
                           "Give --min-os keep to convert it anyway.")  # fmt: skip
    for number, target in enumerate(declared):
        floor = target.first_with(policy.CHAINS)
        current = f"{target.name} {target.minimum}"
        if isinstance(wanted, Version) and not number:
            if wanted < floor:
                raise RewriteError(
                    f"{target.name} {wanted} cannot load chained fixups. Give --min-os {floor} or later."
                )
            if wanted < target.minimum:
                _refuse_blockers(image, target, wanted, _requirements(image) | _initializer_requirement(image))
                _warn_lowered(image, target, wanted)
            target.set_minimum(wanted)
        elif target.minimum >= floor:
            continue
        elif wanted == "keep":
            image.warnings.append(f"it still declares {current}, but needs {floor} to load. Do not ship it.")
        elif is_assured:
            target.set_minimum(floor)
            image.notes.append(f"raised the minimum OS from {current} to {floor}, which its bundle needs anyway")
        elif wanted or may_raise:
            target.set_minimum(floor)
            image.warnings.append(f"raised the minimum OS from {current} to {floor}, the first with chained fixups. "
                                  "Raise the deployment target to match.")  # fmt: skip
        else:
            raise RewriteError(f"it declares {current}, and chained fixups need {floor}. To raise the bundle's "
                               f"minimum OS, give --min-os {floor}.")  # fmt: skip


def set_for_opcodes(image: Image, wanted: Version) -> None:
    declared = policy.targets(image)
    if not declared:
        raise RewriteError("it declares no platform, so its minimum OS cannot be set. Leave out --min-os.")
    target = declared[0]
    if wanted < target.minimum:
        needs = _requirements(image)
        if image.arch == "arm64e":
            needs |= _initializer_requirement(image)
        _refuse_blockers(image, target, wanted, needs)
        _warn_lowered(image, target, wanted)
    if wanted < target.first_with(policy.INIT_OFFSETS) and image.arch != "arm64e":
        _replace_initializer_offsets(image)
    if wanted < target.first_with(policy.EXPORTS_COMMAND) and image.command(LC.DYLD_EXPORTS_TRIE):
        image.remove_commands(LC.DYLD_EXPORTS_TRIE)  # The dyld info locates the trie from now on.
    target.set_minimum(wanted)


def _warn_lowered(image: Image, target: Target, wanted: Version) -> None:
    image.warnings.append(f"lowered the minimum OS from {target.name} {target.minimum} to {wanted}. Whether that "
                          "system has every imported symbol cannot be checked here.")  # fmt: skip


def _initializer_requirement(image: Image) -> dict[str, Since]:
    return {"__init_offsets": policy.INIT_OFFSETS} if len(initializer_offsets(image).site) else {}


def _requirements(image: Image) -> dict[str, Since]:
    fixups = image.fixups
    names = {entry.name for entry in fixups.imports if not entry.weak}
    needs = {"opcode fixups": policy.DYLD_INFO}
    if len(objc.implementation_sites(image)):
        needs["relative Objective-C method lists"] = policy.RELATIVE_METHOD_LISTS
    if image.section("__thread_vars"):
        needs["thread-local variables"] = policy.THREAD_LOCALS
    if image.command(LC.MAIN):
        needs["LC_MAIN"] = policy.MAIN_COMMAND
    if image.command(LC.LAZY_LOAD_DYLIB_INFO):
        needs["dyld's lazy loading"] = policy.DYLD_LAZY_LOADING
    if any(Link.DELAYED in link_of(command) for command in image.find_commands(*DYLIB_COMMANDS)):
        needs["delay-init libraries"] = policy.DELAY_INIT
    if image.arch == "arm64e":
        needs["arm64e code"] = policy.BUILD_VERSION
    if (
        fixups.binds_to([entry.ordinal == ORDINAL_WEAK for entry in fixups.imports]) & (fixups.kind == Kind.BIND)
    ).any():
        needs["binds by weak lookup"] = policy.WEAK_LOOKUP_ORDINAL
    if any(path.startswith(b"/usr/lib/swift/") for path in image.libraries):
        needs["the system's Swift runtime"] = policy.SYSTEM_SWIFT
    for pattern, since in policy.COMPILER_CALLS.items():
        if calls := sorted(shown(name) for name in names if name.startswith(b"_objc_") and re.fullmatch(pattern, name)):
            needs[f"calls to {some(calls)}"] = since
    return needs | _read_only_requirements(image)


def _read_only_requirements(image: Image) -> dict[str, Since]:
    """A system that is too old to know the flag is no way out: the releases in between would run the image too."""
    return {
        f"{section.sectname} in the read-only {shown(segment.segname)}": since
        for segment in image.segments
        if segment.flags & SG_READ_ONLY
        for section in segment.sections
        if section.size and (since := policy.WRITTEN_BY_THE_RUNTIME.get(section.sectname))
    }


def _refuse_blockers(image: Image, target: Target, wanted: Version, needs: dict[str, Since]) -> None:
    floors = {what: target.first_with(since) for what, since in needs.items()}
    if target.platform in _FIRST_ARM64 and not image.is_x86_64:
        floors["arm64 code (--arch chooses other slices)"] = _FIRST_ARM64[target.platform]
    if target.platform == policy.CATALYST:
        floors["Mac Catalyst"] = _FIRST_CATALYST
    if blockers := {what: floor for what, floor in floors.items() if wanted < floor}:
        listing = "".join(f"\n  {what}, from {floor}" for what, floor in blockers.items())
        raise RewriteError(f"{target.name} {wanted} could not load it, because it has:{listing}\n"
                           f"Give --min-os {max(blockers.values())} or later, or compile it for {wanted}.")  # fmt: skip


def _replace_initializer_offsets(image: Image) -> None:
    """Older systems skip `__init_offsets` without a word. Its entries become pointers that run after any others."""
    if len(initializer_offsets(image).site):
        replace_initializers(image, "__mod_init_func", first=ints(), last=ints(), only_offsets=True)
        image.notes.append("replaced __init_offsets with __mod_init_func")
