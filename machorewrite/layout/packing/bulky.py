"""Large and strictly aligned atoms choose their holes first, while there is still a choice."""

from __future__ import annotations

from bisect import bisect_left, insort

from ...support import cython
from ...support.cython import Int
from .board import Board
from .shapes import NONE
from .window import SMALLEST_USEFUL_HOLE

_BULKY_SIZE = cython.declare(Int, 768)
_BULKY_GRAINS = cython.declare(Int, 16)
_CANDIDATES = cython.declare(Int, 256)
_SITES_COMPARED = cython.declare(Int, 8)


@cython.cfunc
def is_bulky(board: Board, atom: Int) -> cython.bint:
    return board.shapes.size[atom] >= _BULKY_SIZE or board.shapes.modulus[atom] >= _BULKY_GRAINS * board.grain


@cython.cfunc
def place_bulky(board: Board, also: Int) -> Int:
    """Returns a measure of its work: the atoms and holes that it may have looked at."""
    pool, weight = board.pool.atoms(), board.shapes.weight
    waiting = sorted([each for each in pool if each == also or is_bulky(board, each)], key=weight)
    holes = sorted([board.key(low, high) for low, high in board.hole_end.items()])
    work: Int = len(pool) + len(holes)
    while waiting:
        atom: Int = waiting.pop()
        work += min(len(holes), _CANDIDATES)
        start: Int = _best_hole(board, atom, holes)
        if start == NONE:
            for other in _cheapest_evictions(board, atom, holes):
                start = board.evict(other)
                if is_bulky(board, other):
                    insort(waiting, other, key=weight)
        if start != NONE:
            end: Int = board.take(start)
            site: Int = start + board.shapes.gap_before(atom, start)
            board.pool.discard(atom)
            after: Int = board.host([(atom, site)], site)
            _reopen(board, start, site, holes)
            _reopen(board, after, end, holes)
    return work


@cython.cfunc
def _reopen(board: Board, start: Int, end: Int, holes: list[int]) -> None:
    if start != end:
        start = board.open(start, end)
        end = board.hole_end[start]
    insort(holes, board.key(start, end))


@cython.cfunc
def _best_hole(board: Board, atom: Int, holes: list[int]) -> Int:
    """Of the few smallest that are long enough, or else the largest."""
    while holes and board.hole_of(holes[len(holes) - 1]) == NONE:
        holes.pop()
    size: Int = board.shapes.size[atom]
    index: Int = bisect_left(holes, board.key(board.problem.floor, board.problem.floor + size))
    limit: Int = index + _CANDIDATES
    while index < len(holes):
        start: Int = board.hole_of(holes[index])
        if start != NONE and _suits(board, atom, start, board.hole_end[start]):
            del holes[index]
            return start
        index = index + 1 if index + 1 < limit else max(index + 1, len(holes) - 1)
    return NONE


@cython.cfunc
def _suits(board: Board, atom: Int, start: Int, end: Int) -> cython.bint:
    """What it leaves on either side is of use, or can be widened."""
    before: Int = board.shapes.gap_before(atom, start)
    after: Int = end - start - before - board.shapes.size[atom]
    if after < 0 or (0 < before < SMALLEST_USEFUL_HOLE and board.atom_until(start) == NONE):
        return False
    return not 0 < after < SMALLEST_USEFUL_HOLE or board.atom_from(end) != NONE


@cython.cfunc
def _cheapest_evictions(board: Board, atom: Int, holes: list[int]) -> list[int]:
    """Lighter atoms around one of the largest holes whose eviction makes it large enough."""
    fewest: list[int] = []
    compared: Int = 0
    index: Int
    for index in range(len(holes) - 1, max(len(holes) - _CANDIDATES, 0) - 1, -1):
        start: Int = board.hole_of(holes[index])
        if start != NONE and (evicted := board.evictions_for(atom, start, board.hole_end[start])):
            if not fewest or len(evicted) < len(fewest):
                fewest = evicted
            compared += 1
            if compared == _SITES_COMPARED or len(fewest) == 1:
                break
    return fewest
