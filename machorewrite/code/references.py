"""Instructions that depend on their position."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from ..support.columns import Column, Ints, Mask, blocks

NO_PARTNER = -1


class Role:
    """Plain numbers: NumPy would widen a column of bytes to compare it with the member of an enum."""

    BRANCH = 0
    """A call or jump with the longest reach."""
    SHORT_BRANCH = 1
    LOAD = 2
    """Reads or writes the bytes at its target."""
    ADDRESS = 3
    DISPATCH = 4
    """The address that a jump table's entries count from."""
    PAGE = 5
    """An arm64 page whose users all reach bytes that do not move with functions."""


@dataclass
class References:
    """Instructions that depend on their own position. Branches within one function are left out."""

    site: Ints
    target: Ints
    role: Column
    form: Column
    """How the site is encoded. Only the CPU's module knows what the values mean."""
    partner: Ints
    """A second instruction that takes part in the reference, or NO_PARTNER."""
    source: Ints
    """The function that holds the site."""

    def __len__(self) -> int:
        return len(self.site)

    def __getitem__(self, rows: Column | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def keep(self, kept: Mask, more: Self | None = None) -> None:
        """Becomes `joined([self[kept], more])`, a column at a time, as this is the largest table of a run."""
        for name in (column.name for column in fields(self)):
            old = getattr(self, name)
            new, count = np.empty(np.count_nonzero(kept) + len(more or ()), old.dtype), 0
            for rows in blocks(len(old)):
                part = old[rows][kept[rows]]
                new[count : count + len(part)] = part
                count += len(part)
            new[count:] = getattr(more, name) if more else 0
            setattr(self, name, new)

    def clear(self) -> None:
        """Makes way for the new tables, once the code has been patched."""
        self.keep(np.zeros(len(self), bool))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))


class Uses(NamedTuple):
    """Addresses that cannot be patched, each with the function that forms it."""

    source: Ints
    target: Ints
