"""The state of a packing: who is where, who waits for a place, and which ranges are holes."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from heapq import heappop, heappush

import numpy as np

from .problem import Grid
from .stock import Fill, Shapes, Stock

_LARGEST_DONOR, _MOST_DONORS = 1024, 20_000


class Board:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.grain = grid, grid.grain
        self.problem = problem = grid.problem
        self.shapes = Shapes(problem.size.data, problem.modulus.data, problem.residue.data, 4 * grid.grain)
        self.home, self.placed = problem.start.data, problem.start.copy().data
        self._lead = grid.lead.data
        at_home = ~problem.fixed & ~problem.departed
        at_home[problem.listed] = False
        self.at_home = at_home.data
        """Where it started, and free to leave."""
        self.pool = Stock(self.shapes)
        """The atoms that have no place."""
        self.hole_end: dict[int, int] = {}
        self.hole_start: dict[int, int] = {}
        self._queue: list[tuple[int, int]] = []
        self._guest_from: dict[int, int] = {}
        self._guest_until: dict[int, int] = {}

        start, end = grid.free_spans(np.where(problem.fixed, grid.home_end - problem.start, problem.thunk_size))
        self.spans = list(zip(start.tolist(), end.tolist()))
        """The ranges between whatever stays."""
        mobile = ~problem.fixed & ~problem.departed
        self.spare = int((end - start).sum() - problem.size[mobile].sum())
        """Free bytes, less the bytes that need a place."""
        flips = np.where(problem.residue & self.grain, -1, 1) * (problem.size & self.grain)
        self.imbalance = int(((end & self.grain) - (start & self.grain)).sum() - flips[mobile].sum()) * grid.has_parity
        """Steps from even grains to odd ones, less steps back, that no atom takes: each must be a wasted grain."""

    @property
    def slack(self) -> int:
        """The bytes that may still be wasted. Below 0, the packing cannot succeed."""
        return self.spare - abs(self.imbalance)

    def waste(self, start: int, end: int) -> None:
        if end != start:
            self.spare -= end - start
            self.imbalance -= self.parity_step(start, end)

    def parity_step(self, start: int, end: int) -> int:
        return ((end & self.grain) - (start & self.grain)) * self.grid.has_parity

    # Atoms

    @cached_property
    def donors(self) -> Stock:
        """Small atoms anywhere that could give up their place, which has a neighbour to widen into."""
        stock, free = Stock(self.shapes), np.asarray(self.at_home)
        vacant = ~free & ~self.problem.fixed
        beside_free, beside_hole = (np.append(mask[1:], False) | np.append(False, mask[:-1]) for mask in (free, vacant))
        atoms = np.flatnonzero(free & (beside_free | beside_hole) & (self.problem.size <= _LARGEST_DONOR))
        # The last added is the first offered. One that leaves from beside a hole makes no new hole.
        for atom in atoms[np.argsort(beside_hole[atoms], kind="stable")][-_MOST_DONORS:].tolist():
            stock.add(atom)
        return stock

    def leave_home(self, atom: int) -> None:
        self.at_home[atom] = False
        if "donors" in self.__dict__:
            self.donors.discard(atom)

    def clear_homes(self, start: int, end: int) -> None:
        for atom in range(max(bisect_right(self.home, start) - 1, 0), bisect_left(self.home, end)):
            if self.at_home[atom] and end > start:
                self.leave_home(atom)
                self.pool.add(atom)

    def place(self, atom: int, address: int) -> None:
        self.placed[atom] = address + self._lead[atom]

    def host(self, fill: Fill, start: int) -> int:
        """Places atoms that may be evicted again, at no cost since they have moved already. Returns where they end."""
        for atom, address in fill:
            self.waste(start, address)
            self.place(atom, address)
            start = address + self.shapes.size[atom]
            self._guest_from[address] = self._guest_until[start] = atom
        return start

    def atom_from(self, address: int) -> int | None:
        """The atom that starts here, if it may be evicted."""
        atom = bisect_left(self.home, address)
        if atom < len(self.home) and self.home[atom] == address and self.at_home[atom]:
            return atom
        return self._guest_from.get(address)

    def atom_until(self, address: int) -> int | None:
        atom = bisect_left(self.home, address) - 1
        if atom >= 0 and self.at_home[atom] and self.home[atom] + self.shapes.size[atom] == address:
            return atom
        return self._guest_until.get(address)

    def neighbours(self, start: int, end: int) -> list[int]:
        return [atom for atom in (self.atom_until(start), self.atom_from(end)) if atom is not None]

    def evict(self, atom: int) -> tuple[int, int]:
        """Returns the hole that its place becomes part of."""
        self.pool.add(atom)
        return self.vacate(atom)

    def vacate(self, atom: int) -> tuple[int, int]:
        start = self.placed[atom] // self.grain * self.grain
        end = start + self.shapes.size[atom]
        if self.at_home[atom]:
            self.leave_home(atom)
        else:
            del self._guest_from[start], self._guest_until[end]
        return self.open(start, end)

    # Holes

    def open(self, start: int, end: int) -> tuple[int, int]:
        """Records a hole, merged with those beside it."""
        if start == end:
            return start, end
        if start in self.hole_start:
            start = self.take(self.hole_start[start])[0]
        if end in self.hole_end:
            end = self.take(end)[1]
        self.hole_end[start], self.hole_start[end] = end, start
        heappush(self._queue, (end - start, start))
        return start, end

    def take(self, start: int) -> tuple[int, int]:
        end = self.hole_end.pop(start)
        del self.hole_start[end]
        return start, end

    def smallest_hole(self) -> tuple[int, int] | None:
        while self._queue:
            length, start = heappop(self._queue)
            if self.hole_end.get(start) == start + length:
                return start, start + length
        return None
