"""The steps of a packing. It is compiled as one with the modules that it imports from here."""

from __future__ import annotations

import numpy as np

from ...support.columns import Ints
from .board import Board
from .bulky import place_bulky
from .holes import close_holes
from .problem import Problem
from .shapes import NONE
from .swaps import swap_towards_like
from .window import lay_window

__all__ = ["solve", "swap_towards_like"]


def solve(problem: Problem) -> tuple[Ints, int]:
    """Each atom's start, and how many more free bytes they need."""
    board: Board = Board(problem.on_grid())
    lay_window(board)
    if board.slack() < 0 and board.pool.total:
        return problem.start, -board.slack()
    place_bulky(board, NONE)
    close_holes(board)
    return np.asarray(board.placed), max(-board.slack(), 1) if board.pool.total else 0
