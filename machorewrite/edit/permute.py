"""Applies an address map that rearranges functions, and proves that every reference followed."""

from dataclasses import replace

import numpy as np

from ..analysis.atoms import Atoms
from ..analysis.survey import Analysis
from ..code import References, Role
from ..image.addresses import AddressMap
from ..image.model import Image
from ..support import SelfCheckError
from ..support.columns import Ints, among, blocks, distinct, joined
from .unwind_space import grow_code_downward

_ATOMS_AT_ONCE = 1 << 13


def permute(image: Image, analysis: Analysis, atoms: Atoms, move: AddressMap) -> AddressMap:
    """Moves the code, and patches what refers to it. Returns the map with the padding that was given up marked."""
    cpu = analysis.cpu
    distance = move(atoms.start) - atoms.start
    top, last = atoms.top(move), analysis.functions.sections[-1]
    length = _lengths(atoms, distance, move.entry_thunks, cpu.BRANCH_SIZE, top)
    image.edit()[last.offset + last.size : last.offset + top - last.addr] = cpu.FILLER
    last.size = top - last.addr
    growing = analysis.functions.growing
    lowest = int((atoms.start + distance)[atoms.section >= growing].min())
    grow_code_downward(image, analysis.functions.sections[growing], lowest)
    moved = np.flatnonzero(distance)
    _copy(image, atoms.start[moved], distance[moved], atoms.size[moved], length[moved], cpu.FILLER)
    cpu.write_branches(image, move.entry_thunks, move(move.entry_thunks))
    by_function = np.append(distance[atoms.of_function], 0)
    references, has_moved = analysis.references, by_function != 0
    for rows in blocks(len(references)):
        changed = rows.start + np.flatnonzero(has_moved[references.source[rows]] | has_moved[analysis.reached[rows]])
        new = _moved_references(analysis, changed, move, by_function)
        cpu.patch(image, new[(new.site != references.site[changed]) | (new.target != references.target[changed])])

    def lost_among(rows: slice) -> Ints:
        new = _moved_references(analysis, rows, move, by_function)
        return new.site[cpu.read_targets(image, new) != new.target]

    lost = joined(list(map(lost_among, blocks(len(references)))))
    if len(lost):
        raise SelfCheckError(f"the instruction now at {image.describe(int(lost[0]))} has lost its target")
    return replace(move, kept_end=move.start + length[moved])


def _lengths(atoms: Atoms, distance: Ints, entry_thunks: Ints, branch_size: int, top: int) -> Ints:
    """How much of each atom fits at its new address. Proves that no two collide in more than padding."""
    room, branch_room = atoms.room(atoms.start + distance, entry_thunks, top)
    length = np.minimum(room, atoms.size)
    misaligned = atoms.start + distance & atoms.modulus - 1 != atoms.residue
    if (length < atoms.size - atoms.padding).any() or (branch_room < branch_size).any() or misaligned.any():
        raise SelfCheckError("the new layout overlaps or misaligns a function")
    return length


def _copy(image: Image, start: Ints, distance: Ints, size: Ints, length: Ints, filler: int) -> None:
    """Fills the new places from the lowest up, so that few atoms are held aside at a time."""
    data, source, destination = image.edit().data, image.file_offsets(start), image.file_offsets(start + distance)
    by_source, by_destination = np.argsort(source, kind="stable"), np.argsort(destination)
    blank, first = memoryview(bytes([filler]) * int(size.max(initial=0))), 0
    aside: dict[int, bytes] = {}
    is_lifted, sorted_source = np.zeros(len(start), bool), source[by_source]
    for block in blocks(len(start), _ATOMS_AT_ONCE):
        placed = by_destination[block]
        last = int(np.searchsorted(sorted_source, (destination[placed] + length[placed]).max()))
        rows = distinct(joined([by_source[first:last], placed]))
        rows, first = rows[~is_lifted[rows]], last
        is_lifted[rows] = True
        for row, at, kept, whole in zip(*(each.tolist() for each in (rows, source[rows], length[rows], size[rows]))):
            aside[row], data[at : at + whole] = bytes(data[at : at + kept]), blank[:whole]
        for row, at, kept in zip(placed.tolist(), destination[placed].tolist(), length[placed].tolist()):
            data[at : at + kept] = aside.pop(row)


def _moved_references(analysis: Analysis, chosen: Ints | slice, move: AddressMap, distance: Ints) -> References:
    """`distance` is by function, with a last row for addresses outside all."""
    old = analysis.references[chosen]
    target = old.target + distance[analysis.reached[chosen]]
    if len(move.entry_thunks):
        rows = np.flatnonzero(old.role == Role.ADDRESS)
        rows = rows[among(old.target[rows], move.entry_thunks)]
        target[rows] = old.target[rows]
    partner, rows = old.partner.copy(), np.flatnonzero(old.partner >= 0)
    partner[rows] = move(old.partner[rows])
    return replace(old, site=old.site + distance[old.source], target=target, partner=partner)
