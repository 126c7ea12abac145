"""Range and location lists. Each is read when an entry points to it, and written again with plain addresses."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from ...edit.composed_map import ComposedMap
from ...macho.leb import read_uleb, uleb
from ...support import MalformedError, check_reuse
from .addresses import AddressTable
from .common import ADDRESS_SIZE, U32, U64, U64_PAIR
from .expressions import moved_expression

Item: TypeAlias = tuple[int, int, bytes]
"""A range and its location. An end of -1 marks the default location."""

_COUNT, _HEADER = struct.Struct("<H"), struct.Struct("<IHBBI")
_BASE_SELECTION = (1 << 64) - 1
_NAMES = {(False, False): "__debug_ranges", (False, True): "__debug_loc",
          (True, False): "__debug_rnglists", (True, True): "__debug_loclists"}  # fmt: skip
# Ranges have no default, so each later DW_RLE_ kind is one less than the DW_LLE_ kind of its name.
(DW_LLE_end_of_list, DW_LLE_base_addressx, DW_LLE_startx_endx, DW_LLE_startx_length, DW_LLE_offset_pair,
 DW_LLE_default_location, DW_LLE_base_address, DW_LLE_start_end, DW_LLE_start_length) = range(9)  # fmt: skip


@dataclass
class Unit:
    version: int
    base: int = 0
    addresses: AddressTable = field(default_factory=AddressTable)
    copied: dict[tuple[str, int], int] = field(default_factory=dict)
    headers: dict[str, int] = field(default_factory=dict)
    """In DWARF 5, where its part of each new section starts."""


class Lists:
    def __init__(self, sections: Mapping[str, bytes], move: ComposedMap) -> None:
        self._old, self._move = sections, move
        self._new = {name: bytearray() for name in _NAMES.values()}
        self._bytes_read, self._size = 0, sum(map(len, sections.values()))

    def sections(self) -> dict[str, bytes]:
        return {name: bytes(content) for name, content in self._new.items()}

    def add_ranges(self, unit: Unit, ranges: Iterable[tuple[int, int]]) -> int:
        return self._write(unit, [(low, high, b"") for low, high in ranges], is_location=False)

    def copy(self, unit: Unit, offset: int, is_location: bool) -> int:
        name = _NAMES[unit.version >= 5, is_location]
        if (name, offset) not in unit.copied:
            read = _read_new if unit.version >= 5 else _read_old
            items = read(self._old.get(name, b""), offset, unit, is_location)
            unit.copied[name, offset] = self._write(unit, self._counted(items), is_location)
        return unit.copied[name, offset]

    def copy_indexed(self, unit: Unit, base: int, is_location: bool) -> int:
        """For entries that name a list by its position in a table of offsets. Returns where that table now is."""
        name = _NAMES[True, is_location]
        old = self._old.get(name, b"")
        offsets = struct.unpack_from(f"<{U32.unpack_from(old, base - U32.size)[0]}I", old, base)
        self._count(U32.size * len(offsets))
        new_base = self._open(unit, name, len(offsets))
        for index, offset in enumerate(offsets):
            moved = self.copy(unit, base + offset, is_location)
            U32.pack_into(self._new[name], new_base + U32.size * index, moved - new_base)
        return new_base

    def finish(self, unit: Unit) -> None:
        for name, start in unit.headers.items():
            U32.pack_into(self._new[name], start, len(self._new[name]) - start - U32.size)

    def _counted(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            self._count(U64_PAIR.size + len(item[2]))
            yield item

    def _count(self, size: int) -> None:
        self._bytes_read += size
        check_reuse("DWARF lists", self._bytes_read, self._size)

    def _open(self, unit: Unit, name: str, offset_count: int) -> int:
        out = self._new[name]
        unit.headers[name] = len(out)
        out += _HEADER.pack(0, 5, ADDRESS_SIZE, 0, offset_count) + bytes(U32.size * offset_count)
        return unit.headers[name] + _HEADER.size

    def _write(self, unit: Unit, items: Iterable[Item], is_location: bool) -> int:
        is_new = unit.version >= 5
        name = _NAMES[is_new, is_location]
        if is_new and name not in unit.headers:
            self._open(unit, name, 0)
        out, move = self._new[name], self._move
        start, moved = len(out), []
        for low, high, expression in items:
            expression = moved_expression(expression, move)
            if high < 0:
                out += bytes([DW_LLE_default_location]) + uleb(len(expression)) + expression
            moved += [(*piece, expression) for piece in move.ranges(low, high)]
        for low, high, expression in moved if is_location else sorted(moved):
            if is_new:
                out += bytes([DW_LLE_start_length - (not is_location)]) + U64.pack(low) + uleb(high - low)
            else:
                out += U64_PAIR.pack(low, high)
            if is_location:
                out += (uleb(len(expression)) if is_new else _COUNT.pack(len(expression))) + expression
        out += bytes(1 if is_new else U64_PAIR.size)
        return start


def _read_old(data: bytes, position: int, unit: Unit, is_location: bool) -> Iterator[Item]:
    base = unit.base
    while any(pair := U64_PAIR.unpack_from(data, position)):
        position += U64_PAIR.size
        if pair[0] == _BASE_SELECTION:
            base = pair[1]
            continue
        size = _COUNT.size + _COUNT.unpack_from(data, position)[0] if is_location else 0
        low, high = (base + pair[0]) & _BASE_SELECTION, (base + pair[1]) & _BASE_SELECTION
        yield low, high, data[position + _COUNT.size : position + size]
        position += size


def _read_new(data: bytes, position: int, unit: Unit, is_location: bool) -> Iterator[Item]:
    base, table = unit.base, unit.addresses.old
    while (kind := data[position]) != DW_LLE_end_of_list:
        kind += kind >= DW_LLE_default_location and not is_location
        if kind > DW_LLE_start_length:
            raise MalformedError(f"DWARF: unknown kind of list entry at {position:#x}")
        low, high, position = 0, -1, position + 1
        if kind >= DW_LLE_base_address:
            low, position = U64.unpack_from(data, position)[0], position + ADDRESS_SIZE
        elif kind != DW_LLE_default_location:
            low, position = read_uleb(data, position)
            low = base + low if kind == DW_LLE_offset_pair else table[low]
        if kind in (DW_LLE_base_addressx, DW_LLE_base_address):
            base = low
            continue
        if kind == DW_LLE_start_end:
            high, position = U64.unpack_from(data, position)[0], position + ADDRESS_SIZE
        elif kind != DW_LLE_default_location:
            high, position = read_uleb(data, position)
            high = table[high] if kind == DW_LLE_startx_endx else high + (base if kind == DW_LLE_offset_pair else low)
        size, position = read_uleb(data, position) if is_location else (0, position)
        yield low, high, data[position : position + size]
        position += size
