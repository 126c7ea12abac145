"""The sizes and alignments of the atoms, for code that visits one at a time."""

from __future__ import annotations

from bisect import bisect_left

import numpy as np

from ...support import cython
from ...support.columns import distinct
from ...support.cython import Cells, Int
from .problem import Grid

NONE = cython.declare(Int, -2)
"""Not -1, which makes compiled callers look for an exception."""
_TABLED_GRAINS = cython.declare(Int, 512)
_SIZE_BITS = cython.declare(Int, 40)


@cython.final
@cython.cclass
class Shapes:
    """Atoms of one alignment share a shelf, and the strictest shelf is the first.

    Those that also have one size are of one kind. Kinds are numbered by shelf, and then by size.
    """

    size: Cells
    modulus: Cells
    residue: Cells
    shelf: Cells
    shelf_modulus: Cells
    shelf_residue: Cells
    first_kind: Cells
    """Of each shelf, and then the number of kinds."""
    kind_size: Cells
    grain: Int
    grain_bits: Int
    strict: Int
    """The modulus from which an atom is hard to place."""
    _kinds_up_to: Cells
    """For each shelf and each small number of grains."""

    def __init__(self, grid: Grid) -> None:
        problem = grid.problem
        self.size, self.modulus, self.residue = problem.size.data, problem.modulus.data, problem.residue.data
        self.grain, self.grain_bits, self.strict = grid.grain, grid.grain.bit_length() - 1, 4 * grid.grain
        # The residue is below the modulus, a power of two, so their sum stands for both, and sorts as they do.
        alignment = -(problem.modulus + problem.residue)
        alignments = distinct(alignment)
        shelf = np.searchsorted(alignments, alignment)
        columns = np.empty((2, len(alignments)), np.int64)
        columns[:, shelf] = problem.modulus, problem.residue
        self.shelf, self.shelf_modulus, self.shelf_residue = shelf.data, columns[0].data, columns[1].data
        kinds = distinct((shelf << _SIZE_BITS | problem.size)[~problem.fixed])
        self.first_kind = np.searchsorted(kinds >> _SIZE_BITS, np.arange(len(alignments) + 1)).data
        self.kind_size = (kinds - (kinds >> _SIZE_BITS << _SIZE_BITS)).data
        tabled = np.add.outer(np.arange(len(alignments)) << _SIZE_BITS, np.arange(_TABLED_GRAINS) * grid.grain)
        self._kinds_up_to = (np.searchsorted(kinds, tabled.ravel(), "right") - 1).data

    @cython.cfunc
    def gap_before(self, atom: Int, address: Int) -> Int:
        return self.residue[atom] - address & self.modulus[atom] - 1

    @cython.ccall
    def weight(self, atom: Int) -> Int:
        """The size of a hole that is sure to take the atom."""
        return self.size[atom] + self.modulus[atom]

    @cython.cfunc
    def kind_up_to(self, shelf: Int, size: Int) -> Int:
        """The shelf's largest kind that is no larger, or else the kind before its first."""
        if 0 <= size >> self.grain_bits < _TABLED_GRAINS:
            return self._kinds_up_to[shelf * _TABLED_GRAINS + (size >> self.grain_bits)]
        return first_from(self.kind_size, size + 1, self.first_kind[shelf], self.first_kind[shelf + 1]) - 1


@cython.cfunc
@cython.inline
def first_from(column: Cells, value: Int, low: Int, high: Int) -> Int:
    """As `bisect_left`, which would make an object of each number that it looks at."""
    if not cython.compiled:
        return bisect_left(column, value, low, high)
    while low < high:
        middle: Int = low + high >> 1
        if column[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


def cells(count: int, value: int = 0) -> memoryview:
    return (np.full(count, value) if value else np.zeros(count, np.int64)).data
