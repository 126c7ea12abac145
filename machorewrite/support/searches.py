"""Searches sorted numbers, where this module is compiled. `columns.py` has the same in NumPy, in more memory."""

from __future__ import annotations

import numpy as np

from ..support import cython
from ..support.cython import Cells, FixedCells, Int


@cython.final
@cython.cclass
class Index:
    """A table of equal ranges of values, so that a binary search has only the starts of one range to look at."""

    _starts: FixedCells
    _first: Cells
    """For each range, the row of the first start in it or after it."""
    _shift: Int

    def __init__(self, starts: FixedCells) -> None:
        """There is at least one, and they span less than 2**62."""
        span: int = starts[len(starts) - 1] - starts[0]
        self._starts, self._shift = starts, (span // len(starts)).bit_length()
        self._first = np.zeros((span >> self._shift) + 2, np.int64).data
        row: Int
        for row in range(len(starts)):
            start: Int = min(max(starts[row], starts[0]), starts[len(starts) - 1])  # A damaged table may be unsorted.
            self._first[(start - starts[0] >> self._shift) + 1] += 1
        for row in range(1, len(self._first)):
            self._first[row] += self._first[row - 1]

    def cover(self, wanted: FixedCells, rows: Cells) -> None:
        """Fills in the last row at or below each wanted value, or -1."""
        starts: FixedCells = self._starts
        first: Cells = self._first
        shift: Int = self._shift
        last: Int = len(starts) - 1
        at: Int
        with cython.nogil:
            for at in range(len(wanted)):
                value: Int = wanted[at]
                if value < starts[0] or value >= starts[last]:
                    rows[at] = -1 if value < starts[0] else last
                    continue
                bucket: Int = value - starts[0] >> shift
                row: Int = first[bucket]
                count: Int = first[bucket + 1] - row
                while count > 1:
                    half: Int = count >> 1
                    row += half * (starts[row + half] <= value)
                    count -= half
                rows[at] = row - (starts[row] > value)
