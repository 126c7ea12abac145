"""Walks `__debug_info`, and patches each attribute that holds an address or points into a rewritten section."""

import struct
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...edit.composed_map import ComposedMap
from ...macho.leb import read_uleb, uleb
from ...support import MalformedError, RewriteError, progress
from .addresses import AddressTables
from .common import ADDRESS_SIZE, U32, contributions, padded_uleb
from .expressions import moved_expression
from .lines import LineTables
from .lists import Lists, Unit

from .abbreviations import (  # isort: skip
    ADDRESSES, BLOCKS, LEB, LOCATIONS, SIZES, TEXT, UNIT_TAGS, Abbreviation, Additions, DW_AT_addr_base,
    DW_AT_call_return_pc, DW_AT_data_member_location, DW_AT_description, DW_AT_high_pc, DW_AT_LLVM_stmt_sequence,
    DW_AT_loclists_base, DW_AT_low_pc, DW_AT_ranges, DW_AT_rnglists_base, DW_AT_stmt_list, DW_FORM_addr, DW_FORM_addrx,
    DW_FORM_data4, DW_FORM_data8, DW_FORM_indirect, DW_FORM_sec_offset, DW_TAG_GNU_call_site, DW_TAG_subprogram,
    DW_FORM_string, read_abbreviations, with_additions,
)  # fmt: skip

_HEADER_BEFORE_5, _HEADER_5 = struct.Struct("<4xHIB"), struct.Struct("<4xHBBI")
DW_UT_type, DW_UT_skeleton, DW_UT_split_compile, DW_UT_split_type = 2, 4, 5, 6
# By unit type, what follows the common header: a signature, and for a type its offset.
_HEADER_EXTRA = {DW_UT_type: 12, DW_UT_skeleton: 8, DW_UT_split_compile: 8, DW_UT_split_type: 12}
_OFFSETS_BEFORE_4 = DW_FORM_data4, DW_FORM_data8


class Value(NamedTuple):
    form: int
    start: int
    end: int
    number: int
    declared_at: int


