"""`__debug_aranges` and `__debug_frame`."""

import numpy as np

from ...edit.composed_map import ComposedMap, bounded
from ...support.columns import Buffer, Ints, at_every_byte, expand, ints, octets
from .common import U32, U64, U64_PAIR, contributions
from .records import EVERY, Records, in_groups, put

_HEADER_SIZE, _UNIT_OFFSET = 16, 6  # In __debug_aranges.
DW_CIE_ID = 0xFFFFFFFF


class Aranges:
    def __init__(self, data: Buffer) -> None:
        self._data = octets(data)
        self._starts, ends = ints([*contributions(data, "__debug_aranges")]).reshape(-1, 2).T
        counts, rest = np.divmod(ends - self._starts - _HEADER_SIZE, U64_PAIR.size)
        if rest.any():
            raise ValueError("a set of ranges ends inside one")
        owner, index = expand(counts)
        at, numbers = self._starts[owner] + _HEADER_SIZE + U64_PAIR.size * index, at_every_byte(self._data, "<i8")
        low, size = bounded(numbers[at]), bounded(numbers[at + U64.size])
        self._owner, self._low, self._high = owner[size > 0], low[size > 0], (low + size)[size > 0]
        units = ints(at_every_byte(self._data, "<u4")[self._starts + _UNIT_OFFSET])[self._owner]
        self._by_unit = np.argsort(units, kind="stable")
        self._units = units[self._by_unit]

    def of_units(self, offsets: Ints) -> tuple[Ints, Ints, Ints]:
        """The old ranges of the units at these offsets: the row of each one's unit, and its bounds."""
        first = np.searchsorted(self._units, offsets)
        row, index = expand(np.searchsorted(self._units, offsets, "right") - first)
        ranges = self._by_unit[first[row] + index]
        return row, self._low[ranges], self._high[ranges]

    def moved(self, move: ComposedMap) -> Buffer:
        row, low, high = move.ranges(self._low, self._high)
        order, pairs, headers = np.lexsort((high, low, self._owner[row])), Records(len(row)), Records(len(self._starts))
        pairs.fixed(EVERY, low[order], U64.size)
        pairs.fixed(EVERY, (high - low)[order], U64.size)
        header_sizes = np.full(len(self._starts), _HEADER_SIZE)
        places, starts, sizes = in_groups(pairs.sizes, self._owner[row], header_sizes, U64_PAIR.size)
        headers.fixed(EVERY, sizes - U32.size, U32.size)
        headers.copy(EVERY, self._data, self._starts + U32.size, header_sizes - U32.size)
        pairs.write(out := np.zeros(sizes.sum(), np.uint8), places)
        headers.write(out, starts)
        return out.data


def moved_frames(data: Buffer, move: ComposedMap) -> Buffer:
    out, starts = octets(data).copy(), ints([start for start, _ in contributions(data, "__debug_frame")])
    sites = starts[at_every_byte(out, "<u4")[starts + 4] != DW_CIE_ID] + 8
    put(out, sites, move.points(at_every_byte(out, "<i8")[sites]), U64.size)
    return out.data
