"""Packs the listed units together, inside a range of code that has next to no free bytes.

The listed units are laid in order across a window. The units that lived there are evicted into the holes that the
listed ones left. Every hole must be filled exactly; where no combination does that, the hole is widened by evicting a
neighbour. All other units stay where they are.
"""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np

from ..columns import Ints, Mask, ints
from ..image.model import PAGE_SIZE
from .stock import Shapes, Stock

# Order is kept strictly until unlisted fillers have diluted the window by this much. Then pages matter more.
_DILUTION_SHARE, _LEAST_DILUTION = 0.04, PAGE_SIZE // 4
_LONGEST_FILLER = 512
_LOOKAHEAD = 256
# A hole smaller than this, between two units that cannot move, may have no filler.
_SMALLEST_USEFUL_HOLE = 48
_BULKY_SIZE, _BULKY_MODULUS = 1024, 64
_MOST_WIDENINGS = 48


@dataclass(frozen=True)
class Problem:
    """One row per unit. The units tile a range of addresses."""

    start: Ints
    size: Ints
    padding: Ints
    modulus: Ints
    residue: Ints
    fixed: Mask
    left_behind: Ints
    """How many bytes stay at a listed unit's old address."""
    listed: list[int]
    floor: int
    """The lowest usable address. It is below the first unit when the range may grow."""
    window: int


@dataclass(frozen=True)
class Packing:
    start: Ints
    shortfall: int
    """How many bytes found no place. The packing is usable only if this is 0."""


def pack(problem: Problem) -> Packing:
    packer = _Packer(problem)
    packer.lay_window()
    packer.open_holes()
    packer.place_bulky()
    packer.close_holes()
    return Packing(ints(packer.placed), packer.pool.bytes and max(-packer.spare, 1))


