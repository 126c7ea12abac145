"""Atoms that are available to fill a hole, by alignment and size, and the search for an exact fill.

Linked code has exactly as many well-aligned addresses as it has functions that may need one. So the search spends
strictly aligned atoms whenever it can, and even steers towards their addresses, or they would be left over at the end.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ...support import cython

Choice: TypeAlias = tuple[int, int]
Fill: TypeAlias = list[Choice]
"""Atoms and their addresses, ascending."""

_MOST_DEAD_ENDS, _LONGEST_SUMMED = 100, 4096
_STRICT_CHOICES, _BRIDGE_LENGTHS = 3, 12


@cython.final
@cython.cclass
class Shapes:
    """Columns of plain integers, for code that visits one atom at a time."""

    size = cython.declare(object, visibility="readonly")
    modulus = cython.declare(object, visibility="readonly")
    residue: Sequence[int]
    strict: cython.longlong
    """The modulus from which an atom is hard to place."""

    def __init__(self, size: Sequence[int], modulus: Sequence[int], residue: Sequence[int], strict: int) -> None:
        self.size, self.modulus, self.residue, self.strict = size, modulus, residue, strict

    def gap_before(self, atom: int, address: int) -> int:
        return (self.residue[atom] - address) % self.modulus[atom]

    def weight(self, atom: int) -> int:
        """The size of a hole that is sure to take the atom."""
        return self.size[atom] + self.modulus[atom]


@cython.final
@cython.cclass
class _Shelf:
    """The atoms with one alignment."""

    modulus: cython.longlong
    residue: cython.longlong
    sizes: list[int]
    atoms: dict[int, list[int]]

    def __init__(self, modulus: int, residue: int) -> None:
        self.modulus, self.residue, self.sizes, self.atoms = modulus, residue, [], {}

    @cython.cfunc
    def one(self, size: int) -> int:
        group: list[int] = self.atoms[size]
        return group[len(group) - 1]

    @cython.cfunc
    def count_up_to(self, size: cython.longlong) -> cython.Py_ssize_t:
        return bisect_left(self.sizes, size + 1)

    @cython.cfunc
    def largest(self, size: cython.longlong) -> list[int]:
        """A few sizes up to this one, largest first."""
        count = self.count_up_to(size)
        sizes = self.sizes[max(count - _STRICT_CHOICES, 0) : count]
        sizes.reverse()
        return sizes


@cython.final
@cython.cclass
class Stock:
    _shapes: Shapes
    _by_alignment: dict[int, _Shelf]
    _shelves: list[_Shelf]
    """The strictest alignment comes first."""
    _bytes: cython.longlong
    _has: bytearray

    def __init__(self, shapes: Shapes) -> None:
        self._shapes, self._by_alignment, self._shelves, self._bytes = shapes, {}, [], 0
        self._has = bytearray(len(shapes.size))

    def __bool__(self) -> bool:
        return self._bytes > 0

    def atoms(self) -> list[int]:
        shelf: _Shelf
        atoms: list[int] = []
        for shelf in self._shelves:
            for group in shelf.atoms.values():
                atoms.extend(group)
        return atoms

    @cython.ccall
    def add(self, atom: int) -> None:
        shelf, size = self._shelf_for(atom), self._shapes.size[atom]
        group: list[int] | None = shelf.atoms.get(size)
        if group is None:
            shelf.atoms[size] = [atom]
            insort(shelf.sizes, size)
        else:
            group.append(atom)
        self._has[atom] = True
        self._bytes += size

    @cython.ccall
    def discard(self, atom: int) -> None:
        if not self._has[atom]:
            return
        shelf, size = self._shelf_for(atom), self._shapes.size[atom]
        group: list[int] = shelf.atoms[size]
        if group[len(group) - 1] == atom:
            group.pop()
        else:
            group.remove(atom)
        if not group:
            del shelf.atoms[size], shelf.sizes[bisect_left(shelf.sizes, size)]
        self._has[atom] = False
        self._bytes -= size

    @cython.cfunc
    def _shelf_for(self, atom: int) -> _Shelf:
        # The residue is below the modulus, a power of two, so their sum stands for both, and sorts as they do.
        modulus, residue = self._shapes.modulus[atom], self._shapes.residue[atom]
        if (shelf := self._by_alignment.get(modulus + residue)) is None:
            shelf = self._by_alignment[modulus + residue] = _Shelf(modulus, residue)
            self._shelves = [self._by_alignment[each] for each in sorted(self._by_alignment, reverse=True)]
        return shelf

    @cython.ccall
    def fitting(self, size: int, address: cython.longlong) -> int | None:
        """Of the atoms with this size that may start here, the one that is hardest to place elsewhere."""
        shelf: _Shelf
        for shelf in self._shelves:
            if address & shelf.modulus - 1 == shelf.residue and size in shelf.atoms:
                return shelf.one(size)
        return None

    def take_fill(self, start: cython.longlong, end: cython.longlong, waste: cython.longlong = 0) -> Fill | None:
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
        trail = [(start, waste, self._choices(start, end, waste))]
        dead_ends: set[int] = set()
        while trail and len(dead_ends) < _MOST_DEAD_ENDS:
            cursor, waste, choices = trail[len(trail) - 1]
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

    @cython.cfunc
    def _has_sum(self, least: int, most: int) -> bool:
        """Whether some atoms have a total size in this range. Far quicker than a search that fails."""
        sums: int = 1  # Bit n stands for a total of n.
        least = max(least, 0)
        in_range = (2 << most) - 1
        shelf: _Shelf
        for shelf in self._shelves:
            for size in shelf.sizes:
                if size > most:
                    break
                for _ in range(len(shelf.atoms[size])):
                    if (more := (sums | sums << size) & in_range) == sums:
                        break
                    sums = more
                if sums >> least:
                    return True
        return not least

    @cython.cfunc
    def _take_two(self, start: cython.longlong, end: cython.longlong) -> Fill:
        """The common case, where all atoms have one alignment."""
        shelf: _Shelf = self._shelves[0]
        sizes, atoms = shelf.sizes, shelf.atoms
        if start % shelf.modulus != shelf.residue:
            return []
        index: cython.Py_ssize_t
        for index in range(bisect_left(sizes, end - start) - 1, -1, -1):
            size: cython.longlong = sizes[index]
            other: cython.longlong = end - start - size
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

    def _choices(self, cursor: cython.longlong, end: cython.longlong, waste: cython.longlong) -> Iterator[Choice]:
        """What could go next, and where, best first. The stock must be as it was each time that this resumes."""
        rest: cython.longlong = end - cursor
        usable: list[tuple[int, int, int, _Shelf]] = []
        shelf: _Shelf
        index: cython.Py_ssize_t
        for shelf in self._shelves:
            gap: cython.longlong = shelf.residue - cursor & shelf.modulus - 1
            if gap > rest or not shelf.sizes or shelf.sizes[0] > rest - gap:
                continue
            if gap <= waste:
                usable.append((gap, -shelf.sizes[shelf.count_up_to(rest) - 1], len(usable), shelf))
            if not gap and rest in shelf.atoms:
                yield shelf.one(rest), cursor
            if shelf.modulus >= self._shapes.strict:
                # Trying an atom changes which of its size is next, so only the sizes are chosen ahead.
                for size in self._bridges(cursor, gap, rest, shelf) if gap else shelf.largest(rest):
                    if (atom := self.fitting(size, cursor) if gap else shelf.one(size)) is not None:
                        yield atom, cursor
        # Large atoms go first, because small ones are useful for longer.
        usable.sort()
        for gap, _, _, shelf in usable:
            for index in range(shelf.count_up_to(rest - gap) - 1, -1, -1):
                yield shelf.one(shelf.sizes[index]), cursor + gap

    @cython.cfunc
    def _bridges(
        self, cursor: cython.longlong, gap: cython.longlong, rest: cython.longlong, shelf: _Shelf
    ) -> list[int]:
        """The sizes of a few atoms that lead from the cursor to an address that suits the shelf."""
        longest: cython.longlong = min(rest - shelf.sizes[0], gap + (_BRIDGE_LENGTHS - 1) * shelf.modulus)
        sizes: list[int] = []
        while gap <= longest and len(sizes) < _STRICT_CHOICES:
            if self.fitting(gap, cursor) is not None:
                sizes.append(gap)
            gap += shelf.modulus
        return sizes
