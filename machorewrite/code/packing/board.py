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
        """The units that have no place."""
        self.hole_end: dict[int, int] = {}
        self.hole_start: dict[int, int] = {}
        self._queue: list[tuple[int, int]] = []
        self._guest_from: dict[int, int] = {}
        self._guest_until: dict[int, int] = {}

        start, end = grid.free_spans(np.where(problem.fixed, grid.home_end - problem.start, problem.left_behind))
        self.spans = list(zip(start.tolist(), end.tolist()))
        """The ranges between whatever stays."""
        mobile = ~problem.fixed & ~problem.departed
        self.spare = int((end - start).sum() - problem.size[mobile].sum())
        """Free bytes, less the bytes that need a place."""
        flips = np.where(problem.residue & self.grain, -1, 1) * (problem.size & self.grain)
        self.imbalance = int(((end & self.grain) - (start & self.grain)).sum() - flips[mobile].sum()) * grid.has_parity
        """Steps from even grains to odd ones, less steps back, that no unit takes: each must be a wasted grain."""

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

    # Units

    @cached_property
    def donors(self) -> Stock:
        """Small units anywhere that could give up their place, which has a neighbour to widen into."""
        stock, free = Stock(self.shapes), np.asarray(self.at_home)
        vacant = ~free & ~self.problem.fixed
        beside_free, beside_hole = (np.append(mask[1:], False) | np.append(False, mask[:-1]) for mask in (free, vacant))
        units = np.flatnonzero(free & (beside_free | beside_hole) & (self.problem.size <= _LARGEST_DONOR))
        # The last added is the first offered. One that leaves from beside a hole makes no new hole.
        for unit in units[np.argsort(beside_hole[units], kind="stable")][-_MOST_DONORS:].tolist():
            stock.add(unit)
        return stock

    def leave_home(self, unit: int) -> None:
        self.at_home[unit] = False
        if "donors" in self.__dict__:
            self.donors.discard(unit)

    def clear_homes(self, start: int, end: int) -> None:
        for unit in range(max(bisect_right(self.home, start) - 1, 0), bisect_left(self.home, end)):
            if self.at_home[unit] and end > start:
                self.leave_home(unit)
                self.pool.add(unit)

    def place(self, unit: int, address: int) -> None:
        self.placed[unit] = address + self._lead[unit]

    def host(self, fill: Fill, start: int) -> int:
        """Places units that may be evicted again, at no cost since they have moved already. Returns where they end."""
        for unit, address in fill:
            self.waste(start, address)
            self.place(unit, address)
            start = address + self.shapes.size[unit]
            self._guest_from[address] = self._guest_until[start] = unit
        return start

    def unit_from(self, address: int) -> int | None:
        """The unit that starts here, if it may be evicted."""
        unit = bisect_left(self.home, address)
        if unit < len(self.home) and self.home[unit] == address and self.at_home[unit]:
            return unit
        return self._guest_from.get(address)

    def unit_until(self, address: int) -> int | None:
        unit = bisect_left(self.home, address) - 1
        if unit >= 0 and self.at_home[unit] and self.home[unit] + self.shapes.size[unit] == address:
            return unit
        return self._guest_until.get(address)

    def neighbours(self, start: int, end: int) -> list[int]:
        return [unit for unit in (self.unit_until(start), self.unit_from(end)) if unit is not None]

    def evict(self, unit: int) -> tuple[int, int]:
        """Returns the hole that its place becomes part of."""
        self.pool.add(unit)
        return self.vacate(unit)

    def vacate(self, unit: int) -> tuple[int, int]:
        start = self.placed[unit] // self.grain * self.grain
        end = start + self.shapes.size[unit]
        if self.at_home[unit]:
            self.leave_home(unit)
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
