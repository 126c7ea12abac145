"""Shrinks `__unwind_info` after a packing. Neighbours with the same record share one entry, so units that had to move
anyway swap places, with others of their size, to sit beside their like.
"""

import numpy as np

from ..columns import Ints
from ..image.addresses import AddressMap
from .units import Units

_PARTNERS_TRIED, _ROUNDS = 48, 2


def folded(units: Units, move: AddressMap, zone: Ints, record: Ints) -> Ints:
    """Each unit's new start. `zone` is -1 for a unit that must keep its place, and `record` is its unwind encoding."""
    start = move(units.start)
    order = np.argsort(start)
    # A unit that gave up its padding holds a place that is too small for another.
    room, _ = units.room(start, move.kept_entries, units.top(move))
    is_free = (start != units.start) & (zone >= 0) & (room >= units.size)
    is_free &= start + units.size <= units.end[-1]
    address, unit_at, kind = start[order].tolist(), order.tolist(), [*record[order].tolist(), -1]
    modulus, residue = units.modulus.tolist(), units.residue.tolist()
    by_size: dict[tuple[int, int], list[int]] = {}
    for place in np.flatnonzero(is_free[order]).tolist():
        by_size.setdefault((int(zone[unit_at[place]]), int(units.size[unit_at[place]])), []).append(place)

    def fits(place: int, other: int) -> bool:
        return address[place] % modulus[unit_at[other]] == residue[unit_at[other]]

    for places in [*by_size.values()] * _ROUNDS:
        for index, one in enumerate(places):
            for other in places[index + 1 : index + 1 + _PARTNERS_TRIED]:
                if (mine := kind[one]) == (theirs := kind[other]):
                    continue
                here, there = (kind[one - 1], kind[one + 1]), (kind[other - 1], kind[other + 1])
                gain = here.count(theirs) + there.count(mine) - here.count(mine) - there.count(theirs)
                if gain > 0 and other > one + 1 and fits(one, other) and fits(other, one):
                    kind[one], kind[other] = kind[other], kind[one]
                    unit_at[one], unit_at[other] = unit_at[other], unit_at[one]
    start[unit_at] = address
    return start
