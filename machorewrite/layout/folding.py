"""Shrinks `__unwind_info` after a packing. Neighbours with the same record share one entry, so atoms that had to move
anyway swap places, with others of their size, to sit beside their like.
"""

import numpy as np

from ..analysis.atoms import Atoms
from ..image.addresses import AddressMap
from ..support.columns import Ints

_PARTNERS_TRIED, _ROUNDS = 48, 2


def folded(atoms: Atoms, move: AddressMap, zone: Ints, record: Ints) -> Ints:
    """Each atom's new start. `zone` is -1 for an atom that must keep its place, and `record` is its unwind encoding."""
    start = move(atoms.start)
    order = np.argsort(start)
    # An atom that gave up its padding holds a place that is too small for another.
    room, _ = atoms.room(start, move.entry_thunks, atoms.top(move))
    is_free = (start != atoms.start) & (zone >= 0) & (room >= atoms.size)
    is_free &= start + atoms.size <= atoms.end[-1]
    address, atom_at, kind = start[order].tolist(), order.tolist(), [*record[order].tolist(), -1]
    modulus, residue = atoms.modulus.tolist(), atoms.residue.tolist()
    by_size: dict[tuple[int, int], list[int]] = {}
    free = np.flatnonzero(is_free[order])
    for place, key in zip(free.tolist(), zip(zone[order[free]].tolist(), atoms.size[order[free]].tolist())):
        by_size.setdefault(key, []).append(place)

    def fits(place: int, other: int) -> bool:
        return address[place] % modulus[atom_at[other]] == residue[atom_at[other]]

    for places in [*by_size.values()] * _ROUNDS:
        for index, one in enumerate(places):
            mine, here = kind[one], (kind[one - 1], kind[one + 1])
            for other in () if here == (mine, mine) else places[index + 1 : index + 1 + _PARTNERS_TRIED]:
                if (theirs := kind[other]) == mine:
                    continue
                if theirs not in here and kind[other - 1] != mine and kind[other + 1] != mine:
                    continue
                there = kind[other - 1], kind[other + 1]
                gain = here.count(theirs) + there.count(mine) - here.count(mine) - there.count(theirs)
                if gain > 0 and other > one + 1 and fits(one, other) and fits(other, one):
                    kind[one], kind[other], mine = theirs, mine, theirs
                    atom_at[one], atom_at[other] = atom_at[other], atom_at[one]
    start[atom_at] = address
    return start
