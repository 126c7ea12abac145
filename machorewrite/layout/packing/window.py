"""Lays the listed atoms across the window, and opens the holes that this leaves."""

from __future__ import annotations

import numpy as np

from ...image.model import PAGE_SIZE
from ...support import cython
from ...support.columns import ints
from ...support.cython import Cells, Int
from .board import Board
from .shapes import NONE, Shapes

# Order is kept strictly until unlisted fillers have diluted the window by this much. Then pages matter more.
_DILUTION_SHARE, _LEAST_DILUTION = 0.06, PAGE_SIZE // 4
_LONGEST_FILLER, _LONGEST_GAP = 512, PAGE_SIZE // 4
_LOOKAHEAD = cython.declare(Int, 256)
SMALLEST_USEFUL_HOLE = cython.declare(Int, 48)
"""A smaller one, between two atoms that cannot move, may have no filler."""


@cython.final
@cython.cclass
class _Window:
    board: Board
    shapes: Shapes
    start: Int
    end: Int
    gaps: list[tuple[int, int]]
    _queue: Cells
    _head: Int
    """The atoms of the queue from here on are still to be laid."""
    _needed: Int
    _dilution: Int
    _reserve: Int
    """The slack that is kept for the holes."""

    def __init__(self, board: Board) -> None:
        self.board, self.shapes, problem = board, board.shapes, board.problem
        self._queue, self._head = ints(problem.listed).data, 0
        self.start = self.end = problem.window + -problem.window % board.grain
        self._needed = int(problem.size[problem.listed].sum())
        self._dilution = max(_LEAST_DILUTION, int(_DILUTION_SHARE * self._needed))
        self._reserve, self.gaps = board.slack() // 2, []

    @cython.cfunc
    def lay(self) -> None:
        self.board.clear_homes(self.start, self.start + self._needed)
        start: Int
        end: Int
        for start, end in self.board.spans:
            cursor: Int = max(start, self.start)
            while self._head < len(self._queue) and cursor < end and self._lay_next(cursor, end):
                cursor = self.end
            if self._head == len(self._queue):
                return
            if cursor < end:
                self._leave_gap(cursor, end)
                self.end = end
        row: Int
        for row in range(self._head, len(self._queue)):
            self.board.pool.add(self._queue[row])

    @cython.cfunc
    def _leave_gap(self, start: Int, end: Int) -> None:
        self.board.clear_homes(start, end)
        self.gaps.append((start, end))
        self._dilution -= min(end - start, PAGE_SIZE)  # Whole pages of a gap are never touched.

    @cython.cfunc
    def _lay_next(self, cursor: Int, end: Int) -> cython.bint:
        """False leaves the rest of the span to unlisted atoms."""
        shapes: Shapes = self.shapes
        row: Int = self._head
        atom: Int = self._queue[row]
        if end - cursor - shapes.size[atom] >= SMALLEST_USEFUL_HOLE and not shapes.gap_before(atom, cursor):
            return self._lay(row, cursor)
        if shapes.size[atom] > end - cursor and end - cursor <= min(self._dilution, _LONGEST_GAP):
            return False
        # Atoms that are too large for this span wait for another. The rest keep their order.
        for row in range(self._head, min(self._head + _LOOKAHEAD, len(self._queue))):
            atom = self._queue[row]
            room: Int = end - cursor - shapes.size[atom]
            if room >= 0 and self._leaves_usable(room - shapes.gap_before(atom, cursor)):
                break
        else:
            return False
        gap: Int = shapes.gap_before(atom, cursor)
        if not gap:
            return self._lay(row, cursor)
        address: Int = self._fill_before(atom, cursor, min(room, self._dilution)) if gap <= self._dilution else NONE
        if address == NONE:
            later: Int = self._stand_in(cursor, end, atom)
            if later != NONE:
                return self._lay(later, cursor)
            address = self._fill_before(atom, cursor, room)
        if address == NONE:
            address = cursor + gap
            self.board.waste(cursor, address)
        return self._lay(row, address)

    @cython.cfunc
    def _lay(self, row: Int, address: Int) -> cython.bint:
        atom: Int = self._queue[row]
        while row > self._head:
            self._queue[row] = self._queue[row - 1]
            row -= 1
        self._head += 1
        self.board.place(atom, address)
        reached: Int = address + self.shapes.size[atom]
        if reached > self.start + self._needed:
            self.board.clear_homes(self.end, reached)
        self.end = reached
        return True

    @cython.cfunc
    def _stand_in(self, cursor: Int, end: Int, waiting: Int) -> Int:
        """The row of a later atom that can start here. The best leads to an address that suits the waiting one."""
        first: Int = NONE
        row: Int
        for row in range(self._head, min(self._head + _LOOKAHEAD, len(self._queue))):
            reached: Int = cursor + self.shapes.size[self._queue[row]]
            if not self.shapes.gap_before(self._queue[row], cursor) and self._leaves_usable(end - reached):
                if not self.shapes.gap_before(waiting, reached):
                    return row
                first = row if first == NONE else first
        return first

    @cython.cfunc
    def _leaves_usable(self, rest: Int) -> cython.bint:
        if rest == 0 or rest >= SMALLEST_USEFUL_HOLE or (rest > 0 and len(self.board.spans) == 1):
            return True
        return rest > 0 and (self._head + 1 == len(self._queue) or rest <= (self.board.slack() - self._reserve) // 2)

    @cython.cfunc
    def _fill_before(self, atom: Int, cursor: Int, room: Int) -> Int:
        """Brings the cursor to the atom's alignment, and returns it, or NONE."""
        board: Board = self.board
        gap: Int = self.shapes.gap_before(atom, cursor)
        if gap <= (board.slack() - self._reserve) // 2 and gap < SMALLEST_USEFUL_HOLE:
            board.waste(cursor, cursor + gap)
            self._dilution -= gap
            return cursor + gap
        if gap >= 2 * SMALLEST_USEFUL_HOLE:
            self._leave_gap(cursor, cursor + gap)
            return cursor + gap
        length: Int
        for length in range(gap, min(room, gap + _LONGEST_FILLER) + 1, self.shapes.modulus[atom]):
            filler: Int = board.pool.fitting(length, cursor)
            if filler != NONE:
                board.pool.discard(filler)
            else:
                filler = board.donors().stock.fitting(length, cursor)
                if filler == NONE:
                    continue
                board.leave_home(filler)
            board.place(filler, cursor)
            self._dilution -= length
            return cursor + length
        return NONE


@cython.cfunc
def lay_window(board: Board) -> None:
    window: _Window = _Window(board)
    window.lay()
    problem, at_home = board.problem, np.asarray(board.at_home).view(bool)
    staying = np.where(problem.fixed | at_home, board.grid.home_end - problem.start, problem.thunk_size)
    starts, ends = board.grid.free_spans(staying)
    for low, high in ((problem.floor, window.start), (window.end, board.grid.ceiling)):
        start, end = np.clip(starts, low, high), np.clip(ends, low, high)
        window.gaps += zip(start[end > start].tolist(), end[end > start].tolist())
    for low, high in window.gaps:
        board.open(low, high)
