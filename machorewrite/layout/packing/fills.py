"""The search for atoms that fill a range exactly.

Linked code has exactly as many well-aligned addresses as it has functions that may need one. So the search spends
strictly aligned atoms whenever it can, and even steers towards their addresses, or they would be left over at the end.
"""

from __future__ import annotations

from ...support import cython
from ...support.cython import Cells, Int
from .shapes import NONE, Shapes, cells
from .stock import Stock

_MOST_DEAD_ENDS = cython.declare(Int, 100)
_LONGEST_SUMMED = cython.declare(Int, 4096)
_STRICT_CHOICES = cython.declare(Int, 3)
_BRIDGE_LENGTHS = cython.declare(Int, 12)


@cython.final
@cython.cclass
class _Choices:
    """What could go next at one address, best first. They come in runs: kinds of one shelf, from the largest down."""

    stock: Stock
    shapes: Shapes
    cursor: Int
    waste: Int
    kind: Int
    gap: Int
    """The present choice."""
    atom: Int
    """The one that was taken for it."""
    _runs: Cells
    """For each: its gap, its rank, its lowest kind, and the highest that is left."""
    _run: Int
    _end: Int
    """Positions in `_runs`."""

    def __init__(self, stock: Stock) -> None:
        self.stock, self.shapes = stock, stock.shapes
        self._runs = cells(4 * (_STRICT_CHOICES + 2) * len(stock.shelves))

    @cython.cfunc
    def advance(self) -> cython.bint:
        """The stock must be as it was when the choices were listed."""
        while self._run < self._end:
            self.kind = self.stock.stocked(self._runs[self._run + 2], self._runs[self._run + 3])
            if self.kind != NONE:
                self.gap, self._runs[self._run + 3] = self._runs[self._run], self.kind - 1
                return True
            self._run += 4
        return False

    @cython.cfunc
    def list_at(self, cursor: Int, rest: Int, waste: Int) -> None:
        shapes: Shapes = self.shapes
        self.cursor, self.waste, self._run, self._end = cursor, waste, 0, 0
        row: Int
        for row in range(self.stock.shelf_count):
            shelf: Int = self.stock.shelves[row]
            gap: Int = shapes.shelf_residue[shelf] - cursor & shapes.shelf_modulus[shelf] - 1
            is_strict: cython.bint = shapes.shelf_modulus[shelf] >= shapes.strict
            if gap > rest or (gap > max(waste, 0) and not is_strict):
                continue
            kind: Int = self.stock.largest(shelf, rest - gap)
            if kind == NONE:
                continue
            if not gap and shapes.kind_size[kind] == rest:
                self._offer(kind, kind, 0, -2 * rest - 1)
            if is_strict and gap:
                self._offer_bridges(cursor, gap, rest, shelf)
            elif is_strict:
                self._offer_largest(shelf, kind, rest)
            if gap <= waste:
                # Large atoms go first, because small ones are useful for longer.
                size: Int = shapes.kind_size[self.stock.largest(shelf, rest) if gap else kind]
                self._offer(kind, shapes.first_kind[shelf], gap, -size)

    @cython.cfunc
    def _offer_largest(self, shelf: Int, kind: Int, rest: Int) -> None:
        offered: Int = 0
        while kind != NONE and offered < _STRICT_CHOICES:
            self._offer(kind, kind, 0, -2 * rest - 1)
            kind, offered = self.stock.stocked(self.shapes.first_kind[shelf], kind - 1), offered + 1

    @cython.cfunc
    def _offer_bridges(self, cursor: Int, gap: Int, rest: Int, shelf: Int) -> None:
        """A few atoms that lead from the cursor to an address that suits the shelf."""
        modulus: Int = self.shapes.shelf_modulus[shelf]
        longest: Int = min(rest, gap + (_BRIDGE_LENGTHS - 1) * modulus)
        offered: Int = 0
        while gap <= longest and offered < _STRICT_CHOICES:
            kind: Int = self.stock.fitting_kind(gap, cursor)
            if kind != NONE:
                if self.stock.largest(shelf, rest - gap) == NONE:
                    return
                self._offer(kind, kind, 0, -2 * rest - 1)
                offered += 1
            gap += modulus

    @cython.cfunc
    def _offer(self, highest: Int, lowest: Int, gap: Int, rank: Int) -> None:
        """Runs are sorted by gap, then by rank, and else keep their order."""
        at: Int = self._end
        while at and (self._runs[at - 4] > gap or (self._runs[at - 4] == gap and self._runs[at - 3] > rank)):
            self._runs[at], self._runs[at + 1] = self._runs[at - 4], self._runs[at - 3]
            self._runs[at + 2], self._runs[at + 3] = self._runs[at - 2], self._runs[at - 1]
            at -= 4
        self._runs[at], self._runs[at + 1], self._runs[at + 2], self._runs[at + 3] = gap, rank, lowest, highest
        self._end += 4


