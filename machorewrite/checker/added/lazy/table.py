"""Reads one `__lazy_dataN`, and checks that it starts out as the routine that loads a library expects."""

import re
import struct
from typing import NamedTuple

from ....support import shown
from ...findings import Expectations, spellings
from ...readers import Section, Side, column, inside, position
from ...readers.arrays import Cursor
from ...readers.binary import SG_READ_ONLY, WRITE
from ..gates import LIBSYSTEM, is_import

VALUE, CALL = 8, 16
"""In a symbol's record: what hooked loads read, and where calls go."""
_FORMAT, _WEAK, _DELAYED = 1, 1, 2
_IMPORTS = b"_dlopen", b"_dlsym", b"_dlerror", b"___error", b"_dprintf", b"_abort"
_IMPORTS_AT, _MESSAGE_AT, _MESSAGE, _ARRAYS_AT = 24, 72, b"cannot load %s for %s: %s\n\0", 104
_LIBRARY, _SYMBOL, _SLOT, _HOOK = map(struct.Struct, ("<12sIi4x", "<16sQq2i2I", "<8xI4x", "<2I"))


class Unsound(Exception):
    """Completes a sentence that starts with the table's name."""


class Library(NamedTuple):
    name: bytes
    is_weak: bool
    is_delayed: bool


class Symbol(NamedTuple):
    record: int
    name: bytes
    library: Library
    addend: int
    may_be_missing: bool
    stub: int
    resolver: int
    """Both are 0 if nothing may call it."""

    def __str__(self) -> str:
        return shown(self.name)


class Table(NamedTuple):
    data: Section
    code: Section
    libraries: list[Library]
    symbols: list[Symbol]
    slots: dict[int, Symbol]
    """Those that dyld used to bind."""
    hooks: list[tuple[int, int]]
    """Each thunk, and the slot that it stands in for."""


def new_tables(before: Side, after: Side) -> list[Section]:
    """The latest first. Those that the original has too are compared as plain data and code."""
    found = [s for s in after.binary.sections if re.fullmatch(r"__DATA,__lazy_data\d+", s.name)]
    return [section for section in found[::-1] if not before.binary.section(section.name)]


def read_table(side: Side, data: Section, expected: Expectations) -> Table:
    binary, content = side.binary, side.binary.content(data)
    code = binary.section(data.name.replace("__DATA,__lazy_data", "__TEXT,__lazy_code"))
    version, *counts = struct.unpack_from("<5I", content)
    if version != _FORMAT or not code or not code.is_code or binary.arch == "arm64e":
        raise Unsound("is of an unknown format, or has no code")
    if not data.segment.protection & WRITE or data.segment.flags & SG_READ_ONLY or data.start % 8:
        raise Unsound("is misaligned, or is not writable")
    _check_header(side, data, content, expected)
    arrays, at = [], _ARRAYS_AT
    for kind, count in zip((_LIBRARY, _SYMBOL, _SLOT, _HOOK), counts):
        records = kind.iter_unpack(content[at : at + kind.size * count])
        arrays.append({at + kind.size * row: fields for row, fields in enumerate(records)})
        at += kind.size * count
    pointers = _pointers(side, data)

    def name_at(offset: int) -> bytes:
        if not at <= offset < len(content):
            raise Unsound("has a name outside its names")
        return Cursor(content, offset).string()

    libraries, symbols = {}, []
    for offset, (state, flags, name) in arrays[0].items():
        libraries[offset] = library = Library(name_at(offset + name), bool(flags & _WEAK), bool(flags & _DELAYED))
        if any(state):
            raise Unsound(f"says that {shown(library.name)} is loaded already")
    for offset, (state, call, addend, name, owner, flags, stub) in arrays[1].items():
        name, resolver = name_at(offset + name), pointers.pop(offset + CALL, 0)
        if any(state) or (call and not resolver) or bool(stub) != bool(resolver):
            raise Unsound(f"does not start {shown(name)} out unbound")
        if offset + owner not in libraries or not name.startswith(b"_"):
            raise Unsound(f"does not let dlsym find {shown(name)}")
        details = addend, bool(flags & _WEAK), stub and code.start + stub, resolver
        symbols.append(Symbol(data.start + offset, name, libraries[offset + owner], *details))
    listed = [(pointers.pop(offset, 0), symbols[symbol]) for offset, (symbol,) in arrays[2].items()]
    if pointers or len(slots := dict(listed)) < len(listed) or 0 in slots:
        raise Unsound("has a stray pointer, or lists a slot twice")
    hooks = [(code.start + thunk, listed[slot][0]) for thunk, slot in arrays[3].values()]
    return Table(data, code, list(libraries.values()), symbols, slots, hooks)


def _check_header(side: Side, data: Section, content: bytes, expected: Expectations) -> None:
    rebound = {name for old, _ in expected.rebinds.values() for name in spellings(old)}
    for index, name in enumerate(_IMPORTS):
        found = side.fixups.binds.get(data.start + _IMPORTS_AT + 8 * index)
        if not is_import(side, found, name, LIBSYSTEM) and name not in rebound:
            raise Unsound(f"does not import {name.decode()} where it is called")
    if not content.startswith(_MESSAGE, _MESSAGE_AT):
        raise Unsound("has another message for a library that cannot be loaded")


def _pointers(side: Side, data: Section) -> dict[int, int]:
    """Where each fixup but the imports leads, by offset. A bind or a tagged pointer leads to -1."""
    fixups = side.fixups
    ranges = [(data.start, data.start + _IMPORTS_AT), (data.start + _MESSAGE_AT, data.end)]
    slots = column(fixups.all_slots[inside(ranges, fixups.all_slots)])
    rows = position(fixups.slots, slots).tolist()
    return {slot - data.start: fixups.value(row) if row >= 0 else -1 for slot, row in zip(slots.tolist(), rows)}
