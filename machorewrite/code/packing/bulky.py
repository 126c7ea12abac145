"""Large and strictly aligned units choose their holes first, while there is still a choice."""

from bisect import bisect_left, insort

from .board import Board
from .window import SMALLEST_USEFUL_HOLE

_BULKY_SIZE, _BULKY_GRAINS = 768, 16
_CANDIDATES, _SITES_COMPARED = 256, 8


def is_bulky(board: Board, unit: int) -> bool:
    return board.shapes.size[unit] >= _BULKY_SIZE or board.shapes.modulus[unit] >= _BULKY_GRAINS * board.grain


def place_bulky(board: Board, also: int | None = None) -> int:
    """Returns a measure of its work: the units and holes that it may have looked at."""
    shapes, pool = board.shapes, board.pool.units()
    waiting = sorted((unit for unit in pool if unit == also or is_bulky(board, unit)), key=shapes.weight)
    holes = sorted((end - start, start) for start, end in board.hole_end.items())
    work = len(pool) + len(holes)
    while waiting:
        unit, work = waiting.pop(), work + min(len(holes), _CANDIDATES)
        if (start := _best_hole(board, unit, holes)) is None:
            for other in _cheapest_evictions(board, unit, holes):
                start = board.evict(other)[0]
                if is_bulky(board, other):
                    insort(waiting, other, key=shapes.weight)
        if start is not None:
            start, end = board.take(start)
            site = start + shapes.gap_before(unit, start)
            board.pool.discard(unit)
            board.host([(unit, site)], site)
            for low, high in (board.open(start, site), board.open(site + shapes.size[unit], end)):
                insort(holes, (high - low, low))
    return work


def _best_hole(board: Board, unit: int, holes: list[tuple[int, int]]) -> int | None:
    size = board.shapes.size[unit]
    while holes and board.hole_end.get(holes[-1][1]) != sum(holes[-1]):
        holes.pop()
    first = bisect_left(holes, (size, 0))
    for index in [*range(first, min(first + _CANDIDATES, len(holes))), *range(len(holes))[-1:]]:
        length, start = holes[index]
        site, end = start + board.shapes.gap_before(unit, start), start + length
        if board.hole_end.get(start) == end and site + size <= end:
            sides = ((site - start, board.unit_until(start)), (end - site - size, board.unit_from(end)))
            if all(not rest or rest >= SMALLEST_USEFUL_HOLE or beside is not None for rest, beside in sides):
                del holes[index]
                return start
    return None


def _cheapest_evictions(board: Board, unit: int, holes: list[tuple[int, int]]) -> list[int]:
    """Lighter units around one of the largest holes whose eviction makes it large enough."""
    options = []
    for length, start in reversed(holes[-_CANDIDATES:]):
        if board.hole_end.get(start) == start + length and (evicted := _evictions(board, unit, start, start + length)):
            options.append(evicted)
            if len(options) == _SITES_COMPARED:
                break
    return min(options, key=len, default=[])


def _evictions(board: Board, unit: int, start: int, end: int) -> list[int]:
    shapes, evicted = board.shapes, []
    while start + shapes.gap_before(unit, start) + shapes.size[unit] > end:
        lighter = [other for other in board.neighbours(start, end) if shapes.weight(other) < shapes.weight(unit)]
        if not lighter:
            return []
        evicted.append(other := max(lighter, key=shapes.weight))
        if other == board.unit_from(end):
            end = board.hole_end.get(end + shapes.size[other], end + shapes.size[other])
        else:
            start = board.hole_start.get(start - shapes.size[other], start - shapes.size[other])
    return evicted
