"""Range and location lists. Those that entries point to are read, and written again with plain addresses."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...edit.composed_map import ComposedMap
from ...support import check_reuse
from ...support.columns import Buffer, Ints, Mask, Octets, at_every_byte, expand, ints, joined, octets, run_starts
from .addresses import AddressTables
from .common import ADDRESS_SIZE, U32, U64_PAIR
from .expressions import move_expressions
from .records import EVERY, Records, in_groups, put
from .scans import scan_lists

_NAMES = {(False, False): "__debug_ranges", (False, True): "__debug_loc",
          (True, False): "__debug_rnglists", (True, True): "__debug_loclists"}  # fmt: skip
_HEADER_SIZE, _VERSION_AND_SIZES = 12, 5 | ADDRESS_SIZE << 16
DW_LLE_default_location, DW_LLE_start_length, DW_RLE_start_length = 5, 8, 7


class Units(NamedTuple):
    start: Ints
    version: Ints
    base: Ints
    """The address that lists count from."""
    address_table: Ints


class Pointers(NamedTuple):
    """Attributes that hold the offset of a list, or of a unit's table of such offsets."""

    position: Ints
    """Lists are written in this order."""
    unit: Ints
    is_location: Mask
    offset: Ints


class NewRanges(NamedTuple):
    """Range lists that the old DWARF does not have."""

    position: Ints
    unit: Ints
    owner: Ints
    """For each old range, its list."""
    low: Ints
    high: Ints


