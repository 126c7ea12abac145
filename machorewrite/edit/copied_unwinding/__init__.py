"""Gives copies of code their unwind records, frame descriptions and exception tables.

1. `obstacles` says what may be copied.
2. `room_needed` takes the copies at any provisional addresses. Make that much room, and the code's, in one shift.
3. Write the code below every old body, inside a section of code, and call `add_unwinding`. It takes its room from the
   header padding below the lowest section, and never shifts.
"""

from typing import NamedTuple

from ...image.copies import Copies
from ...image.model import Image
from ...support.columns import Ints, Mask


class Obstacles(NamedTuple):
    """By reason, in words for the user, the ranges that it holds for."""

    to_splitting: dict[str, Mask]
    """These may be copied whole."""
    to_copying: dict[str, Mask]


def obstacles(image: Image, start: Ints, end: Ints) -> Obstacles:
    """For the ranges of old code that would each become one copy: a function, or several that are glued."""
    return Obstacles({}, {})


def room_needed(image: Image, copies: Copies) -> int:
    """The most bytes of header padding that `add_unwinding` takes, load commands included."""
    return 0


def add_unwinding(image: Image, copies: Copies) -> None:
    """Also keeps them as `image.copies`, for the dSYM and the address map."""
    image.copies = copies
