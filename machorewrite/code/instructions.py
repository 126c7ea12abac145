"""What a CPU's decoder tells the analysis, and what it must be able to do."""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Protocol, Self

import numpy as np

from ..columns import Column, Ints, Mask
from ..image.model import Image
from .functions import Functions
from .pins import Pins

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


class Ending(IntEnum):
    """What a function's last instruction does."""

    STOPS = 0
    CALLS = 1
    FALLS_THROUGH = 2


@dataclass(frozen=True)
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

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))


@dataclass(frozen=True)
class Decoded:
    """Masks have one row per function."""

    references: References
    ending: Column
    last_site: Ints
    """Where a reference in the last instruction would have its site."""
    used_end: Ints
    """Where padding starts."""
    returns: Mask
    """Has a return or an indirect jump."""
    jumps_out: Mask
    """Has a direct jump to other code, which may return in its place."""
    undecodable: Mask
    is_table: Mask
    """Is nothing but a jump table whose entries count from its user."""
    has_table: Mask
    computes_jumps: Mask
    """Jumps to a sum that no recognised jump table explains."""
    addresses: Ints
    """Addresses that the code forms, as far as a quick look finds them. Used only to pin."""


class Cpu(Protocol):
    """A module that decodes and patches one instruction set."""

    INSTRUCTION_ALIGNMENT: int
    BRANCH_SIZE: int
    FILLER: int
    DATA_OFTEN_DECODES: bool
    """Whether data is likely to pass for a whole function, down to its last instruction."""

    def decode(self, image: Image, functions: Functions, has_landing_pads: Mask, pins: Pins) -> Decoded: ...

    def pin_possible_targets(
        self, image: Image, functions: Functions, doubtful: Mask, found: References, pins: Pins
    ) -> None:
        """Holds whatever the doubtful functions would refer to if their bytes were code."""

    def reach(self, references: References) -> Ints:
        """How far from its site each target may lie, after any rewrite of the instruction."""

    def patch(self, image: Image, references: References) -> None:
        """Makes the instruction at each site reach its target."""

    def read_targets(self, image: Image, references: References) -> Ints:
        """What the instruction at each site reaches now."""

    def write_branches(self, image: Image, sites: Ints, targets: Ints) -> None: ...

    def read_branches(self, image: Image, sites: Ints) -> Ints:
        """The target of each site that holds what `write_branches` writes, or -1."""

    def header_references(self, image: Image) -> References:
        """The instructions that refer to the Mach header. Refuses if one cannot be proved."""

    def references_to_pages(self, image: Image, low: int, high: int) -> tuple[References, Ints]:
        """The instructions that refer to whole pages of data, and the sites that may or may not."""

    def possible_uses(self, image: Image, low: int, high: int) -> Ints:
        """The sites of instructions that may form an address in a range of data."""

    def branch_targets(self, image: Image, functions: Functions) -> Ints:
        """Where the direct calls and jumps of these few functions lead."""


def cpu_of(image: Image) -> Cpu:
    # Imported late: capstone takes as long to load as a small arm64 job takes to run.
    if image.is_x86_64:
        from . import x86_64

        return x86_64
    from . import arm64

    return arm64
