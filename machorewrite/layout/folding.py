"""Shrinks `__unwind_info` after a packing. Neighbours with the same record share one entry, so atoms that had to move
anyway swap places, with others of their size, to sit beside their like.
"""

import numpy as np

from ..analysis.atoms import Atoms
from ..image.addresses import AddressMap
from ..support.columns import Ints, ints
from .packing import swap_towards_like

_ROUNDS, _SIZE_BITS = 2, 40


def folded(atoms: Atoms, move: AddressMap, zone: Ints, record: Ints) -> Ints:
    """Each atom's new start. `zone` is -1 for an atom that must keep its place, and `record` is its unwind encoding."""
    start = move(atoms.start)
    order = np.argsort(start)
    # An atom that gave up its padding holds a place that is too small for another.
    room, _ = atoms.room(start, move.entry_thunks, atoms.top(move))
    is_free = (start != atoms.start) & (zone >= 0) & (room >= atoms.size)
    is_free &= start + atoms.size <= atoms.end[-1]
    free = np.flatnonzero(is_free[order])
    group = zone[order[free]] << _SIZE_BITS | atoms.size[order[free]]
    # The groups take their turns in the order of their first places.
    _, first, group = np.unique(group, return_index=True, return_inverse=True)
    turn = np.argsort(first[group], kind="stable")
    group_end = np.searchsorted(first[group][turn], first[group][turn], "right")
    address, atom_at, kind = (
        np.pad(ints(each), 1, constant_values=-1) for each in (start[order], order, record[order])
    )
    columns = free[turn] + 1, group_end, kind, atom_at, address, atoms.modulus, atoms.residue
    for _ in range(_ROUNDS):
        swap_towards_like(*(column.data for column in columns))
    start[atom_at[1:-1]] = address[1:-1]
    return start
