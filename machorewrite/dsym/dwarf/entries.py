"""Patches each attribute of `__debug_info` that holds an address or points into a rewritten section."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...edit.composed_map import ComposedMap, bounded
from ...macho.leb import read_ulebs, uleb, uleb_widths, write_ulebs
from ...support import RewriteError
from ...support.background import Background
from ...support.columns import Buffer, Ints, Mask, covering, distinct, find, ints, joined, octets, run_starts
from .addresses import NO_TABLE, AddressTables
from .common import U32
from .expressions import move_expressions
from .lines import LineTables
from .lists import Lists, NewRanges, Pointers, Units
from .records import EVERY, Records, put
from .scans import LEB
from .tables import Aranges
from .values import Values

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


class Entries:
    """`rows` are always rows of `Values`."""

    def __init__(self, sections: Mapping[str, Buffer], values: Values, move: ComposedMap) -> None:
        self._sections, self._values, self._move = sections, values, move
        self._old = octets(values.data)
        self._out, self._abbreviations = self._old.copy(), octets(values.abbreviations).copy()
        self._addresses = AddressTables(sections.get("__debug_addr", b""), move)
        self._is_root = values.has_tag(*UNIT_TAGS)
        self._address_table = np.full(len(values.unit_start), NO_TABLE)

    def rewrite(self, lines: Background[LineTables], aranges: Aranges) -> dict[str, Buffer]:
        values, move = self._values, self._move
        address_bases, bases = self._of_roots(DW_AT_addr_base), self._of_roots(DW_AT_low_pc)
        address_tables = self._addresses.tables_at(values.number[address_bases])
        self._address_table[values.units_of(address_bases)] = address_tables
        units = Units(values.unit_start, values.version, np.zeros_like(values.version), self._address_table)
        units.base[values.units_of(bases)] = self._old_addresses(bases)
        # Before DWARF 5, lists are written as plain addresses.
        bases = bases[values.form[bases] == DW_FORM_addr]
        self._put(bases, np.where(values.version[values.units_of(bases)] < 5, 0, move.points(values.number[bases])))

        extents = self._extents()
        roots, bodies = extents.only(self._is_root[extents.low]), extents.only(~self._is_root[extents.low])
        self._move_addresses(bodies)
        is_block = IS_BLOCK[values.form]
        move_expressions(self._old, self._out, values.start[is_block], values.end[is_block], move)

        copied = bodies.only(distinct(move.copied(bodies.start, bodies.end)[0]) if move.copies else ints())
        rows, tables = self._offsets(*_LISTED), self._of_roots(DW_AT_rnglists_base, DW_AT_loclists_base)
        lists = Lists(
            self._sections, move, units, self._addresses, self._pointers(rows, DW_AT_ranges),
            self._pointers(tables, DW_AT_rnglists_base), self._new_ranges(roots, copied, aranges),
        )  # fmt: skip
        self._put(rows, lists.pointers)
        self._put(tables, lists.tables)
        rows = self._offsets(DW_AT_stmt_list, DW_AT_LLVM_stmt_sequence)
        self._put(rows, lines.result().moved_offsets(values.number[rows]))
        self._become_ranges(roots.high, lists.added[: len(roots.low)])
        self._add_copies(copied, lists.added[len(roots.low) :])

        addresses, new_bases = self._addresses.written()
        self._put(address_bases, new_bases[address_tables])
        abbreviations, positions, growth = with_additions(self._abbreviations.tobytes(), values.additions.values())
        table_at = values.table_at + ints(growth)[covering(ints(positions), values.table_at) + 1]
        put(self._out, values.unit_start + np.where(values.version >= 5, 8, 6), table_at, U32.size)
        return {"__debug_info": self._out.data, "__debug_abbrev": abbreviations, "__debug_addr": addresses,
                **lists.sections}  # fmt: skip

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

        def function_end(rows: Ints) -> Ints:
            return np.append(functions.end, -1)[covering(values.entry[functions.low], values.entry[rows])]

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

    def _new_ranges(self, roots: _Extents, copied: _Extents, aranges: Aranges) -> NewRanges:
        """A list for each of the roots, and then for each entry with a copy."""
        values = self._values
        _, _, start, end = both = _Extents(*map(np.append, roots, copied))
        unit = values.units_of(both.low)
        # One range from the first function to the last may take in other units' code.
        covered, low, high = aranges.of_units(values.unit_start[unit[: len(roots.low)]])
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
        self._abbreviations[declared_at] = DW_AT_ranges
        self._abbreviations[declared_at + 1] = np.where(spare, DW_FORM_indirect, form)
        write_ulebs(self._out, start, form, spare)
        put(self._out, start + spare, offsets, U32.size)

    def _add_copies(self, copied: _Extents, offsets: Ints) -> None:
        """An entry whose code now has a second place gets DW_AT_ranges, and so another abbreviation.

        What that one's code leaves of DW_AT_low_pc becomes a blank DW_AT_description. LLVM misreads a padded code.
        """
        values, (low, high, _, _) = self._values, copied
        entry, start, end = values.entry[low], values.start, values.end
        attributes = read_ulebs(self._old, entry)[1]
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
        values, additions = self._values, self._values.additions[table_at]
        low, high, start = values.declared_at[low_step], values.declared_at[high_step], values.declaration[low_step]
        for blank in (bytes([DW_AT_description, DW_FORM_string]), b"") if min(low, high) >= 0 else ():
            declaration = bytearray(values.abbreviations[start : additions.ends[start]])
            for at, content in sorted([(low, blank), (high, bytes([DW_AT_ranges, form]))], reverse=True):
                declaration[at - start : at - start + 2] = content
            code = additions.code_of(bytes(declaration))
            if len(uleb(code)) < room if blank else len(uleb(code)) == room:
                return code
        raise RewriteError(_NO_RANGES.format("function"))

    def _offset_forms(self, rows: Ints) -> Ints:
        return np.where(self._values.version[self._values.units_of(rows)] >= 4, DW_FORM_sec_offset, DW_FORM_data4)

    def _put(self, rows: Ints, numbers: Ints) -> None:
        values = self._values
        starts, sizes = values.start[rows], FORM_SIZES[values.form[rows]]
        for size in distinct(sizes).tolist():
            chosen = sizes == size
            if size == LEB:
                write_ulebs(self._out, starts[chosen], numbers[chosen], values.end[rows[chosen]] - starts[chosen])
            else:
                put(self._out, starts[chosen], numbers[chosen], size)
