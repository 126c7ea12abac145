"""Packs the listed atoms together, inside a range of code that has next to no free bytes.

The listed atoms are laid in order across a window. The atoms that lived there are evicted into the holes that the
listed ones left. Every hole must be filled exactly; where no combination does that, the hole is widened by evicting a
neighbour. All other atoms stay where they are.
"""

from dataclasses import dataclass

from ...support.columns import Ints, ints
from .board import Board
from .bulky import place_bulky
from .holes import close_holes
from .problem import Problem
from .window import lay_window

__all__ = ["Packing", "Problem", "pack"]


@dataclass(frozen=True)
class Packing:
    start: Ints
    shortfall: int
    """It needs at least this many more free bytes. The packing is usable only if this is 0."""


def pack(problem: Problem) -> Packing:
    board = Board(problem.on_grid())
    lay_window(board)
    if board.slack < 0 and board.pool:
        return Packing(problem.start, -board.slack)
    place_bulky(board)
    close_holes(board)
    return Packing(ints(board.placed), max(-board.slack, 1) if board.pool else 0)
