"""The address map: where each byte of an image went."""

from dataclasses import field
from functools import cached_property
from typing import Self

import numpy as np

from ..support.columns import Ints, Starts, among, ints, run_starts
from ..support.records import record


@record
class AddressMap:
    """Sorted, disjoint ranges that move, each by its own distance. Every other address stays."""

    start: Ints = field(default_factory=ints)
    end: Ints = field(default_factory=ints)
    distance: Ints = field(default_factory=ints)
    entry_thunks: Ints = field(default_factory=ints)
    """The old entries of moved functions that left a thunk there, sorted."""
    kept_end: Ints | None = None
    """Where each range's bytes stop having a new place, if any gave up their padding."""

    @classmethod
    def sliding(cls, start: int, end: int, distance: int) -> Self:
        return cls(ints([start]), ints([end]), ints([distance]))

    def __bool__(self) -> bool:
        return bool(len(self.start))

    def __call__(self, addresses: Ints) -> Ints:
        """Where the bytes at these addresses are now."""
        if not self:
            return addresses
        bounds, distances = self._stretches
        return addresses + distances[bounds.covering(addresses)]

    @cached_property
    def _stretches(self) -> tuple[Starts, Ints]:
        """The ranges and the gaps after them. The last gap also serves for row -1."""
        bounds = np.column_stack([self.start, self.end]).ravel()
        distances = np.column_stack([self.distance, np.zeros_like(self.distance)]).ravel()
        is_last = np.roll(run_starts(bounds), -1)
        return Starts(bounds[is_last]), distances[is_last]

    def one(self, address: int) -> int:
        return int(self(ints([address]))[0])

    def pointer(self, addresses: Ints) -> Ints:
        """For whatever takes a function's address. It keeps to an entry thunk, so that pointers still compare equal."""
        moved = self(addresses)
        return np.where(among(addresses, self.entry_thunks), addresses, moved) if len(self.entry_thunks) else moved
