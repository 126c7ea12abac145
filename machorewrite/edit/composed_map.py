"""All the moves of one run as a single map, for what must follow the code afterwards: a dSYM, or a crash report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..image.addresses import AddressMap
from ..image.copies import Copies
from ..support.columns import Ints, Starts, covering, distinct, expand, ints, joined, run_starts, within

_END = 1 << 56


@dataclass(frozen=True)
class ComposedMap:
    """Pieces that tile the old addresses."""

    start: Ints
    kept_end: Ints
    """Where a piece's bytes stop having a new place. The rest was padding, and something else lies there now."""
    distance: Ints
    branches: dict[int, int]
    """For each entry thunk: its new address, and the old entry of the function that it leads to."""
    copies: Copies = field(default_factory=Copies)
    """Second places of old bytes. `old` is an address from before every move."""

    @classmethod
    def of(cls, moves: Sequence[AddressMap], copies: Copies | None = None) -> Self:
        if copies:
            # The header padding that they cover is lost.
            low, high = copies.new[:1], copies.new[-1:] + copies.size[-1:]
            return cls.of([*moves, AddressMap(low, high, ints([0]), kept_end=low)])._with_copies(copies)
        start, distance, is_kept, branch, entry = ints([0]), ints([0]), np.ones(1, bool), ints(), ints()
        for move in moves:
            low, high = start + distance, np.append(start[1:], _END) + distance
            order = np.flatnonzero(is_kept)[np.argsort(low[is_kept])]
            entry = joined([entry, move.entry_thunks - distance[order[covering(low[order], move.entry_thunks)]]])
            branch = joined([move(branch), move.entry_thunks])

            kept_end = move.end if move.kept_end is None else move.kept_end
            new_start, new_end = move.start + move.distance, kept_end + move.distance
            cuts = distinct(joined([move.start, kept_end, move.end, new_start, new_end]))
            first = np.searchsorted(cuts, low, "right")
            piece, index = expand(np.maximum(np.searchsorted(cuts, high) - first, 0) + 1)
            now = np.where(index == 0, low[piece], np.append(cuts, 0)[first[piece] + index - 1])
            # Padding and free space that stay are lost where moved code lands on them.
            is_clear = ~within(now, move.start, move.end) & ~within(now, np.sort(new_start), np.sort(new_end))
            is_kept = is_kept[piece] & (within(now, move.start, kept_end) | is_clear)
            start = now - distance[piece]
            distance = move(now) - start
        is_first = run_starts(distance) | (run_starts(is_kept) & is_kept)
        end = np.where(is_kept, np.append(start[1:], _END), 0)
        kept_end = np.maximum(np.maximum.reduceat(end, np.flatnonzero(is_first)), start[is_first])
        return cls(start[is_first], kept_end, distance[is_first], dict(zip(branch.tolist(), entry.tolist())))

    def _with_copies(self, copies: Copies) -> Self:
        """They are in today's addresses. Those of code that the run added are left out."""
        start, distance, kept_end = self.start, self.distance, self.kept_end
        order = np.flatnonzero(start < kept_end)
        order = order[np.argsort((start + distance)[order])]
        copies = copies.cut_at(distinct(joined([(start + distance)[order], (kept_end + distance)[order]])))
        piece = order[covering((start + distance)[order], copies.old)]
        old = copies.old - distance[piece]
        return replace(self, copies=replace(copies, old=old)[old < kept_end[piece]])

    def pieces(self, addresses: Ints) -> Ints:
        return self._starts.covering(bounded(addresses))

    def points(self, addresses: Ints) -> Ints:
        return addresses + np.where(bounded(addresses) < _END, self.distance[self.pieces(addresses)], 0)

    def end_points(self, addresses: Ints) -> Ints:
        """For addresses that belong to the bytes before them, such as return addresses."""
        return self.points(addresses - 1) + 1

    def copied(self, low: Ints, high: Ints) -> tuple[Ints, Copies]:
        """The runs that stand for the old addresses in each range, cut to it, and the range that each run is for."""
        low, high = bounded(low), bounded(high)
        rows, starts, reach = self._by_old
        first = np.searchsorted(reach, low, "right")
        owner, index = expand(np.where(low < high, np.maximum(np.searchsorted(starts, high) - first, 0), 0))
        rows = rows[first[owner] + index]
        runs, low, high = self.copies[rows[np.lexsort((rows, owner))]], low[owner], high[owner]
        start, end = np.maximum(runs.old, low), np.minimum(_old_ends(runs), high)
        size = np.where(runs.is_added, runs.size, end - start)
        return owner[start < end], replace(runs, old=start, size=size, new=runs.new + start - runs.old)[start < end]

    def ranges(self, low: Ints, high: Ints) -> tuple[Ints, Ints, Ints]:
        """Every place where the bytes of each range now are, copies first: its row, ascending, and the new bounds."""
        low, high = bounded(low), bounded(high)
        first = self.pieces(low)
        owner, index = expand(np.where(low < high, self.pieces(high - 1) - first + 1, 0))
        piece = first[owner] + index
        start, end = np.maximum(low[owner], self.start[piece]), np.minimum(high[owner], self.kept_end[piece])
        kept, distance = np.flatnonzero(start < end), self.distance[piece]
        owner, start, end = owner[kept], (start + distance)[kept], (end + distance)[kept]
        if not self.copies:
            return owner, start, end
        row, runs = self.copied(low, high)
        ends = runs.new + runs.size
        is_first = run_starts(row) | (runs.new != np.roll(ends, 1))
        at = np.searchsorted(owner, row[is_first])
        return (np.insert(owner, at, row[is_first]), np.insert(start, at, runs.new[is_first]),
                np.insert(end, at, ends[np.roll(is_first, -1)]))  # fmt: skip

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.start)

    @cached_property
    def _by_old(self) -> tuple[Ints, Ints, Ints]:
        """The runs by old address: their rows, their starts, and how far any so far reaches."""
        rows = np.argsort(self.copies.old, kind="stable")
        return rows, self.copies.old[rows], np.maximum.accumulate(_old_ends(self.copies)[rows])


def bounded(addresses: Ints) -> Ints:
    """Those beyond every image, such as the -1 that marks dead code, become one that is safe to compare and add to."""
    return np.minimum(addresses.view(np.uint64), _END).view(np.int64)


def _old_ends(runs: Copies) -> Ints:
    """An added run stands for one old byte, which other runs may stand for too."""
    return runs.old + np.where(runs.is_added, 1, runs.size)
