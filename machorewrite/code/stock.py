"""Units that are available to fill a hole, by size, and the search for an exact fill."""

from bisect import bisect_left, insort
from dataclasses import dataclass

_SEARCH_STEPS = 400
_LONGEST_PADDING = 15


@dataclass(frozen=True)
class Shapes:
    """The columns of `Units` as lists, for code that visits one unit at a time."""

    size: list[int]
    padding: list[int]
    modulus: list[int]
    residue: list[int]

    def gap_before(self, unit: int, address: int) -> int:
        return (self.residue[unit] - address) % self.modulus[unit]


class Stock:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._sizes: list[int] = []
        self._shelves: dict[int, dict[tuple[int, int], dict[int, None]]] = {}
        self.bytes = 0

    def __bool__(self) -> bool:
        return bool(self._sizes)

    def units(self) -> list[int]:
        return [unit for shelf in self._shelves.values() for group in shelf.values() for unit in group]

    def add(self, unit: int) -> None:
        shapes = self._shapes
        size = shapes.size[unit]
        if size not in self._shelves:
            self._shelves[size] = {}
            insort(self._sizes, size)
        self._shelves[size].setdefault((shapes.modulus[unit], shapes.residue[unit]), {})[unit] = None
        self.bytes += size

    def discard(self, unit: int) -> None:
        shapes = self._shapes
        size, key = shapes.size[unit], (shapes.modulus[unit], shapes.residue[unit])
        shelf = self._shelves.get(size)
        if not shelf or unit not in shelf.get(key, ()):
            return
        self.bytes -= size
        del shelf[key][unit]
        if not shelf[key]:
            del shelf[key]
        if not shelf:
            del self._shelves[size], self._sizes[bisect_left(self._sizes, size)]

    def fitting(self, size: int, address: int) -> int | None:
        """Of the units with this size that may start here, the one that is hardest to place elsewhere."""
        shelf = self._shelves.get(size)
        if not shelf:
            return None
        suitable = [key for key in shelf if address % key[0] == key[1]]
        return next(reversed(shelf[max(suitable)])) if suitable else None

    def take_fill(self, start: int, end: int, tolerance: int = 0) -> list[int] | None:
        """Removes and returns units that lie end to end from `start` to within `tolerance` of `end`.

        The last may overhang by its padding. Large units are tried first, because small ones are useful for longer.
        """
        chosen: list[int] = []
        dead_ends: set[int] = set()
        cursor, below, steps = start, end - start, _SEARCH_STEPS
        while steps > 0:
            rest = end - cursor
            if below >= rest and (unit := self._closing(rest, cursor)) is not None:
                self.discard(unit)
                return [*chosen, unit]
            if rest <= tolerance and (chosen or not self or rest < self._sizes[0]):
                return chosen
            unit = None
            for index in range(bisect_left(self._sizes, min(below, rest)) - 1, -1, -1):
                size = self._sizes[index]
                if cursor + size not in dead_ends and (unit := self.fitting(size, cursor)) is not None:
                    break
            if unit is not None:
                self.discard(unit)
                chosen.append(unit)
                cursor += size
                below = end - cursor
                continue
            if not chosen:
                break
            dead_ends.add(cursor)
            steps -= 1
            self.add(unit := chosen.pop())
            below = self._shapes.size[unit]
            cursor -= below
        for unit in chosen:
            self.add(unit)
        return None

    def _closing(self, size: int, address: int) -> int | None:
        if (unit := self.fitting(size, address)) is not None:
            return unit
        index = bisect_left(self._sizes, size + 1)
        for larger in self._sizes[index : index + _LONGEST_PADDING]:
            if larger - size > _LONGEST_PADDING:
                break
            for (modulus, residue), group in self._shelves[larger].items():
                if address % modulus == residue:
                    for unit, _ in zip(reversed(group), range(8)):
                        if self._shapes.padding[unit] >= larger - size:
                            return unit
        return None
