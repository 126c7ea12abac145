"""What the copier is asked for, what each CPU's part gives back, and where the copies go."""

from collections import deque
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

import numpy as np

from ...image.copies import Copies
from ...image.model import PAGE_SIZE, Image
from ...inputs.block_comments import Ranges
from ...support.columns import Ints, Octets, ints, offsets_of

SECTION_ALIGNMENT = 16


class Why(Enum):
    """The names are part of the JSON report. The values complete "it was left, or taken whole, as"."""

    USER = "the pin list names it"
    SECTION = "its section is not rearranged"
    BOUNDS = "the program knows the bounds of its section"
    RUNTIME = "a runtime finds it by offset or hashes it"
    SPACED = "the program may find it by arithmetic"
    PROBE = "a DTrace probe may lie in it"
    DATA = "it may hold data"
    POSITION = "its code cannot run from another address"
    UNWIND = "its unwind rules cannot be carried"
    NO_ROOM = "there was no room for copies"
    IN_PLACE = "it shares a page with the stubs, which a launch touches anyway"
    CHANGED = "it has changed since the trace"
    NO_BLOCKS = "its line does not say which blocks ran"


@dataclass(frozen=True)
class Subjects:
    """The functions to copy, in the order of the list."""

    function: Ints
    ranges: list[Ranges | None]
    """None for all of it."""
    modulus: Ints
    """The alignment of its copy."""


class Code(Protocol):
    """Copies at their addresses."""

    copies: Copies
    stranded: Ints
    """Addresses of code that was asked for, and that still runs in an old body."""
    labels: tuple[Ints, Ints]
    """The targets of pointers into functions that may go to a copy, ascending, and where they are there."""

    def encoded(self, image: Image) -> Octets:
        """From the first copy to the end of the last. The old bodies have their new references by now."""


def packed(size: Ints, modulus: Ints) -> Ints:
    """An order of the pieces in which one that would need padding waits until it needs none."""
    order, at, sizes = list[int](), 0, size.tolist()
    waiting: dict[int, deque[int]] = {step: deque() for step in sorted(set(modulus.tolist()), reverse=True)}
    for row, step in enumerate(modulus.tolist()):
        waiting[step].append(row)
        while ready := next((rows for each, rows in waiting.items() if rows and at % each == 0), None):
            order.append(ready.popleft())
            at += sizes[order[-1]]
    return ints([*order, *(row for rows in waiting.values() for row in rows)])


def placed(size: Ints, modulus: Ints, residue: Ints | int, top: int) -> Ints:
    """Where each piece starts, so that they end just below `top`, or start a page if that saves one."""
    offset = offsets_of(size)
    if ((offset - residue) % modulus).any():
        at, offsets = 0, []
        for length, step, rest in zip(size.tolist(), modulus.tolist(), np.broadcast_to(residue, len(size)).tolist()):
            offsets.append(at := at + (rest - at) % step)
            at += length
        offset = ints(offsets)
    total, step = int(offset[-1] + size[-1]), max(int(modulus.max()), SECTION_ALIGNMENT)
    start = (top - total) // step * step
    if (start % PAGE_SIZE + total - 1) // PAGE_SIZE > (total - 1) // PAGE_SIZE:
        start -= start % PAGE_SIZE
    return start + offset
