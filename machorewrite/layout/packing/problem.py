"""What the packer is asked, and how the question is simplified."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ...support.columns import Ints, Mask
from ...support.records import record

_RAGGED_SHARE = 0.05


@record
class Problem:
    """One row per atom. The atoms tile a range of addresses, and each modulus is a power of two."""

    start: Ints
    size: Ints
    padding: Ints
    modulus: Ints
    residue: Ints
    fixed: Mask
    thunk_size: Ints
    """How many bytes stay at a listed atom's old address."""
    listed: list[int]
    departed: Mask
    """Has found a place outside the range."""
    floor: int
    """The lowest usable address. It is below the first atom when the range may grow."""
    window: int
    above: int = 0
    """The free bytes after the last atom."""

    @cached_property
    def grain(self) -> int:
        """The alignment that nearly all atoms that may move have. Pinned assembly often has none."""
        modulus = self.modulus if self.fixed.all() else self.modulus[~self.fixed]
        return int(np.sort(modulus)[int(_RAGGED_SHARE * (len(modulus) - 1))])

    def on_grid(self) -> "Grid":
        grain, start, end = self.grain, self.start, self.start + self.size
        is_ragged = ((start | end) & grain - 1 != 0) | (self.modulus < grain)
        fixed = self.fixed | is_ragged
        fixed[self.listed] = fixed[self.departed] = False
        lead = self.residue & grain - 1
        size = np.where(is_ragged, _ceil(lead + self.size - self.padding, grain), self.size)
        modulus, residue = np.maximum(self.modulus, grain), self.residue - lead
        has_parity = bool((modulus > grain).any())
        if has_parity:
            # With no byte to spare, the atoms that lead from an odd multiple of the grain to an even one are all
            # needed for that.
            leads_on = (modulus == grain) & (start & size & grain != 0)
            modulus, residue = np.where(leads_on, 2 * grain, modulus), np.where(leads_on, grain, residue)
        problem = replace(self, size=size, modulus=modulus, residue=residue, fixed=fixed)
        return Grid(problem, grain, has_parity, lead, end)


@record
class Grid:
    """A problem in which every atom that may move has a size and an alignment that are multiples of one grain."""

    problem: Problem
    grain: int
    has_parity: bool
    """Whether some atoms need an even multiple of the grain."""
    lead: Ints
    """How far into its first grain each atom starts."""
    home_end: Ints

    @property
    def ceiling(self) -> int:
        return int(self.home_end[-1]) + self.problem.above

    def free_spans(self, staying: Ints) -> tuple[Ints, Ints]:
        """The whole grains outside the first `staying` bytes of each atom."""
        problem, rows = self.problem, np.flatnonzero(staying)
        start = _ceil(np.append(problem.floor, problem.start[rows] + staying[rows]), self.grain)
        end = np.append(problem.start[rows], self.ceiling) // self.grain * self.grain
        return start[end > start], end[end > start]


def _ceil(values: Ints, grain: int) -> Ints:
    return values + grain - 1 & -grain