class Lists:
    """Gives the new offset for each of `pointers`, `tables` and `added`."""

    def __init__(
        self, sections: Mapping[str, Buffer], move: ComposedMap, units: Units, addresses: AddressTables,
        pointers: Pointers, tables: Pointers, added: NewRanges,
    ) -> None:  # fmt: skip
        self._move, self._units, self._addresses = move, units, addresses
        self._dwarf_size = sum(map(len, sections.values()))
        self.pointers, self.tables, self.added = (np.zeros_like(each.unit) for each in (pointers, tables, added))
        self.sections: dict[str, Buffer] = {}
        for (is_new, is_location), name in _NAMES.items():
            is_here = (units.version >= 5) == is_new
            rows = np.flatnonzero(is_here[pointers.unit] & (pointers.is_location == is_location))
            indexed = np.flatnonzero(is_new & is_here[tables.unit] & (tables.is_location == is_location))
            extra = np.flatnonzero(is_here[added.unit] & (not is_location))
            old = octets(sections.get(name, b""))
            table, index, offsets = self._read_tables(old, tables.offset[indexed])
            table_unit = tables.unit[indexed]

            unit = joined([table_unit[table], pointers.unit[rows], added.unit[extra]])
            position = joined([units.start[table_unit[table]], pointers.position[rows], added.position[extra]])
            offset = joined([offsets, pointers.offset[rows].clip(0), ~extra])
            first, number = _first_uses(position, unit, offset)
            unit, offset = unit[first], offset[first]
            numbers = np.full(len(added.unit), -1)
            numbers[extra] = number[len(number) - len(extra) :]
            given = np.flatnonzero(numbers[added.owner] >= 0)
            items = numbers[added.owner[given]], added.low[given], added.high[given]
            records, owner = self._moved(old, is_new, is_location, unit, offset, items)

            # In DWARF 5, a unit's lists follow a header and its table of offsets.
            counts = np.bincount(table_unit[table], minlength=len(is_here))
            headed = np.flatnonzero(np.bincount(joined([table_unit, unit])) * is_new)
            room = U32.size * counts
            room[headed] += _HEADER_SIZE
            terminator = 1 if is_new else U64_PAIR.size
            places, packed, sizes = in_groups(records.sizes, owner, np.zeros_like(unit), terminator)
            starts, headers, lengths = in_groups(sizes, unit, room, 0)
            out = np.zeros(lengths.sum(), np.uint8)
            records.write(out, places + (starts - packed)[owner])
            for field, values in enumerate((lengths[headed] - U32.size, _VERSION_AND_SIZES, counts[headed])):
                put(out, headers[headed] + U32.size * field, values, U32.size)

            self.tables[indexed] = bases = headers[table_unit] + _HEADER_SIZE
            slots, self.pointers[rows], self.added[extra] = np.split(
                starts[number], [len(table), len(table) + len(rows)]
            )
            put(out, bases[table] + U32.size * index, slots - bases[table], U32.size)
            self.sections[name] = out.data

    def _read_tables(self, old: Octets, bases: Ints) -> tuple[Ints, Ints, Ints]:
        """For each offset: its table, its index there, and where it leads."""
        words = at_every_byte(old, "<u4")
        counts = ints(words[bases - U32.size])
        if (bases + U32.size * counts > len(old)).any():
            raise ValueError("a table of offsets runs past its section")
        check_reuse("DWARF lists", U32.size * int(counts.sum()), self._dwarf_size)
        table, index = expand(counts)
        return table, index, bases[table] + words[bases[table] + U32.size * index]

    def _moved(
        self, old: Octets, is_new: bool, is_location: bool, unit: Ints, offset: Ints, given: tuple[Ints, Ints, Ints]
    ) -> tuple[Records, Ints]:
        """The items of the new lists, and the list of each. One with a negative offset has its ranges in `given`."""
        read, addresses = np.flatnonzero(offset >= 0), self._addresses
        table = self._units.address_table[unit[read]]
        row, base, low, high, start, end = scan_lists(
            old.data, is_new, is_location, offset[read].data, self._units.base[unit[read]].data,
            addresses.old.data, addresses.first[table].data, addresses.count[table].data, self._dwarf_size,
        )  # fmt: skip
        defaults = np.flatnonzero(row < 0)
        row[defaults] = ~row[defaults]
        owner, low, high = map(np.append, (read[row], base + low, base + high), given)
        item, low, high = self._move.ranges(low, high)
        if not is_location:
            order = np.lexsort((high, low, owner[item]))
            item, low, high = item[order], low[order], high[order]
        elif len(defaults):
            at = np.searchsorted(owner[item], owner[defaults])
            item, low, high = np.insert(item, at, defaults), np.insert(low, at, 0), np.insert(high, at, 0)

        records = Records(len(item))
        if is_new:
            ranges, kind = np.flatnonzero(low < high), DW_LLE_start_length if is_location else DW_RLE_start_length
            records.fixed(EVERY, np.where(low < high, kind, DW_LLE_default_location))
            records.fixed(ranges, low[ranges], ADDRESS_SIZE)
            records.uleb(ranges, (high - low)[ranges])
        else:
            records.fixed(EVERY, low, ADDRESS_SIZE)
            records.fixed(EVERY, high, ADDRESS_SIZE)
        if is_location:
            move_expressions(old, expressions := old.copy(), start, end, self._move)
            sizes = (end - start)[item]
            if is_new:
                records.uleb(EVERY, sizes)
            else:
                records.fixed(EVERY, sizes, 2)
            records.copy(EVERY, expressions, start[item], sizes)
        return records, owner[item]


def _first_uses(position: Ints, unit: Ints, offset: Ints) -> tuple[Ints, Ints]:
    """A unit's list is written once. The row that first asks for each list, and the list that each row asks for."""
    by_use = np.lexsort((position, unit))
    by_list = by_use[np.lexsort((offset[by_use], unit[by_use]))]
    is_first = run_starts(unit[by_list], offset[by_list])
    opens, number = np.zeros(len(unit), bool), np.empty_like(unit)
    opens[by_list] = is_first
    first = by_use[opens[by_use]]
    number[first] = np.arange(len(first))
    number[by_list] = number[by_list[is_first]][np.cumsum(is_first) - 1]
    return first, number