@dataclass
class Entries:
    sections: Mapping[str, bytes]
    move: ComposedMap
    lines: LineTables
    lists: Lists
    covered: Mapping[int, list[tuple[int, int]]]
    """By unit, its old ranges according to `__debug_aranges`."""
    _tables: dict[tuple[int, bool], dict[int, Abbreviation]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._data = self.sections.get("__debug_info", b"")
        self._old_abbreviations = self.sections.get("__debug_abbrev", b"")
        self._out, self._abbreviations = bytearray(self._data), bytearray(self._old_abbreviations)
        self._addresses = AddressTables(self.sections.get("__debug_addr", b""), self.move)
        self._address_bases: list[Value] = []
        self._additions: dict[int, Additions] = {}
        self._table_fields: list[int] = []
        self._function_end = -1

    def rewrite(self) -> dict[str, bytes]:
        for start, end in contributions(self._data, "__debug_info"):
            progress.report("Rewriting debug information", start, len(self._data))
            self._rewrite_unit(start, end)
        addresses, bases = self._addresses.written()
        for value in self._address_bases:
            self._put(value, bases[value.number])
        abbreviations, positions, growth = with_additions(bytes(self._abbreviations), self._additions.values())
        for position in self._table_fields:
            [table_at] = U32.unpack_from(self._data, position)
            U32.pack_into(self._out, position, table_at + growth[bisect_right(positions, table_at)])
        return {"__debug_info": bytes(self._out), "__debug_abbrev": abbreviations, "__debug_addr": addresses}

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
            if self._tables[key]:
                self._additions.setdefault(table_at, Additions(self._tables[key]))
        self._table_fields.append(start + (8 if version >= 5 else 6))
        table, unit = self._tables[key], Unit(version)
        while position < end:
            entry = position
            code, position = read_uleb(data, position)
            if not code:
                continue
            if code not in table:
                raise MalformedError(f"__debug_info: the entry before {position:#x} has no abbreviation")
            tag, steps, tail, span = table[code]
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
                low, high = values.get(DW_AT_low_pc), values.get(DW_AT_high_pc)
                self._rewrite_entry(unit, tag, values)
                if low and high and self.move.copies:
                    self._add_copies(unit, entry, span, low, high, self._additions[table_at])
        self.lists.finish(unit)

    def _read(self, position: int, form: int, declared_at: int) -> Value:
        """A block's value spans its contents."""
        data, outer = self._data, position
        if is_indirect := form == DW_FORM_indirect:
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
        if base := values.pop(DW_AT_addr_base, None):
            unit.addresses = self._addresses.table(base.number)
            self._address_bases.append(base)
        low, high = values.pop(DW_AT_low_pc, None), values.pop(DW_AT_high_pc, None)
        unit.base = self._address(unit, low) if low else 0
        for attribute, is_location in ((DW_AT_rnglists_base, False), (DW_AT_loclists_base, True)):
            if base := values.pop(attribute, None):
                self._put(base, self.lists.copy_indexed(unit, base.number, is_location))
        if low and high:
            end = self._address(unit, high) if high.form in ADDRESSES else unit.base + high.number
            # One range from the first function to the last may take in other units' code.
            ranges = self.covered.get(offset) or [(unit.base, end)]
            self._become_ranges(high, self.lists.add_ranges(unit, ranges), version)
        # Before DWARF 5, lists are written as plain addresses.
        if low and low.form == DW_FORM_addr:
            self._put(low, 0 if version < 5 else self.move.point(unit.base))
        return unit

    def _become_ranges(self, high: Value, offset: int, version: int) -> None:
        """DW_AT_ranges takes the place of DW_AT_high_pc, in the same bytes."""
        form, spare = DW_FORM_sec_offset if version >= 4 else DW_FORM_data4, high.end - high.start - U32.size
        if spare < 0 or high.declared_at < 0:
            raise RewriteError(
                "a unit's size is in a form that cannot become a list of ranges. Make the dSYM with dsymutil."
            )
        self._abbreviations[high.declared_at : high.declared_at + 2] = DW_AT_ranges, DW_FORM_indirect if spare else form
        self._out[high.start : high.end] = padded_uleb(form, spare) + U32.pack(offset)

    def _add_copies(self, unit: Unit, entry: int, span: slice, low: Value, high: Value, additions: Additions) -> None:
        """An entry whose code now has a second place gets DW_AT_ranges, and so another abbreviation.

        What that one's code leaves of DW_AT_low_pc becomes a blank DW_AT_description. LLVM misreads a padded code.
        """
        start = self._address(unit, low)
        end = self._address(unit, high) if high.form in ADDRESSES else start + high.number
        if not self.move.copied_ranges(start, end):
            return
        attributes, last = read_uleb(self._data, entry)[1], max(low.end, high.end)
        room = attributes - entry + low.end - low.start + high.end - high.start - U32.size
        for blank in bytes([DW_AT_description, DW_FORM_string]), b"":
            declaration = bytearray(self._old_abbreviations[span])
            ranges = bytes([DW_AT_ranges, DW_FORM_sec_offset if unit.version >= 4 else DW_FORM_data4])
            for at, content in sorted([(low.declared_at, blank), (high.declared_at, ranges)], reverse=True):
                declaration[at - span.start : at - span.start + 2] = content
            code = uleb(additions.code_of(bytes(declaration)))
            if len(code) < room:
                break
        if len(code) > room or min(low.declared_at, high.declared_at) < 0:
            raise RewriteError(
                "a function's size is in a form that cannot become a list of ranges. Make the dSYM with dsymutil."
            )
        spaces = b"\0".rjust(room - len(code)) if blank else b""
        body, offset = self._out[attributes:last], U32.pack(self.lists.add_ranges(unit, [(start, end)]))
        for value, content in sorted([(low, spaces), (high, offset)], key=lambda change: -change[0].start):
            body[value.start - attributes : value.end - attributes] = content
        self._out[entry:last] = code + body

    def _rewrite_entry(self, unit: Unit, tag: int, values: dict[int, Value]) -> None:
        low, high = values.get(DW_AT_low_pc), values.get(DW_AT_high_pc)
        if low and high:
            start = self._address(unit, low)
            end = self._address(unit, high) if high.form in ADDRESSES else start + high.number
            self._function_end = end if tag == DW_TAG_subprogram else self._function_end
            kept_end = self.move.kept_end[self.move.piece(start)]
            # Assembly can be parted at a label. The entry then describes the first part.
            if start < kept_end < end and start != self._function_end:
                if high.form in ADDRESSES:
                    self._set_address(unit, high, self.move.end_point(kept_end))
                else:
                    self._put(high, kept_end - start)
                del values[DW_AT_high_pc]
        for attribute, value in values.items():
            if value.form in ADDRESSES:
                address = self._address(unit, value)
                is_end = attribute in (DW_AT_high_pc, DW_AT_call_return_pc) or tag == DW_TAG_GNU_call_site
                is_end |= address == self._function_end and tag != DW_TAG_subprogram and bool(high)
                self._set_address(unit, value, self.move.end_point(address) if is_end else self.move.point(address))
            elif value.form in BLOCKS:
                self._out[value.start : value.end] = moved_expression(self._data[value.start : value.end], self.move)
            elif value.form == DW_FORM_sec_offset or (unit.version < 4 and value.form in _OFFSETS_BEFORE_4):
                self._rewrite_pointer(unit, attribute, value)

    def _rewrite_pointer(self, unit: Unit, attribute: int, value: Value) -> None:
        if attribute in (DW_AT_stmt_list, DW_AT_LLVM_stmt_sequence):
            self._put(value, self.lines.offsets.get(value.number, value.number))
        elif attribute == DW_AT_ranges or (attribute in LOCATIONS and attribute != DW_AT_data_member_location):
            self._put(value, self.lists.copy(unit, value.number, attribute != DW_AT_ranges))

    def _address(self, unit: Unit, value: Value) -> int:
        is_index = value.form != DW_FORM_addr and value.form in ADDRESSES
        return unit.addresses.old[value.number] if is_index else value.number

    def _set_address(self, unit: Unit, value: Value, address: int) -> None:
        if value.form == DW_FORM_addr:
            self._put(value, address)
        elif unit.addresses.new[value.number] != address:
            # The end of one function shared a slot with the start of the next.
            bits = (value.end - value.start) * (7 if value.form == DW_FORM_addrx else 8)
            if (index := unit.addresses.slot_for(address, 1 << bits)) is not None:
                self._put(value, index)

    def _put(self, value: Value, number: int) -> None:
        size = value.end - value.start
        is_leb = SIZES[value.form] == LEB
        self._out[value.start : value.end] = padded_uleb(number, size) if is_leb else number.to_bytes(size, "little")
