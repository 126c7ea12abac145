"""The state of a packing: who is where, who waits for a place, and which ranges are holes."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from heapq import heappop, heappush

import numpy as np

from ...support import cython
from ...support.columns import Mask
from .problem import Grid
from .stock import Fill, Shapes, Stock

_LARGEST_DONOR, _MOST_DONORS = 1024, 20_000


@cython.final
@cython.cclass
class Board:
    grid = cython.declare(object, visibility="readonly")
    problem = cython.declare(object, visibility="readonly")
    shapes = cython.declare(object, visibility="readonly")
    grain = cython.declare(cython.longlong, visibility="readonly")
    placed = cython.declare(object, visibility="readonly")
    at_home = cython.declare(bytearray, visibility="readonly")
    """Where it started, and free to leave."""
    pool = cython.declare(object, visibility="readonly")
    """The atoms that have no place."""
    hole_end = cython.declare(dict, visibility="readonly")
    spans = cython.declare(list, visibility="readonly")
    """The ranges between whatever stays."""
    spare = cython.declare(cython.longlong, visibility="readonly")
    """Free bytes, less the bytes that need a place."""
    imbalance = cython.declare(cython.longlong, visibility="readonly")
    """Steps from even grains to odd ones, less steps back, that no atom takes: each must be a wasted grain."""
    _home: Sequence[int]
    _size: Sequence[int]
    _modulus: Sequence[int]
    _lead: Sequence[int]
    _hole_start: dict[int, int]
    _queue: list[tuple[int, int]]
    _from: dict[int, int | None]
    """The atoms that may be evicted, by their start. One at home is entered when it is first looked for."""
    _until: dict[int, int | None]
    _donors: Stock | None

    def __init__(self, grid: Grid) -> None:
        self.grid, self.grain = grid, grid.grain
        self.problem = problem = grid.problem
        self._size, self._modulus, self._lead = problem.size.data, problem.modulus.data, grid.lead.data
        self.shapes = Shapes(self._size, self._modulus, problem.residue.data, 4 * grid.grain)
        self._home, self.placed = problem.start.data, problem.start.copy().data
        mobile = ~problem.fixed & ~problem.departed
        at_home = mobile.copy()
        at_home[problem.listed] = False
        self.at_home, self.pool, self._donors = bytearray(at_home), Stock(self.shapes), None
        self.hole_end, self._hole_start, self._queue = {}, {}, []
        self._from, self._until = {}, {}

        start, end = grid.free_spans(np.where(problem.fixed, grid.home_end - problem.start, problem.thunk_size))
        self.spans = list(zip(start.tolist(), end.tolist()))
        self.spare = int((end - start).sum() - problem.size[mobile].sum())
        flips = np.where(problem.residue & self.grain, -1, 1) * (problem.size & self.grain)
        self.imbalance = int(((end & self.grain) - (start & self.grain)).sum() - flips[mobile].sum()) * grid.has_parity

    @property
    def slack(self) -> int:
        """The bytes that may still be wasted. Below 0, the packing cannot succeed."""
        return self.spare - abs(self.imbalance)

    @cython.ccall
    def waste(self, start: int, end: int) -> None:
        if end != start:
            self.spare -= end - start
            self.imbalance -= self.parity_step(start, end)

    def parity_step(self, start: int, end: int) -> int:
        return ((end & self.grain) - (start & self.grain)) * self.grid.has_parity

    # Atoms

    @property
    def donors(self) -> Stock:
        """Small atoms anywhere that could give up their place, which has a neighbour to widen into."""
        if self._donors is None:
            self._donors, free = Stock(self.shapes), np.frombuffer(self.at_home, bool)
            beside_free, beside_hole = _beside(free), _beside(~free & ~self.problem.fixed)
            atoms = np.flatnonzero(free & (beside_free | beside_hole) & (self.problem.size <= _LARGEST_DONOR))
            atoms = atoms[np.argsort(beside_hole[atoms], kind="stable")]
            # The last added is the first offered. One that leaves from beside a hole makes no new hole.
            for atom in atoms[max(len(atoms) - _MOST_DONORS, 0) :].tolist():
                self._donors.add(atom)
        return self._donors

    @cython.ccall
    def leave_home(self, atom: int) -> None:
        self.at_home[atom] = False
        self._from[self._home[atom]] = self._until[self._home[atom] + self._size[atom]] = None
        if self._donors is not None:
            self._donors.discard(atom)

    def clear_homes(self, start: int, end: int) -> None:
        for atom in range(max(bisect_right(self._home, start) - 1, 0), bisect_left(self._home, end)):
            if self.at_home[atom] and end > start:
                self.leave_home(atom)
                self.pool.add(atom)

    @cython.ccall
    def place(self, atom: int, address: int) -> None:
        self.placed[atom] = address + self._lead[atom]

    def host(self, fill: Fill, start: int) -> int:
        """Places atoms that may be evicted again, at no cost since they have moved already. Returns where they end."""
        for atom, address in fill:
            self.waste(start, address)
            self.place(atom, address)
            start = address + self._size[atom]
            self._from[address] = self._until[start] = atom
        return start

    @cython.ccall
    def atom_from(self, address: int) -> int | None:
        """The atom that starts here, if it may be evicted."""
        if address not in self._from:
            atom = bisect_left(self._home, address)
            is_there = atom < len(self._home) and self.at_home[atom] and self._home[atom] == address
            self._from[address] = atom if is_there else None
        return self._from[address]

    @cython.ccall
    def atom_until(self, address: int) -> int | None:
        if address not in self._until:
            atom = bisect_left(self._home, address) - 1
            is_there = atom >= 0 and self.at_home[atom] and self._home[atom] + self._size[atom] == address
            self._until[address] = atom if is_there else None
        return self._until[address]

    def neighbours(self, start: int, end: int) -> list[int]:
        return [atom for atom in (self.atom_until(start), self.atom_from(end)) if atom is not None]

    def evictions_for(self, atom: int, start: cython.longlong, end: cython.longlong) -> list[int]:
        """The lighter atoms around a hole whose eviction makes it large enough, the heavier neighbour first."""
        size: cython.longlong = self._size[atom]
        modulus: cython.longlong = self._modulus[atom]
        residue: cython.longlong = self.shapes.gap_before(atom, 0)
        before, after, evicted = self.atom_until(start), self.atom_from(end), []
        weight_before, weight_after = self._weight(before, size + modulus), self._weight(after, size + modulus)
        while start + (residue - start) % modulus + size > end:
            if after is not None and weight_after > weight_before:
                evicted.append(after)
                end += self._size[after]
                end = self.hole_end.get(end, end)
                weight_after = self._weight(after := self.atom_from(end), size + modulus)
            elif before is not None and weight_before:
                evicted.append(before)
                start -= self._size[before]
                start = self._hole_start.get(start, start)
                weight_before = self._weight(before := self.atom_until(start), size + modulus)
            else:
                return []
        return evicted

    @cython.cfunc
    def _weight(self, atom: int | None, limit: cython.longlong) -> cython.longlong:
        """0 unless there is an atom, and it is lighter than the limit."""
        weight: cython.longlong = 0 if atom is None else self._size[atom] + self._modulus[atom]
        return weight if weight < limit else 0

    def evict(self, atom: int) -> tuple[int, int]:
        """Returns the hole that its place becomes part of."""
        self.pool.add(atom)
        return self.vacate(atom)

    def vacate(self, atom: int) -> tuple[int, int]:
        start = self.placed[atom] // self.grain * self.grain
        end = start + self._size[atom]
        if self.at_home[atom]:
            self.leave_home(atom)
        else:
            self._from[start] = self._until[end] = None
        return self.open(start, end)

    # Holes

    def open(self, start: int, end: int) -> tuple[int, int]:
        """Records a hole, merged with those beside it."""
        if start == end:
            return start, end
        if start in self._hole_start:
            start = self.take(self._hole_start[start])[0]
        if end in self.hole_end:
            end = self.take(end)[1]
        self.hole_end[start], self._hole_start[end] = end, start
        heappush(self._queue, (end - start, start))
        return start, end

    def take(self, start: int) -> tuple[int, int]:
        end = self.hole_end.pop(start)
        del self._hole_start[end]
        return start, end

    def smallest_hole(self) -> tuple[int, int] | None:
        while self._queue:
            length, start = heappop(self._queue)
            if self.hole_end.get(start) == start + length:
                return start, start + length
        return None


def _beside(mask: Mask) -> Mask:
    padded = np.pad(mask, 1)
    return padded[2:] | padded[: len(mask)]
