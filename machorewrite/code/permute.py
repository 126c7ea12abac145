"""Applies an address map that rearranges functions, and proves that every reference followed."""

from dataclasses import replace

import numpy as np

from ..columns import Ints, among, blocks, joined
from ..errors import SelfCheckError
from ..image.addresses import AddressMap
from ..image.model import Image
from .analysis import Analysis
from .instructions import References, Role
from .units import Units
from .unwind_space import grow_code_downward


def permute(image: Image, analysis: Analysis, units: Units, move: AddressMap) -> AddressMap:
    """Moves the code, and patches what refers to it. Returns the map with the padding that was given up marked."""
    cpu = analysis.cpu
    distance = move(units.start) - units.start
    top, last = units.top(move), analysis.functions.sections[-1]
    length = _lengths(units, distance, move.kept_entries, cpu.BRANCH_SIZE, top)
    image.edit()[last.offset + last.size : last.offset + top - last.addr] = cpu.FILLER
    last.size = top - last.addr
    grow_code_downward(image, analysis.functions.sections[0], int((units.start + distance).min()))
    moved = np.flatnonzero(distance)
    _copy(image, units.start[moved], distance[moved], units.size[moved], length[moved], cpu.FILLER)
    cpu.write_branches(image, move.kept_entries, move(move.kept_entries))
    by_function = np.append(distance[units.of_function], 0)
    references, has_moved = analysis.references, by_function != 0
    for rows in blocks(len(references)):
        changed = rows.start + np.flatnonzero(has_moved[references.source[rows]] | has_moved[analysis.reached[rows]])
        new = _moved_references(analysis, changed, move, by_function)
        cpu.patch(image, new[(new.site != references.site[changed]) | (new.target != references.target[changed])])
    for fields in analysis.fields:
        fields.apply(image, move)

    def lost_among(rows: slice) -> Ints:
        new = _moved_references(analysis, rows, move, by_function)
        return new.site[cpu.read_targets(image, new) != new.target]

    lost = joined(list(map(lost_among, blocks(len(references)))))
    if len(lost):
        raise SelfCheckError(f"the instruction now at {image.describe(int(lost[0]))} has lost its target")
    if not all(fields.holds(image, move) for fields in analysis.fields):
        raise SelfCheckError("a relative pointer has lost its target")
    return replace(move, kept_end=move.start + length[moved])


def _lengths(units: Units, distance: Ints, kept_entries: Ints, branch_size: int, top: int) -> Ints:
    """How much of each unit fits at its new address. Proves that no two collide in more than padding."""
    room, branch_room = units.room(units.start + distance, kept_entries, top)
    length = np.minimum(room, units.size)
    misaligned = units.start + distance & units.modulus - 1 != units.residue
    if (length < units.size - units.padding).any() or (branch_room < branch_size).any() or misaligned.any():
        raise SelfCheckError("the new layout overlaps or misaligns a function")
    return length


def _copy(image: Image, start: Ints, distance: Ints, size: Ints, length: Ints, filler: int) -> None:
    data = image.edit().data
    source, destination = image.file_offsets(start).tolist(), image.file_offsets(start + distance).tolist()
    pieces = [bytes(data[at : at + count]) for at, count in zip(source, length.tolist())]
    blank = memoryview(bytes([filler]) * int(size.max(initial=0)))
    for at, count in zip(source, size.tolist()):
        data[at : at + count] = blank[:count]
    for at, piece in zip(destination, pieces):
        data[at : at + len(piece)] = piece


def _moved_references(analysis: Analysis, chosen: Ints | slice, move: AddressMap, distance: Ints) -> References:
    """`distance` is by function, with a last row for addresses outside all."""
    old = analysis.references[chosen]
    target = old.target + distance[analysis.reached[chosen]]
    if len(move.kept_entries):
        rows = np.flatnonzero(old.role == Role.ADDRESS)
        rows = rows[among(old.target[rows], move.kept_entries)]
        target[rows] = old.target[rows]
    partner, rows = old.partner.copy(), np.flatnonzero(old.partner >= 0)
    partner[rows] = move(old.partner[rows])
    return replace(old, site=old.site + distance[old.source], target=target, partner=partner)
