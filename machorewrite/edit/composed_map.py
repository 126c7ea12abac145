"""All the moves of one run as a single map, for what must follow the code afterwards: a dSYM, or a crash report."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..image.addresses import AddressMap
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

    @classmethod
    def of(cls, moves: Sequence[AddressMap]) -> Self:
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

    def piece(self, address: int) -> int:
        return bisect_right(self.start, address) - 1

    def point(self, address: int) -> int:
        return address + self.distance[self.piece(address)] if address < _END else address

    def end_point(self, address: int) -> int:
        """For an address that belongs to the bytes before it, such as a return address."""
        return self.point(address - 1) + 1 if address else 0

    def points(self, addresses: Ints) -> Ints:
        return addresses + ints(self.distance)[covering(ints(self.start), addresses)]

    def ranges(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        piece = self.piece(low)
        while piece < len(self.start) and self.start[piece] < high:
            start, end = max(low, self.start[piece]), min(high, self.kept_end[piece])
            if start < end:
                yield start + self.distance[piece], end + self.distance[piece]
            piece += 1