@cython.final
@cython.cclass
class Fills:
    """A fill is a list of atoms and their addresses, ascending. Its atoms are taken out of the stock."""

    stock: Stock
    shapes: Shapes
    _trail: list[_Choices]
    """One for each atom of a fill. They are used again."""

    def __init__(self, stock: Stock) -> None:
        self.stock, self.shapes, self._trail = stock, stock.shapes, [_Choices(stock)]

    @cython.cfunc
    def exact(self, start: Int, end: Int, waste: Int) -> list[tuple[int, int]] | None:
        """Covers a range, but for at most `waste` bytes."""
        is_uniform: cython.bint = self.stock.shelf_count == 1
        if is_uniform or end - start < 4 * self.shapes.strict:
            kind: Int = self.stock.fitting_kind(end - start, start)
            if kind != NONE:
                return [(self._take(kind), start)]
        if is_uniform and (pair := self._two(start, end)):
            return pair
        if end - start <= _LONGEST_SUMMED and not self._has_sum(end - start - waste, end - start):
            return None
        return self._search(start, end, waste)

    @cython.cfunc
    def most(self, start: Int, end: Int, waste: Int) -> list[tuple[int, int]]:
        """Goes on from `start` for as long as an atom fits."""
        fill: list[tuple[int, int]] = []
        choices: _Choices = self._trail[0]
        while True:
            choices.list_at(start, end - start, waste)
            if not choices.advance():
                return fill
            fill.append((self._take(choices.kind), start + choices.gap))
            start += choices.gap + self.shapes.kind_size[choices.kind]

    @cython.cfunc
    def _take(self, kind: Int) -> Int:
        atom: Int = self.stock.top[kind]
        self.stock.discard(atom)
        return atom

    @cython.cfunc
    def _search(self, start: Int, end: Int, waste: Int) -> list[tuple[int, int]] | None:
        """Depth first."""
        depth: Int = 0
        dead_ends: set[int] = set()
        choices: _Choices = self._trail[0]
        choices.list_at(start, end - start, waste)
        while len(dead_ends) < _MOST_DEAD_ENDS:
            if choices.advance():
                reached: Int = choices.cursor + choices.gap + self.shapes.kind_size[choices.kind]
                if dead_ends and reached in dead_ends:
                    continue
                choices.atom, waste, depth = self._take(choices.kind), choices.waste - choices.gap, depth + 1
                if reached == end:
                    return self._taken(depth)
                if depth == len(self._trail):
                    self._trail.append(_Choices(self.stock))
                choices = self._trail[depth]
                choices.list_at(reached, end - reached, waste)
            elif end - choices.cursor <= choices.waste:
                return self._taken(depth)
            elif depth:
                dead_ends.add(choices.cursor)
                depth -= 1
                choices = self._trail[depth]
                self.stock.add(choices.atom)
            else:
                break
        for choices in self._trail[:depth]:
            self.stock.add(choices.atom)
        return None

    @cython.cfunc
    def _taken(self, depth: Int) -> list[tuple[int, int]]:
        fill: list[tuple[int, int]] = []
        choices: _Choices
        for choices in self._trail[:depth]:
            fill.append((choices.atom, choices.cursor + choices.gap))
        return fill

    @cython.cfunc
    def _has_sum(self, least: Int, most: Int) -> cython.bint:
        """Whether some atoms have a total size in this range. Far quicker than a search that fails."""
        if least <= 0:
            return True
        grain: Int = self.shapes.grain
        sums: int = 1  # Bit n stands for a total of n grains.
        in_range: int = (sums << most // grain + 1) - 1
        row: Int
        for row in range(self.stock.shelf_count):
            shelf: Int = self.stock.shelves[row]
            kind: Int = self.stock.largest(shelf, most)
            while kind != NONE:
                grains: int = self.shapes.kind_size[kind] // grain
                left: Int = self.stock.count[kind]
                while left and (more := (sums | sums << grains) & in_range) != sums:
                    sums, left = more, left - 1
                if sums >> (least + grain - 1) // grain:
                    return True
                kind = self.stock.stocked(self.shapes.first_kind[shelf], kind - 1)
        return False

    @cython.cfunc
    def _two(self, start: Int, end: Int) -> list[tuple[int, int]]:
        """The common case, where all atoms have one alignment."""
        shelf: Int = self.stock.shelves[0]
        low_bits: Int = self.shapes.shelf_modulus[shelf] - 1
        if start & low_bits != self.shapes.shelf_residue[shelf]:
            return []
        kind: Int = self.stock.largest(shelf, end - start - 1)
        while kind != NONE and 2 * self.shapes.kind_size[kind] >= end - start:
            size: Int = self.shapes.kind_size[kind]
            other: Int = self.stock.exactly(shelf, end - start - size)
            if other != NONE and not size & low_bits and (other != kind or self.stock.count[kind] > 1):
                return [(self._take(kind), start), (self._take(other), start + size)]
            kind = self.stock.stocked(self.shapes.first_kind[shelf], kind - 1)
        return []
