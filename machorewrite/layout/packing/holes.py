"""Fills the holes from the pool, smallest first: they have the fewest choices."""

from __future__ import annotations

from random import Random

from ...support import cython
from ...support.cython import Int
from .board import Board
from .bulky import is_bulky, place_bulky
from .shapes import NONE

_MOST_WIDENINGS = cython.declare(Int, 10)
_MOST_TRIES_FOR_A_HOLE, _MOST_RETRIES = 8, 60
_DONATED_TAIL, _LONGEST_DONATION = 64, 512
# A trade looks at every hole and every waiting atom, and any hole may ask for one. Unrationed, that is quadratic.
_LEAST_TRADING, _TRADING_FOR_A_HOLE = 200_000, 256


@cython.cfunc
def close_holes(board: Board) -> None:
    _pay_imbalance(board)
    random, stuck, retries = Random(0), 0, _MOST_RETRIES + len(board.hole_end) // 2
    trading = _LEAST_TRADING + _TRADING_FOR_A_HOLE * len(board.hole_end)
    while board.pool.total and board.slack() >= 0:
        start: Int = board.smallest_hole()
        if start == NONE:
            return
        end: Int = board.hole_end[start]
        widenings: Int = 0
        can_widen: cython.bint = False
        while (fill := board.fills.exact(start, end, _allowance(board))) is None:
            before: Int = board.atom_until(start)
            after: Int = board.atom_from(end)
            can_widen = before != NONE or after != NONE
            if not can_widen or widenings == _MOST_WIDENINGS:
                break
            start = board.evict(_neighbour(board, before, after, start, end, random if widenings > 2 else None))
            end, widenings = board.hole_end[start], widenings + 1
        board.take(start)
        if fill is None and retries > 0:
            retries -= 1
            fill = _with_donors(board, start, end, _LONGEST_DONATION if can_widen else end - start)
            if fill is None and can_widen and trading > 0 and (stuck := stuck + 1) < _MOST_TRIES_FOR_A_HOLE:
                # What is left over trades places with lighter atoms, which are easier to combine.
                board.open(board.host(board.fills.most(start, end, 0), start), end)
                trading -= place_bulky(board, max(board.pool.atoms(), key=board.shapes.weight, default=NONE))
                continue
        stuck = 0
        if fill is None:
            fill = _loosely(board, start, end)
        board.waste(board.host(fill, start), end)


@cython.cfunc
def _pay_imbalance(board: Board) -> None:
    """Wastes a grain at the edge of a hole for each step in parity that no atom is left to take."""
    if not board.imbalance:
        return
    lengths = {low: high - low for low, high in board.hole_end.items()}
    start: Int
    for start in sorted(lengths, key=lengths.__getitem__):
        end: Int = board.take(start)
        if board.parity_step(start, start + board.grain) * board.imbalance > 0:
            board.waste(start, start + board.grain)
            start += board.grain
        elif board.parity_step(end - board.grain, end) * board.imbalance > 0:
            board.waste(end - board.grain, end)
            end -= board.grain
        board.open(start, end)


@cython.cfunc
def _allowance(board: Board) -> Int:
    """A hole's share of the bytes that may be wasted. Each can add to the imbalance, and so count twice."""
    return board.spare if len(board.hole_end) == 1 else board.slack() // (2 * len(board.hole_end))


@cython.cfunc
def _neighbour(board: Board, before: Int, after: Int, start: Int, end: Int, random: Random | None) -> Int:
    """The one to evict. A bulky one goes only if there is no other."""
    if before != NONE and after != NONE and is_bulky(board, before) != is_bulky(board, after):
        before, after = after if is_bulky(board, before) else before, NONE
    lightest: Int = NONE
    least: float = 0
    atom: Int
    if before != NONE and _has_filler(board, before, start, end):
        return before
    if after != NONE and _has_filler(board, after, start, end):
        return after
    for atom in before, after:
        if atom != NONE:
            weight: float = board.shapes.weight(atom) * (random.random() if random else 1)
            if lightest == NONE or weight < least:
                lightest, least = atom, weight
    return lightest


@cython.cfunc
def _has_filler(board: Board, atom: Int, start: Int, end: Int) -> cython.bint:
    """One atom would fill the hole and this neighbour's place together."""
    return board.pool.fitting(end - start + board.shapes.size[atom], min(start, board.placed[atom])) != NONE


@cython.cfunc
def _with_donors(board: Board, start: Int, end: Int, limit: Int) -> list[tuple[int, int]] | None:
    """Hands the end of the problem to small holes elsewhere, which have other neighbours to widen into."""
    fill = board.fills.most(start, end - _DONATED_TAIL, 0)
    tail: Int = start
    atom: Int
    if fill:
        atom, address = fill[len(fill) - 1]
        tail = address + board.shapes.size[atom]
    donated = board.donors().exact(tail, end, 0) if end - tail <= limit else None
    if donated is None:
        for atom, _ in fill:
            board.pool.add(atom)
        return None
    for atom, _ in donated:
        board.vacate(atom)
    return fill + donated


@cython.cfunc
def _loosely(board: Board, start: Int, end: Int) -> list[tuple[int, int]]:
    waste: Int = 2 * board.grain
    while (fill := board.fills.exact(start, end, waste)) is None and waste < end - start:
        waste *= 4
    return fill or board.fills.most(start, end, waste)
