"""Walks `__debug_info`, and patches each attribute that holds an address or points into a rewritten section."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ... import progress
from ...errors import MalformedError, RewriteError
from ...image.relocation import Relocation
from ...macho.leb import read_uleb
from .abbreviations import (
    ADDRESS_INDEXES,
    BLOCKS,
    GNU_CALL_SITE,
    LEB,
    LOCATIONS,
    SIZES,
    SUBPROGRAM,
    TEXT,
    UNIT_TAGS,
    Abbreviation,
    At,
    Form,
    read_abbreviations,
)  # fmt: skip
from .addresses import AddressTables
from .common import ADDRESS_SIZE, U32, contributions, padded_uleb
from .expressions import moved_expression
from .lines import LineTables
from .lists import Lists, Unit

_HEADER_BEFORE_5, _HEADER_5 = struct.Struct("<4xHIB"), struct.Struct("<4xHBBI")
# By unit type, what follows the common header: a signature, and for a type its offset.
_HEADER_EXTRA = {2: 12, 4: 8, 5: 8, 6: 12}
_MEMBER_LOCATION = 0x38


class Value(NamedTuple):
    form: int
    start: int
    end: int
    number: int
    declared_at: int


@dataclass
class Entries:
    sections: Mapping[str, bytes]
    move: Relocation
    lines: LineTables
    lists: Lists
    covered: Mapping[int, list[tuple[int, int]]]
    """By unit, its old ranges according to `__debug_aranges`."""
    _tables: dict[tuple[int, bool], dict[int, Abbreviation]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._data, self._old_abbreviations = (
            self.sections.get(name, b"") for name in ("__debug_info", "__debug_abbrev")
        )
        self._out, self._abbreviations = bytearray(self._data), bytearray(self._old_abbreviations)
        self._addresses = AddressTables(self.sections.get("__debug_addr", b""), self.move)
        self._address_bases: list[Value] = []
        self._function_end = -1

    def rewrite(self) -> dict[str, bytes]:
        for start, end in contributions(self._data, "__debug_info"):
            progress.report("Rewriting debug information", start, len(self._data))
            self._rewrite_unit(start, end)
        addresses, bases = self._addresses.written()
        for value in self._address_bases:
            self._put(value, bases[value.number])
        return {
            "__debug_info": bytes(self._out),
            "__debug_abbrev": bytes(self._abbreviations),
            "__debug_addr": addresses,
        }

    def _rewrite_unit(self, start: int, end: int) -> None:
        data = self._data
        version, table_at, address_size = _HEADER_BEFORE_5.unpack_from(data, start)
        position = start + _HEADER_BEFORE_5.size
        if version >= 5:
            version, kind, address_size, table_at = _HEADER_5.unpack_from(data, start)
            position = start + _HEADER_5.size + _HEADER_EXTRA.get(kind, 0)
        if not 2 <= version <= 5 or address_size != ADDRESS_SIZE:
            raise RewriteError(f"it has a DWARF {version} unit with {address_size}-byte addresses. Use DWARF 4 or 5.")
        if (key := (table_at, version == 2)) not in self._tables:
            self._tables[key] = read_abbreviations(self._old_abbreviations, table_at, version)
        table, unit = self._tables[key], Unit(version)
        while position < end:
            code, position = read_uleb(data, position)
            if not code:
                continue
            if code not in table:
                raise MalformedError(f"__debug_info: the entry before {position:#x} has no abbreviation")
            tag, steps, tail = table[code]
            values = {}
            for skip, attribute, form, declared_at in steps:
                value = self._read(position + skip, form, declared_at)
                position = value.end
                if attribute:
                    values[attribute] = value
            position += tail
            if tag in UNIT_TAGS:
                unit = self._rewrite_root(start, version, values)
            if values:
                self._rewrite_entry(unit, tag, values)
        self.lists.finish(unit)

    def _read(self, position: int, form: int, declared_at: int) -> Value:
        """A block's value spans its contents."""
        data, outer = self._data, position
        if is_indirect := form == Form.INDIRECT:
            form, position = read_uleb(data, position)
        if (size := BLOCKS.get(form) or SIZES.get(form)) is None:
            raise MalformedError(f"__debug_info: unknown form at {outer:#x}")
        if size == TEXT:
            return Value(form, position, data.index(0, position) + 1, 0, declared_at)
        if size == LEB:
            number, end = read_uleb(data, position)
        else:
            number, end = int.from_bytes(data[position : position + size], "little"), position + size
        if form in BLOCKS:
            return Value(form, end, end + number, 0, declared_at)
        return Value(form, position, end, number, -1 if is_indirect else declared_at)

    def _rewrite_root(self, offset: int, version: int, values: dict[int, Value]) -> Unit:
        """Takes the attributes that it deals with out of `values`."""
        unit = Unit(version)
        if base := values.pop(At.ADDR_BASE, None):
            unit.addresses = self._addresses.table(base.number)
            self._address_bases.append(base)
        low, high = values.pop(At.LOW_PC, None), values.pop(At.HIGH_PC, None)
        unit.base = self._address(unit, low) if low else 0
        for attribute, is_location in ((At.RNGLISTS_BASE, False), (At.LOCLISTS_BASE, True)):
            if base := values.pop(attribute, None):
                self._put(base, self.lists.copy_indexed(unit, base.number, is_location))
        if low and high:
            end = self._address(unit, high) if _is_address(high) else unit.base + high.number
            # One range from the first function to the last may take in other units' code.
            self._become_ranges(
                high, self.lists.add_ranges(unit, self.covered.get(offset) or [(unit.base, end)]), version
            )
        # Before DWARF 5, lists are written as plain addresses.
        if low and low.form == Form.ADDR:
            self._put(low, 0 if version < 5 else self.move.point(unit.base))
        return unit

    def _become_ranges(self, high: Value, offset: int, version: int) -> None:
        """DW_AT_ranges takes the place of DW_AT_high_pc, in the same bytes."""
        form, spare = Form.SEC_OFFSET if version >= 4 else Form.DATA4, high.end - high.start - U32.size
        if spare < 0 or high.declared_at < 0:
            raise RewriteError(
                "a unit's size is in a form that cannot become a list of ranges. Make the dSYM with dsymutil."
            )
        self._abbreviations[high.declared_at : high.declared_at + 2] = At.RANGES, Form.INDIRECT if spare else form
        self._out[high.start : high.end] = padded_uleb(form, spare) + U32.pack(offset)

    def _rewrite_entry(self, unit: Unit, tag: int, values: dict[int, Value]) -> None:
        low, high = values.get(At.LOW_PC), values.get(At.HIGH_PC)
        if low and high:
            start = self._address(unit, low)
            end = self._address(unit, high) if _is_address(high) else start + high.number
            self._function_end = end if tag == SUBPROGRAM else self._function_end
            kept_end = self.move.kept_end[self.move.piece(start)]
            # Assembly can be parted at a label. The entry then describes the first part.
            if start < kept_end < end and start != self._function_end:
                new_end = self.move.end_point(kept_end) if _is_address(high) else kept_end - start
                self._set_address(unit, high, new_end) if _is_address(high) else self._put(high, new_end)
                del values[At.HIGH_PC]
        for attribute, value in values.items():
            if _is_address(value):
                address = self._address(unit, value)
                is_end = attribute in (At.HIGH_PC, At.CALL_RETURN_PC) or tag == GNU_CALL_SITE
                is_end |= address == self._function_end and tag != SUBPROGRAM and bool(high)
                self._set_address(unit, value, self.move.end_point(address) if is_end else self.move.point(address))
            elif value.form in BLOCKS:
                self._out[value.start : value.end] = moved_expression(self._data[value.start : value.end], self.move)
            elif value.form == Form.SEC_OFFSET or (unit.version < 4 and value.form in (Form.DATA4, Form.DATA8)):
                self._rewrite_pointer(unit, attribute, value)

    def _rewrite_pointer(self, unit: Unit, attribute: int, value: Value) -> None:
        if attribute in (At.STMT_LIST, At.LLVM_STMT_SEQUENCE):
            self._put(value, self.lines.offsets.get(value.number, value.number))
        elif attribute == At.RANGES or (attribute in LOCATIONS and attribute != _MEMBER_LOCATION):
            self._put(value, self.lists.copy(unit, value.number, attribute != At.RANGES))

    def _address(self, unit: Unit, value: Value) -> int:
        return unit.addresses.old[value.number] if value.form in ADDRESS_INDEXES else value.number

    def _set_address(self, unit: Unit, value: Value, address: int) -> None:
        if value.form == Form.ADDR:
            self._put(value, address)
        elif unit.addresses.new[value.number] != address:
            # The end of one function shared a slot with the start of the next.
            bits = (value.end - value.start) * (7 if value.form == Form.ADDRX else 8)
            if (index := unit.addresses.slot_for(address, 1 << bits)) is not None:
                self._put(value, index)

    def _put(self, value: Value, number: int) -> None:
        size = value.end - value.start
        is_leb = SIZES[value.form] == LEB
        self._out[value.start : value.end] = padded_uleb(number, size) if is_leb else number.to_bytes(size, "little")


def _is_address(value: Value) -> bool:
    return value.form == Form.ADDR or value.form in ADDRESS_INDEXES
