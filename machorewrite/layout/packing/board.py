"""The state of a packing: who is where, who waits for a place, and which ranges are holes."""

from __future__ import annotations

from heapq import heappop, heappush

import numpy as np

from ...support import cython
from ...support.columns import Mask
from ...support.cython import Cells, Flags, Int
from .fills import Fills
from .problem import Grid, Problem
from .shapes import NONE, Shapes, first_from
from .stock import Stock

_LARGEST_DONOR, _MOST_DONORS = 1024, 20_000


@cython.final
@cython.cclass
class Board:
    grid: Grid
    problem: Problem
    shapes: Shapes
    grain: Int
    placed: Cells
    at_home: Flags
    """Where it started, and free to leave."""
    pool: Stock
    """The atoms that have no place."""
    fills: Fills
    """From the pool."""
    hole_end: dict[int, int]
    spans: list[tuple[int, int]]
    """The ranges between whatever stays."""
    spare: Int
    """Free bytes, less the bytes that need a place."""
    imbalance: Int
    """Steps from even grains to odd ones, less steps back, that no atom takes: each must be a wasted grain."""
    _parity: Int
    _home: Cells
    _lead: Cells
    _hole_start: dict[int, int]
    _queue: list[int]
    """Each hole as one number, which sorts as its length and then its start do."""
    _floor: Int
    _extent: int
    _guest_from: dict[int, int]
    """The atoms that have moved and may be evicted again, by their start."""
    _guest_until: dict[int, int]
    _donors: Fills | None

    def __init__(self, grid: Grid) -> None:
        self.grid, self.grain, self._parity = grid, grid.grain, grid.grain * grid.has_parity
        self.problem = problem = grid.problem
        self.shapes = Shapes(grid)
        self._home, self._lead, self.placed = problem.start.data, grid.lead.data, problem.start.copy().data
        mobile = ~problem.fixed & ~problem.departed
        at_home = mobile.copy()
        at_home[problem.listed] = False
        self.at_home, self.pool, self._donors = bytearray(at_home), Stock(self.shapes), None
        self.fills = Fills(self.pool)
        self.hole_end, self._hole_start, self._queue = {}, {}, []
        self._floor, self._extent = problem.floor, grid.ceiling - problem.floor + 1
        self._guest_from, self._guest_until = {}, {}

        start, end = grid.free_spans(np.where(problem.fixed, grid.home_end - problem.start, problem.thunk_size))
        self.spans = list(zip(start.tolist(), end.tolist()))
        self.spare = int((end - start).sum() - problem.size[mobile].sum())
        flips = np.where(problem.residue & self.grain, -1, 1) * (problem.size & self.grain)
        self.imbalance = int(((end & self.grain) - (start & self.grain)).sum() - flips[mobile].sum()) * grid.has_parity

    @cython.cfunc
    def slack(self) -> Int:
        """The bytes that may still be wasted. Below 0, the packing cannot succeed."""
        return self.spare - abs(self.imbalance)

    @cython.cfunc
    def waste(self, start: Int, end: Int) -> None:
        self.spare -= end - start
        self.imbalance -= self.parity_step(start, end)

    @cython.cfunc
    def parity_step(self, start: Int, end: Int) -> Int:
        return (end & self._parity) - (start & self._parity)

    # Atoms

    @cython.cfunc
    def donors(self) -> Fills:
        """Small atoms anywhere that could give up their place, which has a neighbour to widen into."""
        if self._donors is None:
            self._donors, free = Fills(Stock(self.shapes)), np.asarray(self.at_home).view(bool)
            beside_free, beside_hole = _beside(free), _beside(~free & ~self.problem.fixed)
            atoms = np.flatnonzero(free & (beside_free | beside_hole) & (self.problem.size <= _LARGEST_DONOR))
            atoms = atoms[np.argsort(beside_hole[atoms], kind="stable")]
            # The last added is the first offered. One that leaves from beside a hole makes no new hole.
            for atom in atoms[max(len(atoms) - _MOST_DONORS, 0) :].tolist():
                self._donors.stock.add(atom)
        return self._donors

    @cython.cfunc
    def leave_home(self, atom: Int) -> None:
        self.at_home[atom] = False
        if self._donors is not None:
            self._donors.stock.discard(atom)

    @cython.cfunc
    def clear_homes(self, start: Int, end: Int) -> None:
        atom: Int
        for atom in range(max(self._first_from(start + 1) - 1, 0), self._first_from(end)):
            if self.at_home[atom] and end > start:
                self.leave_home(atom)
                self.pool.add(atom)

    @cython.cfunc
    def _first_from(self, address: Int) -> Int:
        return first_from(self._home, address, 0, len(self._home))

    @cython.cfunc
    def place(self, atom: Int, address: Int) -> None:
        self.placed[atom] = address + self._lead[atom]

    @cython.cfunc
    def host(self, fill: list[tuple[int, int]], start: Int) -> Int:
        """Places atoms that may be evicted again, at no cost since they have moved already. Returns where they end."""
        atom: Int
        address: Int
        for atom, address in fill:
            self.waste(start, address)
            self.place(atom, address)
            start = address + self.shapes.size[atom]
            self._guest_from[address] = self._guest_until[start] = atom
        return start

    @cython.cfunc
    def atom_from(self, address: Int) -> Int:
        """The atom that starts here if it may be evicted, or NONE."""
        atom: Int = self._first_from(address)
        if atom < len(self._home) and self.at_home[atom] and self._home[atom] == address:
            return atom
        return self._guest_from.get(address, NONE)

    @cython.cfunc
    def atom_until(self, address: Int) -> Int:
        atom: Int = self._first_from(address) - 1
        if atom >= 0 and self.at_home[atom] and self._home[atom] + self.shapes.size[atom] == address:
            return atom
        return self._guest_until.get(address, NONE)

    @cython.cfunc
    def evictions_for(self, atom: Int, start: Int, end: Int) -> list[int]:
        """The lighter atoms around a hole whose eviction makes it large enough, the heavier neighbour first."""
        limit: Int = self.shapes.weight(atom)
        before: Int = self.atom_until(start)
        after: Int = self.atom_from(end)
        evicted: list[int] = []
        while start + self.shapes.gap_before(atom, start) + self.shapes.size[atom] > end:
            if self._weight(after, limit) > self._weight(before, limit):
                evicted.append(after)
                end += self.shapes.size[after]
                end = self.hole_end.get(end, end)
                after = self.atom_from(end)
            elif self._weight(before, limit):
                evicted.append(before)
                start -= self.shapes.size[before]
                start = self._hole_start.get(start, start)
                before = self.atom_until(start)
            else:
                return []
        return evicted

    @cython.cfunc
    def _weight(self, atom: Int, limit: Int) -> Int:
        """0 unless there is an atom, and it is lighter than the limit."""
        weight: Int = 0 if atom == NONE else self.shapes.weight(atom)
        return weight if weight < limit else 0

    @cython.cfunc
    def evict(self, atom: Int) -> Int:
        """Returns the start of the hole that its place becomes part of."""
        self.pool.add(atom)
        return self.vacate(atom)

    @cython.cfunc
    def vacate(self, atom: Int) -> Int:
        start: Int = self.placed[atom] & -self.grain
        end: Int = start + self.shapes.size[atom]
        if self.at_home[atom]:
            self.leave_home(atom)
        else:
            self._guest_from[start] = self._guest_until[end] = NONE
        return self.open(start, end)

    # Holes

    @cython.cfunc
    def open(self, start: Int, end: Int) -> Int:
        """Records a hole, merged with those beside it, and returns its start."""
        if start == end:
            return start
        if (before := self._hole_start.get(start)) is not None:
            self.take(start := before)
        if end in self.hole_end:
            end = self.take(end)
        self.hole_end[start], self._hole_start[end] = end, start
        heappush(self._queue, self.key(start, end))
        return start

    @cython.cfunc
    def take(self, start: Int) -> Int:
        """Forgets a hole, and returns its end."""
        end = self.hole_end.pop(start)
        del self._hole_start[end]
        return end

    @cython.cfunc
    def key(self, start: Int, end: Int) -> int:
        return (end - start) * self._extent + (start - self._floor)

    @cython.cfunc
    def hole_of(self, key: int) -> Int:
        """The start of the hole with this key, or NONE if it is gone."""
        start: Int = key % self._extent + self._floor
        length: Int = key // self._extent
        end: Int = self.hole_end.get(start, NONE)
        return start if end == start + length else NONE

    @cython.cfunc
    def smallest_hole(self) -> Int:
        """Its start, or NONE."""
        while self._queue:
            start: Int = self.hole_of(heappop(self._queue))
            if start != NONE:
                return start
        return NONE


def _beside(mask: Mask) -> Mask:
    padded = np.pad(mask, 1)
    return padded[2:] | padded[: len(mask)]
