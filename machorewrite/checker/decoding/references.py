"""What a decoder reports about a section of code."""

from enum import IntEnum
from typing import NamedTuple

from ..readers import Column


class Kind(IntEnum):
    BRANCH = 0
    ADDRESS = 1
    LOAD = 2
    PAGE = 3
    FALL_THROUGH = 4


class Turn(IntEnum):
    """An instruction after which control does not simply go on."""

    CALL = 0
    JUMP = 1
    INDIRECT_JUMP = 2
    RETURN = 3
    TRAP = 4
    UNDEFINED = 5


NO_TURN = -1


class Turns(NamedTuple):
    sites: Column
    ends: Column
    kinds: Column


class Branches(NamedTuple):
    sites: Column
    targets: Column


class Decoded(NamedTuple):
    blanked: bytes
    """The code with its references zeroed, and with equivalent sequences spelled one way."""
    body_ends: Column
    """Where each function's trailing padding starts."""
    sites: Column
    targets: Column
    kinds: Column
    inner: Branches
    """Those that stay within a function's body, and so are no references."""
    turns: Turns
    is_instruction: Column | None = None
    """A bit for each byte, set where one starts. None where they all have one size."""


class Batch(NamedTuple):
    """Functions that lie together, and were decoded at once."""

    address: int
    starts: Column
    decoded: Decoded
