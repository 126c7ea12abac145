"""Atoms: runs of functions that move as one."""

from typing import Self

import numpy as np

from ..image.addresses import AddressMap
from ..support.columns import Ints, ints, joined
from ..support.records import record
from .pins import FREE
from .survey import Analysis


@record
class Atoms:
    start: Ints
    size: Ints
    padding: Ints
    """How many of its last bytes mean nothing."""
    modulus: Ints
    residue: Ints
    """An atom's address must be its residue, modulo its modulus."""
    section: Ints
    pinned: Ints
    """A position in REASONS, or FREE."""
    entry_held: Ints
    """The same for an atom that can move if it leaves an entry thunk."""
    of_function: Ints

    @classmethod
    def of(cls, analysis: Analysis) -> Self:
        functions, pins, cpu = analysis.functions, analysis.pins, analysis.cpu
        is_first = np.append(True, ~pins.glued[:-1])
        first = np.flatnonzero(is_first)
        last = np.append(first[1:], len(functions)) - 1
        start, end = functions.start[first], functions.end[last]

        # Only the section's largest alignment survives the link, so any that a function happens to have may be meant.
        cap = ints([1 << section.align for section in functions.sections])[functions.section]
        aligned = np.minimum(functions.start & -functions.start, cap)
        aligned = np.where(analysis.holds_data & ~analysis.is_table, np.maximum(aligned, np.minimum(cap, 4)), aligned)
        modulus = np.maximum(np.maximum.reduceat(aligned, first), cpu.INSTRUCTION_ALIGNMENT)

        has_room = is_first & (functions.end - functions.start >= cpu.BRANCH_SIZE)
        body = np.where((pins.body == FREE) & ~has_room, pins.entry, pins.body)
        ranked = np.minimum.reduceat(np.where(body == FREE, np.iinfo(np.int64).max, body), first)
        pinned = np.where(np.maximum.reduceat(body, first) == FREE, FREE, ranked)
        return cls(start, end - start, end - analysis.used_end[last], modulus, start & modulus - 1,
                   functions.section[first], pinned, pins.entry[first], np.cumsum(is_first) - 1)  # fmt: skip

    def __len__(self) -> int:
        return len(self.start)

    @property
    def end(self) -> Ints:
        return self.start + self.size

    def room(self, start: Ints, entry_thunks: Ints, top: int) -> tuple[Ints, Ints]:
        """The bytes before whatever follows: for each atom at a new start, and for each entry thunk."""
        taken = joined([start, entry_thunks])
        order = np.argsort(taken, kind="stable")
        room = np.empty_like(taken)
        room[order] = np.diff(taken[order], append=top)
        section_end = np.append(self.end[:-1][self.section[1:] != self.section[:-1]], top)[self.section]
        return np.minimum(room[: len(self)], section_end - start), room[len(self) :]

    def top(self, move: AddressMap) -> int:
        """Where the last section must end after a move."""
        return int((move(self.start) + self.size - self.padding).max(initial=self.end[-1]))
