"""Atoms that are available to fill a hole, by alignment and size, and the search for an exact fill.

Linked code has exactly as many well-aligned addresses as it has functions that may need one. So the search spends
strictly aligned atoms whenever it can, and even steers towards their addresses, or they would be left over at the end.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

Fill: TypeAlias = list[tuple[int, int]]
"""Atoms and their addresses, ascending."""

_MOST_DEAD_ENDS, _LONGEST_SUMMED = 100, 4096
_STRICT_CHOICES, _BRIDGE_LENGTHS = 3, 12


@dataclass(frozen=True)
class Shapes:
    """Columns that give plain integers, for code that visits one atom at a time."""

    size: Sequence[int]
    modulus: Sequence[int]
    residue: Sequence[int]
    strict: int
    """The modulus from which an atom is hard to place."""

    def gap_before(self, atom: int, address: int) -> int:
        return (self.residue[atom] - address) % self.modulus[atom]

    def weight(self, atom: int) -> int:
        """The size of a hole that is sure to take the atom."""
        return self.size[atom] + self.modulus[atom]


@dataclass
class _Shelf:
    """The atoms with one alignment."""

    modulus: int
    residue: int
    sizes: list[int] = field(default_factory=list)
    atoms: dict[int, dict[int, None]] = field(default_factory=dict)

    def one(self, size: int) -> int:
        return next(reversed(self.atoms[size]))

    def up_to(self, size: int) -> Iterator[int]:
        """One atom of each size, largest first."""
        return (self.one(self.sizes[index]) for index in range(bisect_left(self.sizes, size + 1) - 1, -1, -1))


class Stock:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._shelves: dict[tuple[int, int], _Shelf] = {}
        """The strictest alignment comes first."""
        self.bytes = 0

    def __bool__(self) -> bool:
        return self.bytes > 0

    def atoms(self) -> list[int]:
        return [atom for shelf in self._shelves.values() for group in shelf.atoms.values() for atom in group]

    def add(self, atom: int) -> None:
        shapes = self._shapes
        size, key = shapes.size[atom], (shapes.modulus[atom], shapes.residue[atom])
        if key not in self._shelves:
            self._shelves = dict(sorted([*self._shelves.items(), (key, _Shelf(*key))], reverse=True))
        shelf = self._shelves[key]
        if size not in shelf.atoms:
            shelf.atoms[size] = {}
            insort(shelf.sizes, size)
        shelf.atoms[size][atom] = None
        self.bytes += size

    def discard(self, atom: int) -> None:
        shapes = self._shapes
        size, shelf = shapes.size[atom], self._shelves.get((shapes.modulus[atom], shapes.residue[atom]))
        if not shelf or atom not in (group := shelf.atoms.get(size, {})):
            return
        self.bytes -= size
        del group[atom]
        if not group:
            del shelf.atoms[size], shelf.sizes[bisect_left(shelf.sizes, size)]

    def fitting(self, size: int, address: int) -> int | None:
        """Of the atoms with this size that may start here, the one that is hardest to place elsewhere."""
        for shelf in self._shelves.values():
            if size in shelf.atoms and address % shelf.modulus == shelf.residue:
                return shelf.one(size)
        return None

    def take_fill(self, start: int, end: int, waste: int = 0) -> Fill | None:
        """Removes and returns atoms that cover a range, but for at most `waste` bytes."""
        size = self._shapes.size
        is_quick = end - start < 4 * self._shapes.strict or len(self._shelves) == 1
        if is_quick and (atom := self.fitting(end - start, start)) is not None:
            self.discard(atom)
            return [(atom, start)]
        if len(self._shelves) == 1 and (pair := self._take_two(start, end)):
            return pair
        if end - start <= _LONGEST_SUMMED and not self._has_sum(end - start - waste, end - start):
            return None
        fill: Fill = []
        trail, dead_ends = [(start, waste, self._choices(start, end, waste))], set[int]()
        while trail and len(dead_ends) < _MOST_DEAD_ENDS:
            cursor, waste, choices = trail[-1]
            for atom, address in choices:
                if (reached := address + size[atom]) not in dead_ends:
                    self.discard(atom)
                    fill.append((atom, address))
                    if reached == end:
                        return fill
                    waste -= address - cursor
                    trail.append((reached, waste, self._choices(reached, end, waste)))
                    break
            else:
                if end - cursor <= waste:
                    return fill
                dead_ends.add(trail.pop()[0])
                if fill:
                    self.add(fill.pop()[0])
        for atom, _ in fill:
            self.add(atom)
        return None

    def _has_sum(self, least: int, most: int) -> bool:
        """Whether some atoms have a total size in this range. Far quicker than a search that fails."""
        sums, least = 1, max(least, 0)  # Bit n stands for a total of n.
        in_range = (2 << most) - 1
        for shelf in self._shelves.values():
            for size in shelf.sizes[: bisect_left(shelf.sizes, most + 1)]:
                for _ in range(min(len(shelf.atoms[size]), most // max(size, 1))):
                    sums = (sums | sums << size) & in_range
                if sums >> least:
                    return True
        return not least

    def _take_two(self, start: int, end: int) -> Fill:
        """The common case, where all atoms have one alignment."""
        [shelf], rest = self._shelves.values(), end - start
        sizes, atoms = shelf.sizes, shelf.atoms
        for index in range(bisect_left(sizes, rest) - 1, -1, -1) if start % shelf.modulus == shelf.residue else ():
            size, other = sizes[index], rest - sizes[index]
            if other > size:
                break
            if other in atoms and not size % shelf.modulus and (other < size or len(atoms[size]) > 1):
                fill = []
                for part, address in ((size, start), (other, start + size)):
                    self.discard(atom := shelf.one(part))
                    fill.append((atom, address))
                return fill
        return []

    def take_most(self, start: int, end: int, waste: int = 0) -> Fill:
        """Removes and returns atoms from `start` on, for as long as one fits."""
        fill: Fill = []
        while choice := next(self._choices(start, end, waste), None):
            self.discard(choice[0])
            fill.append(choice)
            start = choice[1] + self._shapes.size[choice[0]]
        return fill

    def _choices(self, cursor: int, end: int, waste: int) -> Iterator[tuple[int, int]]:
        """What could go next, and where, best first. The stock must be as it was each time that this resumes."""
        rest, usable = end - cursor, list[tuple[int, int, int, _Shelf]]()
        for shelf in self._shelves.values():
            gap = (shelf.residue - cursor) % shelf.modulus
            if not shelf.sizes or shelf.sizes[0] + gap > rest:
                continue
            if gap <= waste:
                usable.append((gap, -shelf.sizes[bisect_left(shelf.sizes, rest + 1) - 1], len(usable), shelf))
            if not gap and rest in shelf.atoms:
                yield shelf.one(rest), cursor
            if shelf.modulus >= self._shapes.strict:
                atoms = self._bridges(cursor, gap, rest, shelf) if gap else shelf.up_to(rest)
                yield from ((atom, cursor) for atom in islice(atoms, _STRICT_CHOICES))
        # Large atoms go first, because small ones are useful for longer.
        for gap, _, _, shelf in sorted(usable):
            yield from ((atom, cursor + gap) for atom in shelf.up_to(rest - gap))

    def _bridges(self, cursor: int, gap: int, rest: int, shelf: _Shelf) -> Iterator[int]:
        lengths = islice(range(gap, rest - shelf.sizes[0] + 1, shelf.modulus), _BRIDGE_LENGTHS)
        return (atom for length in lengths if (atom := self.fitting(length, cursor)) is not None)
