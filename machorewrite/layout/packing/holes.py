"""Fills the holes from the pool, smallest first: they have the fewest choices."""

from random import Random

from .board import Board
from .bulky import is_bulky, place_bulky
from .stock import Fill

_MOST_WIDENINGS, _MOST_TRIES_FOR_A_HOLE, _MOST_RETRIES = 10, 8, 60
_DONATED_TAIL, _LONGEST_DONATION = 64, 512
# A trade looks at every hole and every waiting atom, and any hole may ask for one. Unrationed, that is quadratic.
_LEAST_TRADING, _TRADING_FOR_A_HOLE = 200_000, 256


def close_holes(board: Board) -> None:
    _pay_imbalance(board)
    random, stuck, retries = Random(0), 0, _MOST_RETRIES + len(board.hole_end) // 2
    trading = _LEAST_TRADING + _TRADING_FOR_A_HOLE * len(board.hole_end)
    while board.pool and board.slack >= 0 and (hole := board.smallest_hole()):
        start, end = hole
        fill, neighbours, widenings = board.pool.take_fill(start, end, _allowance(board)), [], 0
        while fill is None and (neighbours := _evictable(board, start, end)) and widenings < _MOST_WIDENINGS:
            start, end = board.evict(_neighbour(board, neighbours, start, end, random if widenings > 2 else None))
            fill, widenings = board.pool.take_fill(start, end, _allowance(board)), widenings + 1
        board.take(start)
        if fill is None and retries > 0:
            retries -= 1
            fill = _with_donors(board, start, end, _LONGEST_DONATION if neighbours else end - start)
            if fill is None and neighbours and trading > 0 and (stuck := stuck + 1) < _MOST_TRIES_FOR_A_HOLE:
                # What is left over trades places with lighter atoms, which are easier to combine.
                board.open(board.host(board.pool.take_most(start, end), start), end)
                trading -= place_bulky(board, also=max(board.pool.atoms(), key=board.shapes.weight, default=None))
                continue
        stuck = 0
        if fill is None:
            fill = _loosely(board, start, end)
        board.waste(board.host(fill, start), end)


def _pay_imbalance(board: Board) -> None:
    """Wastes a grain at the edge of a hole for each step in parity that no atom is left to take."""
    for start in sorted(board.hole_end, key=lambda start: board.hole_end[start] - start) if board.imbalance else ():
        start, end = board.take(start)
        if board.parity_step(start, start + board.grain) * board.imbalance > 0:
            board.waste(start, start := start + board.grain)
        elif board.parity_step(end - board.grain, end) * board.imbalance > 0:
            board.waste(end - board.grain, end)
            end -= board.grain
        board.open(start, end)


def _allowance(board: Board) -> int:
    """A hole's share of the bytes that may be wasted. Each can add to the imbalance, and so count twice."""
    return board.spare if len(board.hole_end) == 1 else board.slack // (2 * len(board.hole_end))


def _evictable(board: Board, start: int, end: int) -> list[int]:
    neighbours = board.neighbours(start, end)
    return [atom for atom in neighbours if not is_bulky(board, atom)] or neighbours


def _neighbour(board: Board, neighbours: list[int], start: int, end: int, random: Random | None) -> int:
    shapes = board.shapes
    for atom in neighbours:
        if board.pool.fitting(end - start + shapes.size[atom], min(start, board.placed[atom])) is not None:
            return atom
    return min(neighbours, key=lambda atom: shapes.weight(atom) * (random.random() if random else 1))


def _with_donors(board: Board, start: int, end: int, limit: int) -> Fill | None:
    """Hands the end of the problem to small holes elsewhere, which have other neighbours to widen into."""
    fill = board.pool.take_most(start, end - _DONATED_TAIL)
    tail = fill[-1][1] + board.shapes.size[fill[-1][0]] if fill else start
    donated = board.donors.take_fill(tail, end) if end - tail <= limit else None
    if donated is None:
        for atom, _ in fill:
            board.pool.add(atom)
        return None
    for atom, _ in donated:
        board.vacate(atom)
    return fill + donated


def _loosely(board: Board, start: int, end: int) -> Fill:
    waste = 2 * board.grain
    while (fill := board.pool.take_fill(start, end, waste)) is None and waste < end - start:
        waste *= 4
    return fill or board.pool.take_most(start, end, waste)