class _Packer:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.shapes = Shapes(*(c.tolist() for c in (problem.size, problem.padding, problem.modulus, problem.residue)))
        self.home: list[int] = problem.start.tolist()
        self.placed = self.home.copy()
        self.ceiling = self.home[-1] + self.shapes.size[-1]
        self.evictable = ~problem.fixed
        """Still at home, and free to leave."""
        self.evictable[problem.listed] = False
        self.pool = Stock(self.shapes)
        self._donors: Stock | None = None
        self.hole_end: dict[int, int] = {}
        self.hole_start: dict[int, int] = {}
        self.queue: list[tuple[int, int]] = []
        self.spare = self.home[0] - problem.floor - int(problem.left_behind.sum())
        """Free bytes less the bytes that need a place. Below 0, the packing will fail unless padding is given up."""
        self.dilution = max(_LEAST_DILUTION, int(_DILUTION_SHARE * problem.size[problem.listed].sum()))
        self.window_end = problem.window
        self.gaps: list[tuple[int, int]] = []

    # The window

    def lay_window(self) -> None:
        problem, shapes = self.problem, self.shapes
        pending = deque(problem.listed)
        self._evict_range(problem.window, problem.window + int(problem.size[problem.listed].sum()))
        for start, end in self._free_spans():
            cursor = start
            while pending and cursor < end and (choice := self._next_listed(pending, cursor, end)):
                unit, address = choice
                self.placed[unit] = address
                cursor = address + shapes.size[unit]
                self._evict_range(self.window_end, cursor)
                self.window_end = cursor
            if not pending:
                return
            self._evict_range(cursor, end)
            self.dilution -= end - cursor
            self.gaps.append((cursor, end))
            self.window_end = end
        for unit in pending:
            self.pool.add(unit)

    def _free_spans(self) -> list[tuple[int, int]]:
        problem = self.problem
        kept = np.where(problem.fixed, problem.size, problem.left_behind)
        rows = np.flatnonzero((kept > 0) & (problem.start >= problem.window))
        starts, ends = (
            np.append(problem.window, problem.start[rows] + kept[rows]),
            np.append(problem.start[rows], self.ceiling),
        )
        return list(zip(starts[ends > starts].tolist(), ends[ends > starts].tolist()))

    def _next_listed(self, pending: deque[int], cursor: int, end: int) -> tuple[int, int] | None:
        """Takes the unit to lay next, with its address. None leaves the rest of the span to unlisted units."""
        shapes, head = self.shapes, pending[0]
        gap, room = shapes.gap_before(head, cursor), end - cursor - shapes.size[head]
        if self._leaves_usable(room - gap, len(pending)):
            if not gap:
                return pending.popleft(), cursor
            if gap <= self.dilution and (address := self._fill_before(head, cursor, min(room, self.dilution))):
                return pending.popleft(), address
        elif end - cursor <= self.dilution and room < 0:
            return None
        for index, unit in zip(range(_LOOKAHEAD), pending):
            if not shapes.gap_before(unit, cursor) and self._leaves_usable(
                end - cursor - shapes.size[unit], len(pending)
            ):
                del pending[index]
                return unit, cursor
        if not self._leaves_usable(room - gap, len(pending)):
            return None
        address = self._fill_before(head, cursor, room) if gap else cursor
        if not address:
            address = cursor + gap
            self.spare -= gap
        return pending.popleft(), address

    def _leaves_usable(self, rest: int, remaining: int) -> bool:
        return rest == 0 or rest >= _SMALLEST_USEFUL_HOLE or (rest > 0 and (remaining == 1 or rest <= self.spare))

    def _fill_before(self, unit: int, cursor: int, room: int) -> int | None:
        """Brings the cursor to the unit's alignment, and returns it."""
        gap = self.shapes.gap_before(unit, cursor)
        if gap <= self.spare // 2 and gap < _SMALLEST_USEFUL_HOLE:
            self.spare -= gap
            self.dilution -= gap
            return cursor + gap
        for length in range(gap, min(room, gap + _LONGEST_FILLER) + 1, self.shapes.modulus[unit]):
            if gap >= 2 * _SMALLEST_USEFUL_HOLE:
                self._evict_range(cursor, cursor + length)
                self.gaps.append((cursor, cursor + length))
            elif (filler := self.pool.fitting(length, cursor)) is not None:
                self.pool.discard(filler)
                self.placed[filler] = cursor
            elif (filler := self.donors.fitting(length, cursor)) is not None:
                self._leave_home(filler)
                self.placed[filler] = cursor
            else:
                continue
            self.dilution -= length
            return cursor + length
        return None

    # Evictions

    @property
    def donors(self) -> Stock:
        """Small units anywhere that could give up their place, which has a neighbour to widen into."""
        if self._donors is None:
            self._donors = Stock(self.shapes)
            free = self.evictable
            widens = np.append(free[1:], False) | np.append(False, free[:-1])
            for unit in np.flatnonzero(free & widens & (self.problem.size <= _BULKY_SIZE)).tolist():
                self._donors.add(unit)
        return self._donors

    def _leave_home(self, unit: int) -> None:
        self.evictable[unit] = False
        if self._donors is not None:
            self._donors.discard(unit)

    def _evict_range(self, start: int, end: int) -> None:
        for unit in range(max(bisect_right(self.home, start) - 1, 0), bisect_left(self.home, end)):
            if self.evictable[unit] and end > start:
                self._leave_home(unit)
                self.pool.add(unit)

    def _neighbours(self, start: int, end: int) -> list[int]:
        before, after = bisect_left(self.home, start) - 1, bisect_left(self.home, end)
        found = [before] if before >= 0 and self.evictable[before] else []
        return (
            [*found, after] if after < len(self.home) and self.home[after] == end and self.evictable[after] else found
        )

    def _widen(self, unit: int) -> tuple[int, int]:
        self._leave_home(unit)
        self.pool.add(unit)
        return self._open(self.home[unit], self.home[unit] + self.shapes.size[unit])

    # Holes

    def _open(self, start: int, end: int) -> tuple[int, int]:
        """Records a hole, merged with those beside it."""
        if start == end:
            return start, end
        if start in self.hole_start:
            start = self._take(self.hole_start[start])[0]
        if end in self.hole_end:
            end = self._take(end)[1]
        self.hole_end[start], self.hole_start[end] = end, start
        heappush(self.queue, (end - start, start))
        return start, end

    def _take(self, start: int) -> tuple[int, int]:
        end = self.hole_end.pop(start)
        del self.hole_start[end]
        return start, end

    def open_holes(self) -> None:
        problem = self.problem
        left = np.flatnonzero(~self.evictable & ~problem.fixed)
        starts = np.append(problem.floor, (problem.start + problem.left_behind)[left])
        ends = np.append(self.home[0], (problem.start + problem.size)[left])
        for low, high in ((problem.floor, problem.window), (self.window_end, self.ceiling)):
            start, end = np.clip(starts, low, high), np.clip(ends, low, high)
            self.gaps += zip(start[end > start].tolist(), end[end > start].tolist())
        for gap in self.gaps:
            self._open(*gap)

    def place_bulky(self) -> None:
        """Large and strictly aligned units choose their holes, while there is still a choice."""
        shapes = self.shapes

        def is_bulky(unit: int) -> bool:
            return shapes.size[unit] >= _BULKY_SIZE or shapes.modulus[unit] >= _BULKY_MODULUS

        def weight(unit: int) -> int:
            return shapes.size[unit] + shapes.modulus[unit]

        waiting = sorted(filter(is_bulky, self.pool.units()), key=weight)
        holes = sorted((end - start, start) for start, end in self.hole_end.items())
        while waiting:
            unit = waiting.pop()
            start, evicted = self._best_hole(unit, holes), []
            if start is None and (site := self._cheapest_site(unit)) is not None:
                first, after = bisect_right(self.home, site) - 1, bisect_left(self.home, site + shapes.size[unit])
                evicted = [other for other in range(max(first, 0), after) if self.evictable[other]]
                for other in evicted:
                    start = self._widen(other)[0]
                    if is_bulky(other):
                        insort(waiting, other, key=weight)
            elif start is not None:
                site = start + shapes.gap_before(unit, start)
            if start is None or site is None:
                continue
            start, end = self._take(start)
            self.pool.discard(unit)
            self.placed[unit] = site
            for low, high in (self._open(start, site), self._open(site + shapes.size[unit], end)):
                insort(holes, (high - low, low))

    def _best_hole(self, unit: int, holes: list[tuple[int, int]]) -> int | None:
        size = self.shapes.size[unit]
        first = bisect_left(holes, (size, 0))
        for length, start in holes[first : first + _LOOKAHEAD] + holes[-8:]:
            gap = self.shapes.gap_before(unit, start)
            end = start + length
            if self.hole_end.get(start) == end and gap + size <= length:
                pieces = ((start, start + gap), (start + gap + size, end))
                if all(
                    low == high or high - low >= _SMALLEST_USEFUL_HOLE or self._neighbours(low, high)
                    for low, high in pieces
                ):
                    return start
        return None

    def _cheapest_site(self, unit: int) -> int | None:
        """An address from which the unit would cover only holes and lighter units, and as few of those as possible."""
        shapes, best = self.shapes, None
        size, limit = shapes.size[unit], shapes.size[unit] + shapes.modulus[unit]
        largest = sorted(self.hole_end.items(), key=lambda hole: hole[0] - hole[1])[:_LOOKAHEAD]
        for start, end in largest:
            for site in (start, end - size - shapes.modulus[unit] + 1):
                site += shapes.gap_before(unit, site)
                cursor, cost = self._piece_start(site), 0
                while cursor is not None and cursor < site + size:
                    if cursor in self.hole_end:
                        cursor = self.hole_end[cursor]
                    elif (beside := self._neighbours(self.problem.floor, cursor)) and shapes.size[
                        beside[0]
                    ] + shapes.modulus[beside[0]] < limit:
                        cost += shapes.size[beside[0]]
                        cursor += shapes.size[beside[0]]
                    else:
                        cursor = None
                if cursor is not None and cost and (best is None or cost < best[0]):
                    best = cost, site
            if best and start != largest[0][0] and best[0] <= size:
                break
        return best[1] if best else None

    def _piece_start(self, address: int) -> int | None:
        """Where the hole or resident unit that holds an address starts."""
        if address in self.hole_end:
            return address
        unit = bisect_right(self.home, address) - 1
        if unit >= 0 and self.evictable[unit]:
            return self.home[unit]
        return next((start for start, end in self.hole_end.items() if start <= address < end), None)

    def close_holes(self) -> None:
        """Smallest first: they have the fewest choices."""
        donations = 4 * len(self.problem.listed) + 64
        while self.queue and self.pool:
            length, start = heappop(self.queue)
            if self.hole_end.get(start) != start + length:
                continue
            end = start + length
            for _ in range(_MOST_WIDENINGS):
                share = self.spare if len(self.hole_end) == 1 else max(self.spare, 0) // len(self.hole_end)
                fill = self.pool.take_fill(start, end, max(share, 0))
                neighbours = self._neighbours(start, end) if fill is None else []
                if not neighbours:
                    break
                start, end = self._widen(min(neighbours, key=self.shapes.size.__getitem__))
            self._take(start)
            if fill is None and donations > 0:
                fill = self._fill_with_donors(start, end)
                donations -= 1
            if fill is None:
                fill = self._fill_loosely(start, end)
            for unit in fill:
                self.placed[unit] = start
                start += self.shapes.size[unit]
            self.spare -= end - start

    def _fill_with_donors(self, start: int, end: int) -> list[int] | None:
        """Hands the problem to holes elsewhere, which have room to widen."""
        fill = self.pool.take_fill(start, end, _LONGEST_FILLER) if end - start > _BULKY_SIZE else None
        rest = self.donors.take_fill(start + sum(self.shapes.size[unit] for unit in fill or []), end)
        if rest is None:
            for unit in fill or []:
                self.pool.add(unit)
            return None
        for unit in rest:
            self._leave_home(unit)
            self._open(self.home[unit], self.home[unit] + self.shapes.size[unit])
        return (fill or []) + rest

    def _fill_loosely(self, start: int, end: int) -> list[int]:
        tolerance = _SMALLEST_USEFUL_HOLE // 3
        while tolerance < end - start:
            if (fill := self.pool.take_fill(start, end, tolerance)) is not None:
                return fill
            tolerance *= 4
        return []
