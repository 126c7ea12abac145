"""Patches each attribute of `__debug_info` that holds an address or points into a rewritten section."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...edit.composed_map import ComposedMap, bounded
from ...macho.leb import read_ulebs, uleb, uleb_widths, write_ulebs
from ...support import RewriteError
from ...support.background import Background
from ...support.columns import Buffer, Ints, Mask, Octets, covering, distinct, find, ints, joined, octets, run_starts
from .addresses import NO_TABLE, AddressTables
from .common import U32
from .expressions import move_expressions
from .lines import LineTables
from .lists import Lists, NewRanges, Pointers, Units
from .records import EVERY, Records, put
from .scans import LEB
from .tables import Aranges
from .values import Scanner, Values

from .abbreviations import (  # isort: skip
    FORM_SIZES, IS_ADDRESS, IS_BLOCK, LOCATIONS, UNIT_TAGS, DW_AT_addr_base, DW_AT_call_return_pc,
    DW_AT_data_member_location, DW_AT_description, DW_AT_high_pc, DW_AT_LLVM_stmt_sequence, DW_AT_loclists_base,
    DW_AT_low_pc, DW_AT_ranges, DW_AT_rnglists_base, DW_AT_stmt_list, DW_FORM_addr, DW_FORM_addrx, DW_FORM_data4,
    DW_FORM_data8, DW_FORM_indirect, DW_FORM_sec_offset, DW_FORM_string, DW_TAG_GNU_call_site, DW_TAG_subprogram,
    with_additions,
)  # fmt: skip

_LISTED = [DW_AT_ranges, *(attribute for attribute in LOCATIONS if attribute != DW_AT_data_member_location)]
_NO_RANGES = "a {}'s size is in a form that cannot become a list of ranges. Make the dSYM with dsymutil."


class _Extents(NamedTuple):
    """Entries with one range: the rows of their DW_AT_low_pc and DW_AT_high_pc, and its old bounds."""

    low: Ints
    high: Ints
    start: Ints
    end: Ints

    def only(self, chosen: Mask | Ints) -> "_Extents":
        return _Extents(*(column[chosen] for column in self))


class _Numbers(NamedTuple):
    """Where attributes lie, their forms, and their old values."""

    start: Ints
    end: Ints
    form: Ints
    old: Ints

    def put(self, out: Octets, numbers: Ints) -> None:
        sizes = FORM_SIZES[self.form]
        for size in distinct(sizes).tolist():
            chosen = sizes == size
            if size == LEB:
                write_ulebs(out, self.start[chosen], numbers[chosen], (self.end - self.start)[chosen])
            else:
                put(out, self.start[chosen], numbers[chosen], size)


class Entries:
    def __init__(
        self, sections: Mapping[str, Buffer], move: ComposedMap, aranges: Aranges, lines: Background[LineTables]
    ) -> None:
        self.scanner = Scanner(sections.get("__debug_info", b""), bytes(sections.get("__debug_abbrev", b"")))
        self.out, self.abbreviations = octets(self.scanner.data).copy(), octets(self.scanner.abbreviations).copy()
        self.move, self.aranges, self.lines = move, aranges, lines
        self.addresses = AddressTables(sections.get("__debug_addr", b""), move)
        self.lists = Lists(sections, move, self.addresses)
        self.function_end = -1
        self._waiting = [_Batch(self, values).rewrite() for values in self.scanner.batches()]

    def finish(self) -> dict[str, Buffer]:
        """Patches the offsets into sections that are complete only now. Returns those that change."""
        addresses, bases = self.addresses.written()
        abbreviations, positions, growth = with_additions(self.abbreviations.tobytes(), self.scanner.additions.values())
        grown_at, grown_by = ints(positions), ints(growth)
        for to_lines, to_addresses, to_abbreviations in self._waiting:
            to_lines.put(self.out, self.lines.result().moved_offsets(to_lines.old))
            to_addresses.put(self.out, bases[self.addresses.tables_at(to_addresses.old)])
            old = to_abbreviations.old
            to_abbreviations.put(self.out, old + grown_by[covering(grown_at, old) + 1])
        return {"__debug_info": self.out.data, "__debug_abbrev": abbreviations, "__debug_addr": addresses,
                **self.lists.sections}  # fmt: skip


class _Batch:
    """Some units. `rows` are always rows of their `Values`."""

    def __init__(self, whole: Entries, values: Values) -> None:
        self._whole, self._values = whole, values
        self._move, self._out, self._addresses = whole.move, whole.out, whole.addresses
        self._is_root = values.has_tag(*UNIT_TAGS)
        self._address_table = np.full(len(values.unit_start), NO_TABLE)

    def rewrite(self) -> tuple[_Numbers, _Numbers, _Numbers]:
        """Leaves the offsets of line tables, address tables and abbreviations, and returns them."""
        values, move = self._values, self._move
        address_bases, bases = self._of_roots(DW_AT_addr_base), self._of_roots(DW_AT_low_pc)
        self._address_table[values.units_of(address_bases)] = self._addresses.tables_at(values.number[address_bases])
        units = Units(values.unit_start, values.version, np.zeros_like(values.version), self._address_table)
        units.base[values.units_of(bases)] = self._old_addresses(bases)
        # Before DWARF 5, lists are written as plain addresses.
        bases = bases[values.form[bases] == DW_FORM_addr]
        self._put(bases, np.where(values.version[values.units_of(bases)] < 5, 0, move.points(values.number[bases])))

        extents = self._extents()
        roots, bodies = extents.only(self._is_root[extents.low]), extents.only(~self._is_root[extents.low])
        self._move_addresses(bodies)
        is_block = IS_BLOCK[values.form]
        move_expressions(self._out, values.start[is_block], values.end[is_block], move)

        copied = bodies.only(distinct(move.copied(bodies.start, bodies.end)[0]) if move.copies else ints())
        rows, tables = self._offsets(*_LISTED), self._of_roots(DW_AT_rnglists_base, DW_AT_loclists_base)
        pointers = self._pointers(rows, DW_AT_ranges), self._pointers(tables, DW_AT_rnglists_base)
        to_lists, to_tables, added = self._whole.lists.write(units, *pointers, self._new_ranges(roots, copied))
        self._put(rows, to_lists)
        self._put(tables, to_tables)
        self._become_ranges(roots.high, added[: len(roots.low)])
        # Other entries than roots seldom point to lines, and cannot wait, as a copy rearranges them.
        to_lines = self._offsets(DW_AT_stmt_list, DW_AT_LLVM_stmt_sequence)
        if len(rows := to_lines[~self._is_root[to_lines]]):
            self._put(rows, self._whole.lines.result().moved_offsets(values.number[rows]))
        if len(copied.low):
            self._add_copies(copied, added[len(roots.low) :])

        field = values.unit_start + np.where(values.version >= 5, 8, 6)
        to_abbreviations = _Numbers(field, field + U32.size, np.full_like(field, DW_FORM_data4), values.table_at)
        return self._numbers(to_lines[self._is_root[to_lines]]), self._numbers(address_bases), to_abbreviations

    def _of_roots(self, *attributes: int) -> Ints:
        return np.flatnonzero(self._is_root & self._values.has_attribute(*attributes))

    def _offsets(self, *attributes: int) -> Ints:
        """Those whose form is an offset into a section."""
        values = self._values
        rows = np.flatnonzero(values.has_attribute(*attributes))
        form, is_early = values.form[rows], values.version[values.units_of(rows)] < 4
        return rows[(form == DW_FORM_sec_offset) | (is_early & ((form == DW_FORM_data4) | (form == DW_FORM_data8)))]

    def _pointers(self, rows: Ints, to_ranges: int) -> Pointers:
        values = self._values
        is_location = ~values.has_attribute(to_ranges)[rows]
        return Pointers(values.start[rows], values.units_of(rows), is_location, values.number[rows])

    def _extents(self) -> _Extents:
        values = self._values
        low, high = (np.flatnonzero(values.has_attribute(attribute)) for attribute in (DW_AT_low_pc, DW_AT_high_pc))
        partner = find(values.entry[low], values.entry[high])
        low, high = low[partner[partner >= 0]], high[partner >= 0]
        start, end = bounded(self._old_addresses(low)), bounded(self._old_addresses(high))
        return _Extents(low, high, start, np.where(IS_ADDRESS[values.form[high]], end, start + end))

    def _move_addresses(self, bodies: _Extents) -> None:
        values, move = self._values, self._move
        is_function = values.has_tag(DW_TAG_subprogram)
        functions = bodies.only(is_function[bodies.low])
        function_ends = np.append(self._whole.function_end, functions.end)
        self._whole.function_end = function_ends[-1]

        def function_end(rows: Ints) -> Ints:
            return function_ends[covering(values.entry[functions.low], values.entry[rows]) + 1]

        # Assembly can be parted at a label. The entry then describes the first part.
        kept_end = move.kept_end[move.pieces(bodies.start)]
        is_parted = (bodies.start < kept_end) & (kept_end < bodies.end)
        parted, kept_end = bodies.only(is_parted), kept_end[is_parted]
        is_parted = parted.start != function_end(parted.low)
        parted, kept_end = parted.only(is_parted), kept_end[is_parted]
        is_size = ~IS_ADDRESS[values.form[parted.high]]
        self._put(parted.high[is_size], (kept_end - parted.start)[is_size])

        is_high = values.has_attribute(DW_AT_high_pc)
        is_wanted = IS_ADDRESS[values.form] & ~(self._is_root & (is_high | values.has_attribute(DW_AT_low_pc)))
        is_wanted[parted.high] = False
        rows = np.flatnonzero(is_wanted)
        old = self._old_addresses(rows)
        is_end = (is_high | values.has_attribute(DW_AT_call_return_pc) | values.has_tag(DW_TAG_GNU_call_site))[rows]
        # An empty block at the end of its function stays there.
        at_end = np.flatnonzero((old == function_end(rows)) & ~is_function[rows] & ~self._is_root[rows])
        is_end[at_end] |= find(values.entry[is_high], values.entry[rows[at_end]]) >= 0
        new = joined([move.end_points(kept_end[~is_size]), move.points(old - is_end) + is_end])
        self._set_addresses(joined([parted.high[~is_size], rows]), new)

    def _old_addresses(self, rows: Ints) -> Ints:
        form, addresses = self._values.form[rows], self._values.number[rows]
        is_index = IS_ADDRESS[form] & (form != DW_FORM_addr)
        addresses[is_index] = self._addresses.old[self._slots(rows[is_index])]
        return addresses

    def _slots(self, rows: Ints) -> Ints:
        return self._addresses.slots(self._address_table[self._values.units_of(rows)], self._values.number[rows])

    def _set_addresses(self, rows: Ints, addresses: Ints) -> None:
        values = self._values
        is_plain = values.form[rows] == DW_FORM_addr
        self._put(rows[is_plain], addresses[is_plain])
        rows, addresses = rows[~is_plain], addresses[~is_plain]
        # The end of one function shared a slot with the start of the next.
        shared = np.flatnonzero(self._addresses.new[self._slots(rows)] != addresses)
        shared = shared[np.argsort(values.entry[rows[shared]], kind="stable")]
        rows, addresses = rows[shared], addresses[shared]
        bits = (values.end[rows] - values.start[rows]) * np.where(values.form[rows] == DW_FORM_addrx, 7, 8)
        wanted = np.column_stack([self._address_table[values.units_of(rows)], addresses, bits]).tolist()
        indexes = ints([self._addresses.add(table, address, 1 << width) for table, address, width in wanted])
        self._put(rows[indexes >= 0], indexes[indexes >= 0])

    def _new_ranges(self, roots: _Extents, copied: _Extents) -> NewRanges:
        """A list for each of the roots, and then for each entry with a copy."""
        values = self._values
        _, _, start, end = both = _Extents(*map(np.append, roots, copied))
        unit = values.units_of(both.low)
        # One range from the first function to the last may take in other units' code.
        covered, low, high = self._whole.aranges.of_units(values.unit_start[unit[: len(roots.low)]])
        own = np.flatnonzero(np.bincount(covered, minlength=len(unit)) == 0)
        # The list of a root comes before those that its attributes point to, and any other after them.
        last = np.searchsorted(values.entry, values.entry[copied.low], "right") - 1
        position = joined([values.entry[roots.low], values.start[last]])
        return NewRanges(position, unit, joined([covered, own]), joined([low, start[own]]), joined([high, end[own]]))

    def _become_ranges(self, highs: Ints, offsets: Ints) -> None:
        """DW_AT_ranges takes the place of DW_AT_high_pc, in the same bytes."""
        values = self._values
        start, declared_at = values.start[highs], values.declared_at[values.step[highs]]
        form, spare = self._offset_forms(highs), values.end[highs] - start - U32.size
        if (spare < 0).any() or (declared_at < 0).any():
            raise RewriteError(_NO_RANGES.format("unit"))
        self._whole.abbreviations[declared_at] = DW_AT_ranges
        self._whole.abbreviations[declared_at + 1] = np.where(spare, DW_FORM_indirect, form)
        write_ulebs(self._out, start, form, spare)
        put(self._out, start + spare, offsets, U32.size)

    def _add_copies(self, copied: _Extents, offsets: Ints) -> None:
        """An entry whose code now has a second place gets DW_AT_ranges, and so another abbreviation.

        What that one's code leaves of DW_AT_low_pc becomes a blank DW_AT_description. LLVM misreads a padded code.
        """
        values, (low, high, _, _) = self._values, copied
        entry, start, end = values.entry[low], values.start, values.end
        attributes = read_ulebs(self._out, entry)[1]
        room = attributes - entry + end[low] - start[low] + end[high] - start[high] - U32.size
        kinds = np.column_stack([values.step[low], values.step[high], self._offset_forms(low),
                                 values.table_at[values.units_of(low)], room])  # fmt: skip
        is_first = run_starts(*kinds.T)
        runs = list(map(tuple, kinds[is_first].tolist()))
        codes = {kind: self._code_with_ranges(*kind) for kind in dict.fromkeys(runs)}
        code = ints([codes[kind] for kind in runs])[np.cumsum(is_first) - 1]
        blank = room - uleb_widths(code)
        spaces = octets(b"\0".rjust(blank.max(initial=0)))

        records, is_low_first = Records(len(entry)), low < high
        records.uleb(EVERY, code)
        first, second = np.minimum(low, high), np.maximum(low, high)
        for after, value, is_low in (attributes, first, is_low_first), (end[first], second, ~is_low_first):
            records.copy(EVERY, self._out, after, start[value] - after)
            records.copy(np.flatnonzero(is_low), spaces, len(spaces) - blank[is_low], blank[is_low])
            records.fixed(np.flatnonzero(~is_low), offsets[~is_low], U32.size)
        records.write(self._out, entry)

    def _code_with_ranges(self, low_step: int, high_step: int, form: int, table_at: int, room: int) -> int:
        values, scanner = self._values, self._whole.scanner
        additions = scanner.additions[table_at]
        low, high, start = values.declared_at[low_step], values.declared_at[high_step], values.declaration[low_step]
        for blank in (bytes([DW_AT_description, DW_FORM_string]), b"") if min(low, high) >= 0 else ():
            declaration = bytearray(scanner.abbreviations[start : additions.ends[start]])
            for at, content in sorted([(low, blank), (high, bytes([DW_AT_ranges, form]))], reverse=True):
                declaration[at - start : at - start + 2] = content
            code = additions.code_of(bytes(declaration))
            if len(uleb(code)) < room if blank else len(uleb(code)) == room:
                return code
        raise RewriteError(_NO_RANGES.format("function"))

    def _offset_forms(self, rows: Ints) -> Ints:
        return np.where(self._values.version[self._values.units_of(rows)] >= 4, DW_FORM_sec_offset, DW_FORM_data4)

    def _numbers(self, rows: Ints) -> _Numbers:
        values = self._values
        return _Numbers(values.start[rows], values.end[rows], values.form[rows], values.number[rows])

    def _put(self, rows: Ints, numbers: Ints) -> None:
        self._numbers(rows).put(self._out, numbers)
