"""Lays the listed atoms across the window, and opens the holes that this leaves."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ...image.model import PAGE_SIZE
from .board import Board

# Order is kept strictly until unlisted fillers have diluted the window by this much. Then pages matter more.
_DILUTION_SHARE, _LEAST_DILUTION = 0.06, PAGE_SIZE // 4
_LONGEST_FILLER, _LONGEST_GAP = 512, PAGE_SIZE // 4
_LOOKAHEAD = 256
SMALLEST_USEFUL_HOLE = 48
"""A smaller one, between two atoms that cannot move, may have no filler."""


def lay_window(board: Board) -> None:
    window = _Window(board)
    window.lay()
    problem = board.problem
    staying = np.where(
        problem.fixed | np.frombuffer(board.at_home, bool), board.grid.home_end - problem.start, problem.thunk_size
    )
    starts, ends = board.grid.free_spans(staying)
    for low, high in ((problem.floor, window.start), (window.end, board.grid.ceiling)):
        start, end = np.clip(starts, low, high), np.clip(ends, low, high)
        window.gaps += zip(start[end > start].tolist(), end[end > start].tolist())
    for gap in window.gaps:
        board.open(*gap)


class _Window:
    def __init__(self, board: Board) -> None:
        self.board, self.shapes, problem = board, board.shapes, board.problem
        self.pending = deque(problem.listed)
        self.start = self.end = problem.window + -problem.window % board.grain
        self.needed = int(problem.size[problem.listed].sum())
        self.dilution = max(_LEAST_DILUTION, int(_DILUTION_SHARE * self.needed))
        self.reserve = board.slack // 2
        """The slack that is kept for the holes."""
        self.gaps: list[tuple[int, int]] = []

    def lay(self) -> None:
        board = self.board
        board.clear_homes(self.start, self.start + self.needed)
        for start, end in board.spans:
            cursor = max(start, self.start)
            while self.pending and cursor < end and (choice := self._next(cursor, end)):
                atom, address = choice
                board.place(atom, address)
                cursor = address + self.shapes.size[atom]
                if cursor > self.start + self.needed:
                    board.clear_homes(self.end, cursor)
                self.end = cursor
            if not self.pending:
                return
            if cursor < end:
                self._leave_gap(cursor, end)
                self.end = end
        for atom in self.pending:
            board.pool.add(atom)

    def _leave_gap(self, start: int, end: int) -> None:
        self.board.clear_homes(start, end)
        self.gaps.append((start, end))
        self.dilution -= min(end - start, PAGE_SIZE)  # Whole pages of a gap are never touched.

    def _next(self, cursor: int, end: int) -> tuple[int, int] | None:
        """Takes the atom to lay next, with its address. None leaves the rest of the span to unlisted atoms."""
        shapes, pending = self.shapes, self.pending
        if end - cursor - shapes.size[pending[0]] >= SMALLEST_USEFUL_HOLE and not shapes.gap_before(pending[0], cursor):
            return pending.popleft(), cursor
        if shapes.size[pending[0]] > end - cursor and end - cursor <= min(self.dilution, _LONGEST_GAP):
            return None
        # Atoms that are too large for this span wait for another. The rest keep their order.
        for index, head in self._no_longer_than(end - cursor):  # noqa: B007
            gap, room = shapes.gap_before(head, cursor), end - cursor - shapes.size[head]
            if self._leaves_usable(room - gap):
                break
        else:
            return None
        address = self._fill_before(head, cursor, min(room, self.dilution)) if 0 < gap <= self.dilution else None
        if not gap or address:
            return self._take(index), address or cursor
        if (later := self._stand_in(cursor, end, head)) is not None:
            return self._take(later), cursor
        if not (address := self._fill_before(head, cursor, room)):
            address = cursor + gap
            self.board.waste(cursor, address)
        return self._take(index), address

    def _no_longer_than(self, length: int) -> Iterator[tuple[int, int]]:
        """Among the next few atoms, each with its place in the queue."""
        size = self.shapes.size
        return (each for each in enumerate(islice(self.pending, _LOOKAHEAD)) if size[each[1]] <= length)

    def _take(self, index: int) -> int:
        atom = self.pending[index]
        del self.pending[index]
        return atom

    def _stand_in(self, cursor: int, end: int, waiting: int) -> int | None:
        """A later atom that can start here. The best leads to an address that suits the one that is waiting."""
        shapes, first = self.shapes, None
        for index, atom in self._no_longer_than(end - cursor):
            reached = cursor + shapes.size[atom]
            if not shapes.gap_before(atom, cursor) and self._leaves_usable(end - reached):
                if not shapes.gap_before(waiting, reached):
                    return index
                first = index if first is None else first
        return first

    def _leaves_usable(self, rest: int) -> bool:
        if rest == 0 or rest >= SMALLEST_USEFUL_HOLE or (rest > 0 and len(self.board.spans) == 1):
            return True
        return rest > 0 and (len(self.pending) == 1 or rest <= (self.board.slack - self.reserve) // 2)

    def _fill_before(self, atom: int, cursor: int, room: int) -> int | None:
        """Brings the cursor to the atom's alignment, and returns it."""
        board, gap = self.board, self.shapes.gap_before(atom, cursor)
        if gap <= (board.slack - self.reserve) // 2 and gap < SMALLEST_USEFUL_HOLE:
            board.waste(cursor, cursor + gap)
            self.dilution -= gap
            return cursor + gap
        if gap >= 2 * SMALLEST_USEFUL_HOLE:
            self._leave_gap(cursor, cursor + gap)
            return cursor + gap
        for length in range(gap, min(room, gap + _LONGEST_FILLER) + 1, self.shapes.modulus[atom]):
            if (filler := board.pool.fitting(length, cursor)) is not None:
                board.pool.discard(filler)
            elif (filler := board.donors.fitting(length, cursor)) is not None:
                board.leave_home(filler)
            else:
                continue
            board.place(filler, cursor)
            self.dilution -= length
            return cursor + length
        return None
