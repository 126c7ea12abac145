"""Packs the listed atoms together, inside a range of code that has next to no free bytes.

The listed atoms are laid in order across a window. The atoms that lived there are evicted into the holes that the
listed ones left. Every hole must be filled exactly; where no combination does that, the hole is widened by evicting a
neighbour. All other atoms stay where they are.
"""

from dataclasses import fields
from hashlib import sha256

import numpy as np

from ...support.columns import Ints
from ...support.records import record
from .problem import Problem
from .search import solve, swap_towards_like

__all__ = ["Packer", "Packing", "Problem", "pack", "swap_towards_like"]


@record
class Packing:
    start: Ints
    shortfall: int
    """It needs at least this many more free bytes. The packing is usable only if this is 0."""


class Packer:
    """Remembers its answers, since a shift asks the same questions again at other addresses."""

    def __init__(self) -> None:
        self._answers: dict[bytes, Packing] = {}

    def pack(self, problem: Problem) -> Packing:
        origin = problem.floor & -int(problem.modulus.max())
        relative = {name: getattr(problem, name) - origin for name in ("start", "floor", "window")}
        digest = sha256(b"%d %d" % (len(problem.start), len(problem.listed)))
        for field in fields(problem):
            digest.update(np.ascontiguousarray(relative.get(field.name, getattr(problem, field.name))).data)
        if (key := digest.digest()) not in self._answers:
            packing = pack(problem)
            self._answers[key] = Packing(packing.start - origin, packing.shortfall)
        return Packing(self._answers[key].start + origin, self._answers[key].shortfall)


def pack(problem: Problem) -> Packing:
    return Packing(*solve(problem))
