"""What dyld and the kernel demand of load commands, segments and fixups."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ...support import shown
from ..readers import Binary, column, inside
from ..readers.binary import EXECUTE, MH_DYLIB, MH_EXECUTE, READ, SG_READ_ONLY, WRITE
from ..readers.container import DYLD_INFOS, LC, REQUIRED
from ..readers.fixups import WEAK_LOOKUP, Fixups

_MH_PIE = 0x200000
_MACOS, _PLATFORMS_NUMBERED_AS_IOS = 1, (2, 3, 6, 7, 8)
_MOST_SEGMENTS = _MOST_SECTIONS = 255
_PAGE_ZERO = 1 << 32
Release = tuple[tuple[int, int], tuple[int, int]]
"""As macOS and iOS number it."""
_2015: Release = (10, 11), (9, 0)
YEAR_2018: Release = (10, 14), (12, 0)
_2019: Release = (10, 15), (13, 0)
_FIRST_CHAINS: Release = (10, 15), (13, 0)
_2020: Release = (11, 0), (14, 0)
_2021: Release = (12, 0), (15, 0)
_SPRING_2025: Release = (15, 4), (18, 4)
_2025: Release = (26, 0), (26, 0)


def _reaches(binary: Binary, field: int, release: Release) -> list[bool]:
    known = [version for version in binary.versions if version[0] in (_MACOS, *_PLATFORMS_NUMBERED_AS_IOS)]
    return [(v[field] >> 16, v[field] >> 8 & 0xFF) >= release[v[0] != _MACOS] for v in known]


def sdk_from(binary: Binary, release: Release) -> bool:
    return any(_reaches(binary, 2, release))


def gated_rules(binary: Binary) -> Iterator[tuple[str, bool]]:
    """Each broken rule that dyld enforces only from some SDK, and whether this image's is that new."""

    def gate(release: Release, lenient_to_executables: bool = False) -> bool:
        return sdk_from(binary, _2025 if lenient_to_executables and binary.filetype == MH_EXECUTE else release)

    for segment in binary.segments:
        if segment.name == "__LINKEDIT" and segment.protection != READ:
            yield "__LINKEDIT is not read-only", gate(_2015, True)
        if segment.name == "__TEXT" and segment.protection != READ | EXECUTE:
            yield "__TEXT is not r-x", gate(_2019)
        if segment.name in ("__DATA", "__DATA_CONST") and segment.protection != READ | WRITE:
            yield f"{segment.name} is not rw-", gate(_2025)
        if segment.name == "__DATA_CONST" and not segment.flags & SG_READ_ONLY and gate(_2025):
            yield "__DATA_CONST lacks SG_READ_ONLY", True
    mapped = [segment for segment in binary.segments if segment.name != "__DWARF"]
    in_file = [segment for segment in mapped if segment.file_size]
    if any(a.start > b.start for a, b in pairwise(mapped)) or any(a.offset > b.offset for a, b in pairwise(in_file)):
        yield "segments are in different orders in the load commands, in memory and in the file", gate(_2019, True)
    for section in binary.sections:
        if section.end > section.segment.end and section.segment.name != "__DWARF":
            yield f"{section.name} ends outside its segment", gate(_2020)
    if not binary.all(LC.UUID):
        yield "it has no LC_UUID", gate(_2021, True)
    if not binary.libraries:
        yield "it links no library", gate(_SPRING_2025)
    rpaths = [command.string for command in binary.all(LC.RPATH)]
    segments = [segment.name.encode() for segment in binary.segments]
    for kind, names in ("library", binary.libraries), ("rpath", rpaths), ("segment", segments):
        for name, count in Counter(names).items():
            if count > 1:
                yield f"the {kind} {shown(name)} is listed more than once", gate(_2025)


def command_faults(binary: Binary) -> Iterator[str]:
    for command in binary.commands:
        if command.kind & REQUIRED and command.kind not in list(LC):
            yield f"dyld must understand {command.name}, and does not"
    if len(binary.all(LC.UUID)) > 1:
        yield "it has more than one LC_UUID"
    if len(binary.all(LC.ID_DYLIB)) != (binary.filetype == MH_DYLIB):
        yield "LC_ID_DYLIB belongs once in a dynamic library, and in nothing else"
    if binary.filetype == MH_EXECUTE and len(binary.all(LC.MAIN, LC.UNIXTHREAD)) != 1:
        yield "an executable needs exactly one entry command"
    if not binary.all(LC.DYSYMTAB) and binary.libraries:
        yield "it has no LC_DYSYMTAB"
    classic = {"local relocations", "external relocations"} & set(binary.tables)
    if len(binary.all(LC.DYLD_INFO_ONLY, LC.DYLD_CHAINED_FIXUPS)) + bool(classic) > 1:
        yield "it has more than one kind of fixups"
    if binary.all(LC.DYLD_EXPORTS_TRIE) and "export" in binary.tables:
        yield "it has two export tries"
    for command in binary.all(LC.ENCRYPTION_INFO_64):
        if sum(command.fields("2I")) > len(binary.data):
            yield "the encryption range runs past the end of the file"
    if binary.filetype == MH_EXECUTE and binary.is_arm:
        first = binary.segments[0]
        if not binary.flags & _MH_PIE or first.start or first.end < _PAGE_ZERO or first.protection:
            yield "an arm64 executable needs MH_PIE and a __PAGEZERO of 4 GiB"


