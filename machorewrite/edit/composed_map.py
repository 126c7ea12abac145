"""All the moves of one run as a single map, for what must follow the code afterwards: a dSYM, or a crash report."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..image.addresses import AddressMap
from ..image.copies import Copies
from ..support.columns import Ints, covering, distinct, expand, ints, joined, run_starts, within

_END = 1 << 56


@dataclass(frozen=True)
class ComposedMap:
    """Pieces that tile the old addresses. Lists, because DWARF is read one address at a time."""

    start: list[int]
    kept_end: list[int]
    """Where a piece's bytes stop having a new place. The rest was padding, and something else lies there now."""
    distance: list[int]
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
        return cls(start[is_first].tolist(), kept_end.tolist(), distance[is_first].tolist(),
                   dict(zip(branch.tolist(), entry.tolist())))  # fmt: skip

    def _with_copies(self, copies: Copies) -> Self:
        """They are in today's addresses. Those of code that the run added are left out."""
        start, distance, kept_end = ints(self.start), ints(self.distance), ints(self.kept_end)
        order = np.flatnonzero(start < kept_end)
        order = order[np.argsort((start + distance)[order])]
        copies = copies.cut_at(distinct(joined([(start + distance)[order], (kept_end + distance)[order]])))
        piece = order[covering((start + distance)[order], copies.old)]
        old = copies.old - distance[piece]
        return replace(self, copies=replace(copies, old=old)[old < kept_end[piece]])

    def piece(self, address: int) -> int:
        return bisect_right(self.start, address) - 1

    def point(self, address: int) -> int:
        return address + self.distance[self.piece(address)] if address < _END else address

    def end_point(self, address: int) -> int:
        """For an address that belongs to the bytes before it, such as a return address."""
        return self.point(address - 1) + 1 if address else 0

    def points(self, addresses: Ints) -> Ints:
        return addresses + ints(self.distance)[covering(ints(self.start), addresses)]

    def copied(self, low: int, high: int) -> Copies:
        """The runs that stand for the old addresses in a range, cut to it."""
        runs = self.copies[np.sort(self._by_old.row[self._by_old.near(low, high)])].cut_at(ints([low, high]))
        return runs[(runs.old >= low) & (runs.old < high)]

    def copied_ranges(self, low: int, high: int) -> list[tuple[int, int]]:
        """Where those runs lie, with neighbours joined."""
        runs = self._by_old.runs[self._by_old.near(low, high)] if self.copies and low < high else []
        found: list[tuple[int, int]] = []
        for new, size, old, old_end in sorted(run for run in runs if run[3] > low):
            start, end = new + max(low - old, 0), new + size - max(old_end - high, 0)
            found.append((found.pop()[0] if found and found[-1][1] == start else start, end))
        return found

    @cached_property
    def _by_old(self) -> "_RunsByOld":
        return _RunsByOld(self.copies)

    def ranges(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        """Every place where the bytes of a range now are."""
        yield from self.copied_ranges(low, high)
        piece = self.piece(low)
        while piece < len(self.start) and self.start[piece] < high:
            start, end = max(low, self.start[piece]), min(high, self.kept_end[piece])
            if start < end:
                yield start + self.distance[piece], end + self.distance[piece]
            piece += 1


class _RunsByOld:
    """An added run stands for one old byte, which other runs may stand for too."""

    def __init__(self, copies: Copies) -> None:
        self.row = np.argsort(copies.old, kind="stable")
        runs = copies[self.row]
        end = runs.old + np.where(runs.is_added, 1, runs.size)
        self.runs: list[list[int]] = np.column_stack([runs.new, runs.size, runs.old, end]).tolist()
        self._start, self._reach = runs.old.tolist(), np.maximum.accumulate(end).tolist()

    def near(self, low: int, high: int) -> slice:
        """Takes in every run that overlaps the range."""
        return slice(bisect_right(self._reach, low), bisect_left(self._start, high))
