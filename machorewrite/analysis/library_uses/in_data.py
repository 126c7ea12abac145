"""What static data holds of a library: pointers that are bound to it, and references to the slots that are."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from ...code import scans
from ...image.model import Image
from ...image.section_kinds import is_custom
from ...image.sections import in_sections, read_compact
from ...macho import commands, eh_frame
from ...macho.commands import Section
from ...macho.fixups.table import POINTER_SIZE
from ...metadata import objc
from ...support.columns import Ints, Mask, among, distinct, ints, joined
from .linkage import is_interposing
from .model import LazyImport

_SLOT_TYPES = (commands.S_NON_LAZY_SYMBOL_POINTERS, commands.S_LAZY_SYMBOL_POINTERS)
_SLOT_NAMES = ("__got", "__objc_classrefs")
_S_MOD_TERM_FUNC_POINTERS, _S_THREAD_LOCAL_VARIABLE_POINTERS, _S_THREAD_LOCAL_INIT_FUNCTION_POINTERS = 0xA, 0x14, 0x15
_CALLED_BY_DYLD = (commands.S_MOD_INIT_FUNC_POINTERS, _S_MOD_TERM_FUNC_POINTERS, _S_THREAD_LOCAL_INIT_FUNCTION_POINTERS)
_BY_PREFIX = {b"__ZTV": "vtable", b"__ZTC": "vtable", b"__ZTT": "vtable", b"__ZTI": "type-info", b"__ZTS": "type-info"}
_SWIFT_PREFIXES = (b"_$s", b"_$S", b"__T0")
_ABSOLUTE = ("__cfstring", "__objc_", "__thread_vars", "__info_plist", "__entitlements", "__ents_der")
"""Sections whose formats have no relative pointer to a slot, and many small numbers that look like one."""
_SWIFT_TAGS = 3
"""The low bits of a relative pointer say that it is indirect, and what kind of thing it reaches."""
_CONFORMANCE_FLAGS = 12
_NEIGHBOURS, _FEWEST_NUMBERS = ints([*range(-6, 0), *range(1, 7)]), 2
_UNWINDING = ("__unwind_info", "__eh_frame", "__gcc_except_tab")
_SYMBOLIC_REFERENCES = range(0x01, 0x18)


def holds_slots(section: Section) -> bool:
    """Whether its pointers are the linker's or the compiler's own, which a program has no name for."""
    return section.type in _SLOT_TYPES or section.sectname in _SLOT_NAMES


class Pointers:
    def __init__(self, image: Image) -> None:
        self._sections = sorted((section for section in image.sections if section.size), key=lambda s: s.addr)
        self._starts = [section.addr for section in self._sections]
        classes = objc.Classes(image)
        listed = classes.listed(objc.CLASS_LIST + objc.LOAD_CLASS_LIST)
        metaclasses = classes.follow(listed)
        self._superclasses = set(joined([listed + objc.CLASS_SUPERCLASS, metaclasses + objc.CLASS_SUPERCLASS]).tolist())
        self._superclasses |= set(metaclasses.tolist())
        categories = classes.listed(objc.CATEGORY_LISTS + objc.LOAD_CATEGORY_LIST)
        self._categories = set((categories + objc.CATEGORY_CLASS).tolist())

    def obstacle(self, entry: LazyImport, pointer: int) -> str | None:
        """The code of the blocker, unless a stub can stand for the import there."""
        section = self._sections[bisect_right(self._starts, pointer) - 1] if self._sections else None
        if section and section.type == _S_THREAD_LOCAL_VARIABLE_POINTERS:
            return "thread-local"
        if section and (section.type in _CALLED_BY_DYLD or is_interposing(section)):
            return "initializer"
        if pointer in self._categories:
            return "category"
        if pointer in self._superclasses or entry.name.startswith(b"_OBJC_METACLASS_$_"):
            return "superclass"
        if code := _BY_PREFIX.get(entry.name[:5]):
            return code
        if not entry.is_function:
            return "swift-metadata" if entry.name.startswith(_SWIFT_PREFIXES) else "pointer"
        return "weak-pointer" if entry.may_be_missing else None


def references_to(image: Image, slots: Ints) -> Iterator[tuple[str, Ints, Ints]]:
    """For each code of a blocker, the places in data that reach one of these sorted slots, and the slots."""
    rebases = image.fixups[image.fixups.is_rebase]
    rebases = rebases[among(rebases.value & -POINTER_SIZE, slots)]
    yield "slot-in-data", rebases.address, rebases.value & -POINTER_SIZE

    personalities = image.base + read_compact(image).personalities
    if frames := image.section("__eh_frame", "__TEXT"):
        found = eh_frame.read_frames(image.contents(frames).tobytes()).personality.target
        personalities = distinct(joined([personalities, frames.addr + found]))
    personalities = personalities[among(personalities, slots)]
    yield "personality", personalities, personalities

    # No relocation can name a lazy pointer, so any number that reaches one does so by chance.
    slots = slots[~in_sections(slots, [s for s in image.sections if s.type == commands.S_LAZY_SYMBOL_POINTERS])]
    if not len(slots):
        return
    low, high = int(slots[0]), int(slots[-1]) + POINTER_SIZE
    site, target = scans.relative_hits(
        image, [s for s in image.sections if s.sectname == "__gcc_except_tab"], low, high
    )
    hits = among(target, slots) & (site % 4 == 0)
    yield "type-info", site[hits], target[hits]

    sections = [s for s in scans.data_sections(image) if not holds_slots(s) and not s.sectname.startswith(_ABSOLUTE)]
    has_swift = any(section.sectname.startswith("__swift") for section in sections)
    site, target = scans.relative_hits(image, sections, low, high)
    slot = target & ~_SWIFT_TAGS if has_swift else target
    # Only mangled names, and sections that the program lays out, hold relative pointers at odd places.
    is_placed = (site % 4 == 0) | (in_sections(site, list(filter(is_custom, sections))) & (slot == target))
    is_placed |= has_swift & np.isin(image.read(site - 1, "u1"), _SYMBOLIC_REFERENCES) & (slot == target)
    # A negative number of 64 bits, such as a vtable's offset to the top of its object.
    is_long = (site % 8 == 0) & (target < site) & (image.read(site + 4, "<i4") == -1)
    hits = among(slot, slots) & is_placed & ~is_long & ~among(site, _conformance_flags(image))
    site, slot = site[hits], slot[hits]
    hits = ~_is_among_numbers(image, site) | has_swift
    yield "swift-metadata" if has_swift else "slot-in-data", site[hits], slot[hits]


def _conformance_flags(image: Image) -> Ints:
    """These are about 0x30000, which in a framework of that size is the distance to the GOT."""
    entries = joined([np.arange(s.addr, s.end - 3, 4) for s in image.sections if s.sectname == "__swift5_proto"])
    distances = image.read(entries, "<i4")
    return distinct((entries + distances)[(distances != 0) & (distances & _SWIFT_TAGS == 0)] + _CONFORMANCE_FLAGS)


def _is_among_numbers(image: Image, sites: Ints) -> Mask:
    """Whether words beside each are of about its size and yet point at nothing, as in a table of plain numbers.

    ld64 puts the constants just below the GOT, so that in a small image a switch's table is enough to reach a slot.
    """
    near = (sites[:, None] + 4 * _NEIGHBOURS).ravel()
    value, own = image.read(near, "<i4"), np.repeat(image.read(sites, "<i4"), len(_NEIGHBOURS))
    target = near + value
    is_between = in_sections(target, list(filter(holds_slots, image.sections))) & (target % POINTER_SIZE != 0)
    is_nowhere = ~in_sections(target, [section for section in image.sections if section.sectname not in _UNWINDING])
    is_number = (
        (is_between | is_nowhere) & (value * own > 0) & (abs(value) < 4 * abs(own)) & (abs(own) < 4 * abs(value))
    )
    is_number &= ~scans.overlaps(near, image.fixups.address, POINTER_SIZE)
    return np.asarray(is_number.reshape(-1, len(_NEIGHBOURS)).sum(axis=1) >= _FEWEST_NUMBERS)
