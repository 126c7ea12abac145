"""Large and strictly aligned atoms choose their holes first, while there is still a choice."""

from bisect import bisect_left, insort
from itertools import chain

from .board import Board
from .window import SMALLEST_USEFUL_HOLE

_BULKY_SIZE, _BULKY_GRAINS = 768, 16
_CANDIDATES, _SITES_COMPARED = 256, 8


def is_bulky(board: Board, atom: int) -> bool:
    return board.shapes.size[atom] >= _BULKY_SIZE or board.shapes.modulus[atom] >= _BULKY_GRAINS * board.grain


def place_bulky(board: Board, also: int | None = None) -> int:
    """Returns a measure of its work: the atoms and holes that it may have looked at."""
    shapes, pool = board.shapes, board.pool.atoms()
    waiting = sorted((atom for atom in pool if atom == also or is_bulky(board, atom)), key=shapes.weight)
    holes = sorted((end - start, start) for start, end in board.hole_end.items())
    work = len(pool) + len(holes)
    while waiting:
        atom, work = waiting.pop(), work + min(len(holes), _CANDIDATES)
        if (start := _best_hole(board, atom, holes)) is None:
            for other in _cheapest_evictions(board, atom, holes):
                start = board.evict(other)[0]
                if is_bulky(board, other):
                    insort(waiting, other, key=shapes.weight)
        if start is not None:
            start, end = board.take(start)
            site = start + shapes.gap_before(atom, start)
            board.pool.discard(atom)
            board.host([(atom, site)], site)
            for low, high in (board.open(start, site), board.open(site + shapes.size[atom], end)):
                insort(holes, (high - low, low))
    return work


def _best_hole(board: Board, atom: int, holes: list[tuple[int, int]]) -> int | None:
    size = board.shapes.size[atom]
    while holes and board.hole_end.get(holes[-1][1]) != sum(holes[-1]):
        holes.pop()
    first = bisect_left(holes, (size, 0))
    for index in chain(range(first, min(first + _CANDIDATES, len(holes))), range(len(holes))[-1:]):
        length, start = holes[index]
        site, end = start + board.shapes.gap_before(atom, start), start + length
        if board.hole_end.get(start) == end and site + size <= end:
            sides = ((site - start, board.atom_until(start)), (end - site - size, board.atom_from(end)))
            if all(not rest or rest >= SMALLEST_USEFUL_HOLE or beside is not None for rest, beside in sides):
                del holes[index]
                return start
    return None


def _cheapest_evictions(board: Board, atom: int, holes: list[tuple[int, int]]) -> list[int]:
    """Lighter atoms around one of the largest holes whose eviction makes it large enough."""
    options = []
    for length, start in reversed(holes[-_CANDIDATES:]):
        if board.hole_end.get(start) == (end := start + length) and (evicted := board.evictions_for(atom, start, end)):
            options.append(evicted)
            if len(options) == _SITES_COMPARED:
                break
    return min(options, key=len, default=[])
