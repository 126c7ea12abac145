"""Writes one slice of a dSYM for a rewritten image, laid out as dsymutil does: symbols, `__eh_frame`, then DWARF."""

from dataclasses import replace

import numpy as np

from ..edit.composed_map import ComposedMap
from ..image.copies import Copies
from ..image.debug_file import DebugFile
from ..image.identity import uuid_of
from ..image.model import Image
from ..macho import linkedit
from ..macho.commands import LC, Command, Section, Segment, write_commands
from ..macho.linkedit import Table
from ..macho.symbols import N_SECT
from ..support import RewriteError
from ..support.columns import Buffer, Column, covering, distinct, expand, ints, round_up, run_starts
from .dwarf import moved_sections

_PAGE, _DWARF, _LINKEDIT = 0x1000, "__DWARF", "__LINKEDIT"
_PLATFORM_COMMANDS = (LC.BUILD_VERSION, LC.VERSION_MIN_MACOSX, LC.VERSION_MIN_IPHONEOS, LC.VERSION_MIN_TVOS,
                      LC.VERSION_MIN_WATCHOS)  # fmt: skip


def write_debug_file(old: DebugFile, image: Image, move: ComposedMap) -> list[Buffer]:
    """Its pieces. Those that did not change are views of the old file."""
    mirrored = [_without_contents(segment) for segment in image.segments if segment.segname != _DWARF]
    dwarf = next((s for s in old.segments if s.segname == _DWARF), Segment(_DWARF, 0, 0, 0, 0, 7, 3))
    contents: dict[str, Buffer] = {s.sectname: old.source[s.offset : s.offset + s.size] for s in dwarf.sections}
    contents |= moved_sections(contents, move)
    known = {section.sectname: section for section in dwarf.sections}
    dwarf = replace(
        dwarf, sections=[replace(known.get(name) or Section(name, _DWARF, 0, 0, 0, 0)) for name in contents]
    )
    others = [Command(c.cmd, bytearray(c.body)) for c in old.commands if isinstance(c, Command)]
    others = [c for c in others if c.cmd not in _PLATFORM_COMMANDS] + list(image.find_commands(*_PLATFORM_COMMANDS))
    commands: list[Command | Segment] = [*others, *mirrored, dwarf]
    for command in others:
        if command.cmd == LC.UUID and (uuid := uuid_of(image)):
            command.body[:16] = uuid.bytes

    out = bytearray(round_up(len(write_commands(old.header, commands)), _PAGE))
    tables: dict[Table, Buffer] = {
        Table.SYMBOLS: _moved_symbols(old, [section for segment in mirrored for section in segment.sections], move),
        Table.STRINGS: old.symbols.strings[:-1],
    }
    link_edit = next(segment for segment in mirrored if segment.segname == _LINKEDIT)
    link_edit.fileoff = len(out)
    for table, locator in linkedit.locators(commands).items():
        locator.point_to(len(out), len(tables.get(table, b"")))
        out += tables.get(table, b"")
    link_edit.filesize = len(out) - link_edit.fileoff
    link_edit.vmsize = round_up(link_edit.filesize, _PAGE)

    had_frames = any(s.sectname == "__eh_frame" and s.offset for segment in old.segments for s in segment.sections)
    for segment in mirrored:
        for section in segment.sections:
            if (
                had_frames
                and section.sectname == "__eh_frame"
                and (frames := image.section("__eh_frame", section.segname))
            ):
                out += bytes(-len(out) % _PAGE)
                segment.fileoff = section.offset = len(out)
                segment.filesize = section.size
                out += image.contents(frames).data
    out += bytes(-len(out) % _PAGE)
    dwarf.fileoff, dwarf.vmaddr = len(out), max(segment.end for segment in mirrored)
    pieces: list[Buffer] = [out]
    end = len(out)
    for section in dwarf.sections:
        section.offset, section.size = round_up(end, 1 << min(section.align, 12)), len(contents[section.sectname])
        section.addr = dwarf.vmaddr + section.offset - dwarf.fileoff
        pieces += [bytes(section.offset - end), contents[section.sectname]]
        end = section.offset + section.size
    dwarf.filesize = end - dwarf.fileoff
    dwarf.vmsize = round_up(dwarf.filesize, _PAGE)
    if end >> 32:
        raise RewriteError("it would grow past the 4 GiB that a Mach-O file can address. Reorder fewer functions.")
    header = write_commands(old.header, commands)
    out[: len(header)] = header
    return pieces


def _without_contents(segment: Segment) -> Segment:
    sections = [replace(section, offset=0, reloff=0, nreloc=0) for section in segment.sections]
    return replace(segment, fileoff=0, filesize=0, sections=sections)


def _moved_symbols(old: DebugFile, sections: list[Section], move: ComposedMap) -> bytes:
    symbols = old.symbols
    records, rows = symbols.records.copy(), np.flatnonzero(symbols.holds_address())
    records["n_value"][rows] = move.points(symbols.address[rows])
    records = np.concatenate([records, _continuations(old, move)])
    numbers = {section.label: number for number, section in enumerate(sections[:255], 1)}
    labels = [section.label for segment in old.segments for section in segment.sections][:255]
    renumbered = np.array([0, *(numbers.get(label, 1) for label in labels), *[1] * (255 - len(labels))], np.uint8)
    records["n_sect"] = renumbered[records["n_sect"]]
    return records.tobytes() + _copied_symbols(old, sections, move.copies).tobytes()


def _copied_symbols(old: DebugFile, sections: list[Section], copies: Copies) -> Column:
    """Copied code gets local symbols with all the names that its original goes by."""
    addresses = old.symbols.address[old.symbols.defined]
    parts = copies.cut_at(distinct(addresses))
    after = np.searchsorted(addresses, parts.old, "right")
    is_first = run_starts(after, parts.owner) & (after > 0)
    start, after = parts.new[is_first], after[is_first]
    first = np.searchsorted(addresses, addresses[after - 1])
    part, index = expand(after - first)
    records = old.symbols.records[old.symbols.defined[first[part] + index]]
    records["n_type"], records["n_desc"], records["n_value"] = N_SECT, 0, start[part]
    for number, section in enumerate(sections[:255], 1):
        records["n_sect"][(start[part] >= section.addr) & (start[part] < section.end)] = number
    return records


def _continuations(old: DebugFile, move: ComposedMap) -> Column:
    """Code with no symbol goes by the one before it. Parted from that, it gets a copy, and so keeps the same name."""
    symbols, starts = old.symbols, move.start
    row = np.append(symbols.defined, -1)[covering(symbols.address[symbols.defined], starts)]
    starts, records = starts[row >= 0], symbols.records[row[row >= 0]]
    sections = [section for segment in old.segments for section in segment.sections]
    spans = ints([(0, 0), *((s.addr, s.end) if s.has_instructions else (0, 0) for s in sections), *[(0, 0)] * 255])
    low, high = spans[records["n_sect"]].T
    is_parted = (records["n_value"] >= low) & (records["n_value"] < starts) & (starts < high)
    records = records[is_parted]
    records["n_type"], records["n_value"] = N_SECT, move.points(starts[is_parted])
    return records