def minimum_os_warnings(binary: Binary) -> Iterator[str]:
    if not all(_reaches(binary, 1, _FIRST_CHAINS)):
        for command in binary.all(LC.DYLD_CHAINED_FIXUPS, LC.DYLD_EXPORTS_TRIE):
            yield f"its minimum OS is too old to load {command.name}"
        if any(section.holds_offsets for section in binary.sections):
            yield "its minimum OS would skip the initializers in __init_offsets"


def segment_faults(binary: Binary) -> Iterator[str]:
    segments = [segment for segment in binary.segments if segment.name != "__DWARF"]
    for segment in segments:
        if segment.file_size > segment.end - segment.start:
            yield f"{segment.name} is larger in the file than in memory"
        if segment.file_size and ((binary.file_offset + segment.offset) | segment.start) % binary.page_size:
            yield f"{segment.name} does not start on a page"
        if segment.protection & EXECUTE and segment.file_size != segment.end - segment.start:
            yield f"{segment.name} is executable, and is not all in the file"
        if segment.start == binary.base and segment.file_size:
            if segment.name != "__TEXT" or ~segment.protection & (READ | EXECUTE):
                yield "the start of the file is not mapped by a readable, executable __TEXT"
            if binary.header_size > segment.file_size:
                yield "the load commands do not fit __TEXT"
    for a, b in pairwise(sorted((s for s in segments if s.end > s.start), key=lambda s: s.start)):
        if a.end > b.start:
            yield f"{a.name} and {b.name} overlap in memory"
    in_file = sorted((segment for segment in binary.segments if segment.file_size), key=lambda s: s.offset)
    for a, b in pairwise(in_file):
        if a.offset + a.file_size > b.offset:
            yield f"{a.name} and {b.name} overlap in the file"
    if in_file[-1].name != "__LINKEDIT":
        yield "__LINKEDIT is not last in the file"
    if len(binary.segments) > _MOST_SEGMENTS or len(binary.sections) > _MOST_SECTIONS:
        yield "it has more than 255 segments or sections"
    if binary.filetype == MH_EXECUTE and sum(bool(segment.flags & SG_READ_ONLY) for segment in segments) > 1:
        yield "more than one segment of an executable has SG_READ_ONLY"


def section_faults(binary: Binary) -> Iterator[str]:
    sections = [section for section in binary.sections if section.size and section.segment.name != "__DWARF"]
    for section in sections:
        segment, distance = section.segment, section.start - section.segment.start
        if distance < 0:
            yield f"{section.name} starts below its segment"
        elif section.is_zero_fill:
            if binary.read(section.start, max(min(section.size, segment.file_size - distance), 0)).strip(b"\0"):
                yield f"{section.name} is zero-fill, and the file holds other bytes there"
        elif section.offset != segment.offset + distance or distance + section.size > segment.file_size:
            yield f"the file offset of {section.name} is not where its segment maps it"
        elif section.offset < binary.header_size:
            yield f"the load commands overlap {section.name}"
        if section.holds_offsets and (segment.protection & WRITE or (section.start | section.size) % 4):
            yield f"{section.name} is writable or misaligned, so dyld would skip its initializers"
        if section.holds_initializers and not section.holds_offsets and (section.start | section.size) % 8:
            yield f"{section.name} is misaligned, so dyld would skip its initializers"
    for a, b in pairwise(sorted(sections, key=lambda section: section.start)):
        if a.end > b.start:
            yield f"{a.name} and {b.name} overlap"


def fixup_faults(binary: Binary, fixups: Fixups) -> Iterator[str]:
    writable = [(s.start, s.end - 7) for s in binary.segments if s.protection & (WRITE | EXECUTE) == WRITE]
    for slot in fixups.all_slots[~inside(writable, fixups.all_slots)][:1]:
        yield f"the fixup at {binary.place(slot)} is not in a writable, non-executable segment"
    for slot in fixups.all_slots[1:][np.diff(fixups.all_slots) < 8][:1]:
        yield f"the fixup at {binary.place(slot)} overlaps another"
    for target in sorted(set(fixups.binds.values())):
        if not WEAK_LOOKUP <= target.ordinal <= len(binary.libraries):
            yield f"{target} is bound from a library that is not linked"
    has_table = bool(binary.all(*DYLD_INFOS, LC.DYLD_CHAINED_FIXUPS))
    if binary.arch == "arm64e" and "rebase" in binary.tables:
        yield "an arm64e image has plain rebase opcodes, which dyld would not apply"
    called = column([*(fixups.initializers() if has_table else ()), *binary.entry_points])
    code = [(segment.start, segment.end) for segment in binary.segments if segment.protection & EXECUTE]
    for address in called[~inside(code, called)]:
        yield f"an initializer or entry point is at {address:#x}, outside the image's code"
    end = max(segment.end for segment in binary.segments)
    for name, export in binary.exports.items():
        if any(not binary.base <= address <= end for address in export.addresses):
            yield f"the export {shown(name)} is outside the image"
