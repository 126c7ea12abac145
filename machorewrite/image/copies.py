"""Copies of code: which old bytes each stands for. The old bodies stay, so this is no move."""

from dataclasses import field, replace
from typing import Self

import numpy as np

from ..support.columns import Column, Ints, Mask, covering, expand, ints, within
from ..support.records import record
from .addresses import AddressMap


@record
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
    has_address: Mask = field(default_factory=lambda: np.zeros(0, bool))
    """For each copy, whether pointers to its function now lead to it."""

    def __bool__(self) -> bool:
        return bool(len(self.new))

    @property
    def owner(self) -> Ints:
        """The copy that each run is part of, or -1."""
        return np.where(within(self.new, self.entry, self.end), covering(self.entry, self.new), -1)

    def __getitem__(self, rows: Column | slice) -> Self:
        """Some of the runs."""
        return replace(self, old=self.old[rows], size=self.size[rows], new=self.new[rows], is_added=self.is_added[rows])

    def cut_at(self, addresses: Ints) -> Self:
        """The same code, in runs that each lie between two of these sorted old addresses."""
        first = np.searchsorted(addresses, self.old, "right")
        cuts = np.searchsorted(addresses, self.old + self.size) - first
        run, index = expand(np.where(self.is_added, 0, cuts) + 1)
        whole, bounds, row = self[run], np.append(addresses, 0), first[run] + index
        low = np.where(index == 0, whole.old, bounds[row - 1])
        high = np.where(np.roll(index == 0, -1), whole.old + whole.size, bounds[row])
        return replace(whole, old=low, size=high - low, new=whole.new + low - whole.old)[high > low]

    def extents(self) -> tuple[Ints, Ints]:
        """The start and end of each stretch of adjacent runs."""
        end = self.new + self.size
        is_first = self.new != np.append(-1, end[:-1])[: len(end)]
        return self.new[is_first], end[np.roll(is_first, -1)]

    def placed(self, distance: int) -> Self:
        """The same copies, that much higher."""
        return replace(self, new=self.new + distance, entry=self.entry + distance, end=self.end + distance)

    def moved(self, move: AddressMap) -> Self:
        """After a shift."""
        entry = move(self.entry)
        return replace(self, old=move(self.old), new=move(self.new), entry=entry, end=entry + self.end - self.entry,
                       original=move(self.original))  # fmt: skip
