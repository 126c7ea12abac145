"""Reads and appends the records of a layout."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from ...code import Functions
from ...edit.code_space import write_bytes
from ...edit.data_moves import refuse_held_bounds
from ...edit.data_space import add_section, extend_section
from ...image.model import Image
from ...inputs.files import name_bytes
from ...inputs.layouts import BUILT_IN, CODES, FUNCTION, STRING, Layout, SectionName
from ...macho.commands import S_REGULAR, VM_PROT_WRITE, Section
from ...macho.fixups.table import Fixups, Import, Kind
from ...macho.linkedit import Table
from ...macho.trie import find_export
from ...support import RewriteError
from ...support.columns import find, ints

STRINGS = "__startup_data"
"""In the same segment as the records that point into it."""


class Local(NamedTuple):
    """An address in the image, which making room may yet shift."""

    address: int
    moves_so_far: int

    @classmethod
    def at(cls, image: Image, address: int) -> Self:
        return cls(address, len(image.moves))

    def now(self, image: Image) -> int:
        return int(image.moved(ints([self.address]), self.moves_so_far)[0])


Value: TypeAlias = Local | Import | str | int | None


@dataclass(frozen=True)
class Record:
    values: Mapping[str, Value]


def read_records(image: Image, name: SectionName, layout: Layout) -> list[Record]:
    """Refuses a section that holds something else."""
    if not (section := image.section(name[1], name[0])):
        return []
    slots = image.fixups.winners()
    inside = slots.address[(slots.address >= section.addr) & (slots.address < section.end)] - section.addr
    pointers = [layout.offset(field) for field in layout.fields if field.type in (FUNCTION, STRING)]
    mismatch = RewriteError(f"{section.label} does not hold {layout.name} records. Check --layout and --section.")
    if section.type != S_REGULAR or section.size % layout.size or not np.isin(inside % layout.size, pointers).all():
        raise mismatch
    # Only Gaia, and perhaps a user's own launcher, keeps other things where a function goes.
    calls_all = layout in (BUILT_IN["pointer"], BUILT_IN["staged"])
    columns: list[list[Value]] = []
    for field in layout.fields:
        sites = np.arange(section.addr, section.end, layout.size) + layout.offset(field)
        if field.type in (FUNCTION, STRING):
            rows = find(slots.address, sites)
            # A program that never slides need not list its pointers.
            targets = np.where(rows < 0, image.read(sites, "<i8"), np.append(slots.value * slots.is_rebase, 0)[rows])
            is_code = Functions.of(image).index(targets[targets != 0]) >= 0
            if is_code.any() if field.type == STRING else calls_all and not is_code.all():
                raise mismatch
            columns.append([_pointer(image, slots, *pair, field.type) for pair in zip(rows.tolist(), targets.tolist())])
        else:
            data, code = image.contents(section).data, "<" + CODES[field.type]
            columns.append([struct.unpack_from(code, data, at)[0] for at in (sites - section.addr).tolist()])
    return [Record(dict(zip((field.name for field in layout.fields), values))) for values in zip(*columns)]


def _pointer(image: Image, slots: Fixups, row: int, target: int, kind: str) -> Value:
    if row >= 0 and slots.kind[row] != Kind.REBASE:
        entry = slots.imports[slots.symbol[row]]
        # The image's own weak definitions are bound by name too.
        export = find_export(bytes(image.table(Table.EXPORTS)), entry.name) if entry.ordinal <= 0 else None
        if not export or export.offset is None:
            return entry
        target = image.base + export.offset
    if not target:
        return None
    return Local.at(image, target) if kind == FUNCTION else image.string_at(target).decode(errors="surrogateescape")


def append_records(image: Image, name: SectionName, layout: Layout, records: list[Record]) -> None:
    if not records:
        return
    strings = add_strings(
        image, name[0], [value for record in records for value in record.values.values() if isinstance(value, str)]
    )
    first = reserve(image, name, layout.size * len(records))
    content, rows = bytearray(layout.size * len(records)), []
    for number, record in enumerate(records):
        for field in layout.fields:
            value, at = record.values[field.name], number * layout.size + layout.offset(field)
            if isinstance(value, Import):
                rows.append(Fixups.rows(ints([first + at]), Kind.BIND, 0, 0, auth=image.function_auth, imports=[value]))
            elif isinstance(value, Local):
                rows.append(Fixups.rows(ints([first + at]), Kind.REBASE, value.now(image), auth=image.function_auth))
            elif isinstance(value, str):
                rows.append(
                    Fixups.rows(ints([first + at]), Kind.REBASE, string_address(image, name[0], strings[value]))
                )
            else:
                struct.pack_into("<" + CODES[field.type], content, at, value or 0)
    write_bytes(image, first, content)
    image.fixups = Fixups.merged(image.fixups, *rows)
    if image.file_offsets(ints([first]))[0] != first - image.base:
        image.warnings.append(f"its segments leave a gap, so a launcher that reads mach_header + section->offset will "
                              f"not find {','.join(name)}. Use getsectiondata.")  # fmt: skip


def add_strings(image: Image, segment: str, texts: list[str]) -> dict[str, int]:
    """Returns the offset of each within the section of strings, which may move again."""
    section = image.section(STRINGS, segment)
    old = image.contents(section).tobytes() if section else b""
    pool, offsets = bytearray(old), {}
    for text in dict.fromkeys(texts):
        entry = name_bytes(text) + b"\0"
        offsets[text] = old.find(entry) if entry in old else len(pool)
        pool += b"" if entry in old else entry
    if len(pool) > len(old):
        write_bytes(image, reserve(image, (segment, STRINGS), len(pool) - len(old)), pool[len(old) :])
    return offsets


def string_address(image: Image, segment: str, offset: int) -> int:
    return next(s.addr for s in image.sections if (s.segname, s.sectname) == (segment, STRINGS)) + offset


def reserve(image: Image, name: SectionName, size: int) -> int:
    """The address of `size` more bytes at the end of a section."""
    segment = image.segment(name[0])
    if segment and not segment.initprot & VM_PROT_WRITE:
        raise RewriteError(f"{name[0]} is not writable, so dyld cannot fix pointers in it. Use __DATA.")
    section: Section | None = image.section(name[1], name[0])
    if not section:
        return add_section(image, *name, size).addr
    if name[1] != STRINGS:
        refuse_held_bounds(image, section)
    extend_section(image, section, size)
    return section.end - size
