"""Swaps atoms of one size, so that more of them sit beside their like."""

from __future__ import annotations

from ...support import cython
from ...support.cython import Cells, Int

_PARTNERS_TRIED = cython.declare(Int, 48)


def swap_towards_like(
    places: Cells, group_end: Cells, kind: Cells, atom_at: Cells, address: Cells, modulus: Cells, residue: Cells
) -> None:
    """Each row of `places` may swap with the later ones before its `group_end`.

    `kind`, `atom_at` and `address` are by place, and the first and last places are nobody's. The rest are by atom.
    """
    row: Int
    later: Int
    for row in range(len(places)):
        one: Int = places[row]
        mine: Int = kind[one]
        left: Int = kind[one - 1]
        right: Int = kind[one + 1]
        if left == mine and right == mine:
            continue
        for later in range(row + 1, min(row + 1 + _PARTNERS_TRIED, group_end[row])):
            other: Int = places[later]
            theirs: Int = kind[other]
            if theirs == mine or other == one + 1:
                continue
            gain: Int = (left == theirs) + (right == theirs) + (kind[other - 1] == mine) + (kind[other + 1] == mine)
            if not gain:
                continue
            gain -= (left == mine) + (right == mine) + (kind[other - 1] == theirs) + (kind[other + 1] == theirs)
            atom: Int = atom_at[one]
            partner: Int = atom_at[other]
            if (
                gain > 0
                and address[one] % modulus[partner] == residue[partner]
                and address[other] % modulus[atom] == residue[atom]
            ):
                kind[one], kind[other], mine = theirs, mine, theirs
                atom_at[one], atom_at[other] = partner, atom
