"""What a decoder reports about a section of code."""

from enum import IntEnum
from typing import NamedTuple

from .arrays import Column


class Kind(IntEnum):
    BRANCH = 0
    ADDRESS = 1
    LOAD = 2
    PAGE = 3
    FALL_THROUGH = 4


class Decoded(NamedTuple):
    blanked: bytes
    """The code with its references zeroed, and with equivalent sequences spelled one way."""
    body_ends: Column
    """Where each function's trailing padding starts."""
    sites: Column
    targets: Column
    kinds: Column
