"""Copies of code: which old bytes each stands for. The old bodies stay, so this is no move."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..support.columns import Ints, Mask, ints
from .addresses import AddressMap


@dataclass(frozen=True)
class Copies:
    """Runs of new code, ascending by `new` and disjoint, and the copies that they make up, ascending by `entry`.

    A copy's runs cover all its instructions. Runs outside every copy, such as a shared island, cannot be unwound.
    """

    old: Ints = field(default_factory=ints)
    size: Ints = field(default_factory=ints)
    new: Ints = field(default_factory=ints)
    is_added: Mask = field(default_factory=lambda: np.zeros(0, bool))
    """False where each instruction does the work of the one at the same offset from `old`, and control may enter at it.

    True where all the bytes stand for the one place `old`: a branch back, dispatch code, or what an instruction grew
    by. The frame there is as it was before the instruction at `old` ran.
    """
    entry: Ints = field(default_factory=ints)
    end: Ints = field(default_factory=ints)
    original: Ints = field(default_factory=ints)
    """The old entry of each copy."""

    def __bool__(self) -> bool:
        return bool(len(self.new))

    def moved(self, move: AddressMap) -> Self:
        """After a shift."""
        entry = move(self.entry)
        return replace(self, old=move(self.old), new=move(self.new), entry=entry, end=entry + self.end - self.entry,
                       original=move(self.original))  # fmt: skip
