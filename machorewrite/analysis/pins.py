"""What holds each function in place, and what holds it to the next."""

from copy import copy
from enum import Enum
from typing import Self

import numpy as np

from ..code import Functions
from ..macho.commands import Section
from ..support.columns import Ints, Mask, spans


class Reason(Enum):
    """The names are part of the JSON report. The values complete "it is pinned because"."""

    USER = "the pin list names it"
    SECTION = "its section is not rearranged"
    RUNTIME = "a runtime finds it by offset or hashes it"
    DATA = "it may hold data"
    BESIDE_DATA = "it lies next to data"
    FROM_DATA = "bytes that may be code or data could refer to it"
    PAGE = "an ADRP to its page has users that cannot be proved"
    SHARED_ADRP = "its address comes from an ADRP that cannot be patched"
    TABLE = "a table of offsets may reach it"
    COMPUTED = "a computed jump may reach it"
    RELATIVE = "an unexplained relative pointer reaches it"
    EXCEPTIONS = "its exception table has an explicit landing-pad base"
    PROBE = "a DTrace probe may reach it"
    BOUNDS = "its address may stand for the bound of a section"
    REACH = "a reference would be out of reach"
    POINTER = "a pointer into it may count from other data"
    OFFSET = "an offset in a section that no parser explains may reach it"


REASONS = list(Reason)
FREE = -1


class Pins:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self.body = np.full(len(functions), FREE)
        """A position in REASONS for each function that must stay."""
        self._every_reason = np.zeros(len(functions), np.int64)
        self.entry = np.full(len(functions), FREE)
        """The same for each function that must only stay callable at its address."""
        self.keeps_address = np.zeros(len(functions), bool)
        """Whether what pins or holds each may know its address, and not merely branch to it."""
        self.glued = np.zeros(len(functions), bool)
        """Whether each must keep its distance to the next."""
        self.spaced = np.zeros(len(functions), bool)
        """Whether each is an entry that the program may find by arithmetic."""
        self.entered: list[Ints] = []
        """Addresses within functions that control may reach, though no decoded reference does."""
        self.bounded: list[Section] = []
        """The sections whose bounds the program knows, so that they cannot grow."""

    def slid(self, functions: Functions, distance: int) -> Self:
        """For the same functions after a shift."""
        pins = copy(self)
        pins._functions, pins.entered = functions, [addresses + distance for addresses in self.entered]
        return pins

    def pin(self, which: Mask, reason: Reason) -> None:
        self.body[which & (self.body == FREE)] = REASONS.index(reason)
        self._every_reason[which] |= 1 << REASONS.index(reason)
        self.keeps_address |= which

    def pinned_for(self, *reasons: Reason) -> Mask:
        """`body` has only each function's first reason. This looks at them all."""
        return self._every_reason & sum(1 << REASONS.index(reason) for reason in reasons) != 0

    def pin_at(self, addresses: Ints, reason: Reason) -> None:
        self.pin(self._functions.holding(addresses), reason)

    def pin_ranges(self, low: Ints, high: Ints, reason: Reason) -> None:
        self.pin(spans(len(self._functions), *self._functions.overlapping(low, high)), reason)

    def hold(self, targets: Ints, reason: Reason) -> None:
        """For references that cannot be patched. One to a function's exact entry needs only that entry."""
        row = self._functions.index(targets)
        is_entry = self._functions.start[row] == targets
        self.entry[self._functions.mask(row[is_entry]) & (self.entry == FREE)] = REASONS.index(reason)
        self.keeps_address |= self._functions.mask(row[is_entry])
        self.pin(self._functions.mask(row[~is_entry]), reason)
        self.entered.append(targets[~is_entry & (row >= 0)])

    def glue(self, one: Ints, other: Ints) -> None:
        """Joins each pair of functions, and everything between them."""
        self.glued |= spans(len(self._functions), np.minimum(one, other), np.maximum(one, other))

    def keep_spacing(self, links: Mask) -> None:
        """Joins each of these functions to the next, as entries of one table."""
        self.glued |= links
        self.spaced |= links | np.roll(links, 1)
