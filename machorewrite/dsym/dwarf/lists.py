"""Range and location lists. Those that entries point to are read, and written again with plain addresses."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...edit.composed_map import ComposedMap, bounded
from ...support import check_reuse

from ...support.columns import (  # isort: skip
    Buffer, Ints, Mask, Octets, at_every_byte, expand, ints, joined, octets, offsets_of, run_starts,
)  # fmt: skip
from .addresses import AddressTables
from .common import ADDRESS_SIZE, U32, U64_PAIR
from .expressions import move_expressions
from .records import EVERY, Records, gathered, in_groups, put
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

    def only(self, chosen: Mask) -> "Pointers":
        return Pointers(self.position[chosen], self.unit[chosen], self.is_location[chosen], self.offset[chosen])


class NewRanges(NamedTuple):
    """Range lists that the old DWARF does not have."""

    position: Ints
    unit: Ints
    owner: Ints
    """For each old range, its list."""
    low: Ints
    high: Ints

    def only(self, chosen: Mask) -> "NewRanges":
        kept = chosen[self.owner]
        owner = (np.cumsum(chosen) - 1)[self.owner[kept]]
        return NewRanges(self.position[chosen], self.unit[chosen], owner, self.low[kept], self.high[kept])


class Lists:
    def __init__(self, sections: Mapping[str, Buffer], move: ComposedMap, addresses: AddressTables) -> None:
        self._old, self._move, self._addresses = sections, move, addresses
        self._bytes_read, self._dwarf_size = 0, sum(map(len, sections.values()))
        self.sections = {name: bytearray() for name in _NAMES.values()}

    def write(self, units: Units, pointers: Pointers, tables: Pointers, added: NewRanges) -> list[Ints]:
        """Appends the lists of some units. Returns the new offsets for `pointers`, `tables` and `added`."""
        offsets = [np.zeros_like(each.unit) for each in (pointers, tables, added)]
        for is_new, is_location in _NAMES:
            is_here = (units.version >= 5) == is_new
            rows = (is_here[pointers.unit] & (pointers.is_location == is_location),
                    is_here[tables.unit] & (tables.is_location == is_location) & is_new,
                    is_here[added.unit] & (not is_location))  # fmt: skip
            if any(chosen.any() for chosen in rows):
                wanted = pointers.only(rows[0]), tables.only(rows[1]), added.only(rows[2])
                for column, chosen, new in zip(offsets, rows, self._append(is_new, is_location, units, *wanted)):
                    column[chosen] = new
        return offsets

    def _append(
        self, is_new: bool, is_location: bool, units: Units, pointers: Pointers, tables: Pointers, added: NewRanges
    ) -> list[Ints]:
        name = _NAMES[is_new, is_location]
        old = octets(self._old.get(name, b""))
        table, index, indexed = self._read_tables(old, tables.offset)
        unit = joined([tables.unit[table], pointers.unit, added.unit])
        position = joined([units.start[tables.unit[table]], pointers.position, added.position])
        offset = joined([indexed, bounded(pointers.offset), ~np.arange(len(added.unit))])
        first, number = _first_uses(position, unit, offset)
        of_slots, of_pointers, of_added = np.split(number, [len(table), len(table) + len(pointers.unit)])
        unit, given = unit[first], (of_added[added.owner], added.low, added.high)
        records, owner = self._moved(old, is_new, is_location, units, unit, offset[first], given)

        # In DWARF 5, a unit's lists follow a header and its table of offsets.
        counts = np.bincount(tables.unit[table], minlength=len(units.start))
        headed = np.flatnonzero(np.bincount(joined([tables.unit, unit])) * is_new)
        room = U32.size * counts
        room[headed] += _HEADER_SIZE
        places, packed, sizes = in_groups(records.sizes, owner, np.zeros_like(unit), 1 if is_new else U64_PAIR.size)
        starts, headers, lengths = in_groups(sizes, unit, room, 0)
        out, bases = np.zeros(lengths.sum(), np.uint8), headers[tables.unit] + _HEADER_SIZE
        records.write(out, places + (starts - packed)[owner])
        for field, values in enumerate((lengths[headed] - U32.size, _VERSION_AND_SIZES, counts[headed])):
            put(out, headers[headed] + U32.size * field, values, U32.size)
        put(out, bases[table] + U32.size * index, starts[of_slots] - bases[table], U32.size)
        before = len(self.sections[name])
        self.sections[name] += out.data
        return [before + offsets for offsets in (starts[of_pointers], bases, starts[of_added])]

    def _count(self, size: int) -> None:
        self._bytes_read += int(size)
        check_reuse("DWARF lists", self._bytes_read, self._dwarf_size)

    def _read_tables(self, old: Octets, bases: Ints) -> tuple[Ints, Ints, Ints]:
        """For each offset: its table, its index there, and where it leads."""
        words = at_every_byte(old, "<u4")
        counts = ints(words[bases - U32.size])
        if (bases + U32.size * counts > len(old)).any():
            raise ValueError("a table of offsets runs past its section")
        self._count(U32.size * counts.sum())
        table, index = expand(counts)
        return table, index, bases[table] + words[bases[table] + U32.size * index]

    def _moved(
        self, old: Octets, is_new: bool, is_location: bool, units: Units, unit: Ints, offset: Ints,
        given: tuple[Ints, Ints, Ints],
    ) -> tuple[Records, Ints]:  # fmt: skip
        """The items of the new lists, and the list of each. One with a negative offset has its ranges in `given`."""
        read, addresses = np.flatnonzero(offset >= 0), self._addresses
        table = units.address_table[unit[read]]
        row, base, low, high, start, end = scan_lists(
            old.data, is_new, is_location, offset[read].data, units.base[unit[read]].data,
            addresses.old.data, addresses.first[table].data, addresses.count[table].data, self._dwarf_size,
        )  # fmt: skip
        self._count(U64_PAIR.size * len(row) + (end - start).sum())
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
            expressions, start, sizes = gathered(old, start, end - start), offsets_of(end - start), end - start
            move_expressions(expressions, start, start + sizes, self._move)
            sizes = sizes[item]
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
