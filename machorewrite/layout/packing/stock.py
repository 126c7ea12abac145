"""Atoms that are available to fill a hole, by alignment and size."""

from __future__ import annotations

from ...support import cython
from ...support.cython import Cells, Flags, Int
from .shapes import NONE, Shapes, cells

_BLOCK_BITS = cython.declare(Int, 4)


@cython.final
@cython.cclass
class Stock:
    """The atoms of each kind are a stack: the last that was added is the first to be offered."""

    shapes: Shapes
    total: Int
    """Their bytes."""
    shelves: Cells
    shelf_count: Int
    """So many of `shelves` have ever had an atom. They ascend."""
    top: Cells
    count: Cells
    """By kind."""
    _has_kind: Flags
    _block_count: Cells
    """The atoms in each block of kinds, so that a search can skip empty ones."""
    _kind: Cells
    """By atom, or NONE if it is not here."""
    _below: Cells
    _above: Cells

    def __init__(self, shapes: Shapes) -> None:
        atoms, kinds = len(shapes.size), len(shapes.kind_size)
        self.shapes, self.total, self.shelves, self.shelf_count = shapes, 0, cells(len(shapes.shelf_modulus)), 0
        self.top, self.count, self._has_kind = cells(kinds, NONE), cells(kinds), bytearray(kinds)
        self._block_count = cells((kinds >> _BLOCK_BITS) + 1)
        self._kind, self._below, self._above = cells(atoms, NONE), cells(atoms), cells(atoms)

    @cython.ccall
    def atoms(self) -> list[int]:
        """By kind, and then in the order that they were added."""
        atoms: list[int] = []
        kind: Int = self.stocked(0, len(self.top) - 1)
        while kind != NONE:
            atom: Int = self.top[kind]
            while atom != NONE:
                atoms.append(atom)
                atom = self._below[atom]
            kind = self.stocked(0, kind - 1)
        atoms.reverse()
        return atoms

    @cython.cfunc
    def add(self, atom: Int) -> None:
        shelf: Int = self.shapes.shelf[atom]
        kind: Int = self.shapes.kind_up_to(shelf, self.shapes.size[atom])
        below: Int = self.top[kind]
        if below == NONE:
            self._has_kind[kind] = True
            self._open(shelf)
        else:
            self._above[below] = atom
        self._kind[atom], self._below[atom], self._above[atom], self.top[kind] = kind, below, NONE, atom
        self.count[kind] += 1
        self._block_count[kind >> _BLOCK_BITS] += 1
        self.total += self.shapes.size[atom]

    @cython.cfunc
    def _open(self, shelf: Int) -> None:
        row: Int = self.shelf_count
        while row and self.shelves[row - 1] > shelf:
            row -= 1
        if not row or self.shelves[row - 1] != shelf:
            later: Int
            for later in range(self.shelf_count, row, -1):
                self.shelves[later] = self.shelves[later - 1]
            self.shelves[row] = shelf
            self.shelf_count += 1

    @cython.cfunc
    def discard(self, atom: Int) -> None:
        kind: Int = self._kind[atom]
        if kind == NONE:
            return
        below: Int = self._below[atom]
        above: Int = self._above[atom]
        if above == NONE:
            self.top[kind] = below
        else:
            self._below[above] = below
        if below != NONE:
            self._above[below] = above
        self._kind[atom] = NONE
        self.count[kind] -= 1
        self._block_count[kind >> _BLOCK_BITS] -= 1
        self._has_kind[kind] = self.count[kind] > 0
        self.total -= self.shapes.size[atom]

    @cython.cfunc
    def stocked(self, lowest: Int, kind: Int) -> Int:
        """The last kind from `lowest` to `kind` that has an atom, or NONE."""
        if not cython.compiled:
            kind = self._has_kind.rfind(1, lowest, kind + 1)
        while kind >= lowest and not self._has_kind[kind]:
            kind = kind - 1 if self._block_count[kind >> _BLOCK_BITS] else (kind & -1 << _BLOCK_BITS) - 1
        return kind if kind >= lowest else NONE

    @cython.cfunc
    def largest(self, shelf: Int, size: Int) -> Int:
        """The shelf's largest kind that is no larger and has an atom, or NONE."""
        return self.stocked(self.shapes.first_kind[shelf], self.shapes.kind_up_to(shelf, size))

    @cython.cfunc
    def exactly(self, shelf: Int, size: Int) -> Int:
        """The shelf's kind of this size if it has an atom, or NONE."""
        kind: Int = self.shapes.kind_up_to(shelf, size)
        if kind >= self.shapes.first_kind[shelf] and self.count[kind] and self.shapes.kind_size[kind] == size:
            return kind
        return NONE

    @cython.cfunc
    def fitting_kind(self, size: Int, address: Int) -> Int:
        """Of the kinds with this size that may start here, the one that is hardest to place elsewhere, or NONE."""
        row: Int
        for row in range(self.shelf_count):
            shelf: Int = self.shelves[row]
            if address & self.shapes.shelf_modulus[shelf] - 1 == self.shapes.shelf_residue[shelf]:
                kind: Int = self.exactly(shelf, size)
                if kind != NONE:
                    return kind
        return NONE

    @cython.cfunc
    def fitting(self, size: Int, address: Int) -> Int:
        """An atom of that kind, or NONE."""
        kind: Int = self.fitting_kind(size, address)
        return NONE if kind == NONE else self.top[kind]
