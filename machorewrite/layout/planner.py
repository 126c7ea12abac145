"""Turns a list of atoms into an address map: chooses where they gather, and keeps every reference in reach."""

from typing import NamedTuple, Self

import numpy as np

from ..analysis.atoms import Atoms
from ..analysis.pins import FREE, REASONS, Reason
from ..analysis.survey import Analysis
from ..code import References, Role
from ..image.addresses import AddressMap
from ..image.model import PAGE_SIZE
from ..support.columns import (
    Column,
    Ints,
    Mask,
    among,
    blocks,
    distinct,
    ints,
    joined,
    latest,
    median,
    offsets_of,
    run_starts,
)
from ..support.records import record
from .folding import folded
from .packing import Packer, Packing, Problem

# Where a section is longer than a branch can reach, atoms move only within zones of this size.
_ZONE_SIZE = 4 << 20
_ROOM_IN_A_ZONE, _GUEST_ALIGNMENT = 8 << 10, 16
_FAR = 1 << 40
_WINDOW_CANDIDATES = 4096
_MOST_ROUNDS = 8
_FIRST_SPACE_ABOVE = 256


@record
class Layout:
    move: AddressMap
    shortfall: int
    """How many more bytes the code would need. The map is empty unless this is 0."""
    left_out: Ints
    """The listed atoms for which there was no room."""


class _Tethers(NamedTuple):
    """References between atoms, with how much longer and shorter each may get. Narrow, as they can be millions."""

    source: Column
    target: Column
    longer: Column
    shorter: Column

    @classmethod
    def of(cls, references: References, reached: Ints, reach: Ints, atoms: Atoms, atom_of: Ints) -> Self:
        source, target = atom_of[references.source], atom_of[reached]
        # An address that stays at a held entry does not follow the body.
        rows = np.flatnonzero((references.role == Role.ADDRESS) & (atoms.entry_held[target] != FREE))
        target[rows[references.target[rows] == atoms.start[target[rows]]]] = -1
        distance, most = references.target - references.site, np.iinfo(np.int32).max
        columns = source, target, (reach - distance).clip(-most, most), (reach + distance).clip(-most, most)
        return cls(*(column.astype(np.int32)[source != target] for column in columns))


class Planner:
    def __init__(self, analysis: Analysis, atoms: Atoms, packer: Packer, space_above: int = 0) -> None:
        """`space_above` is how far the last section may grow upward."""
        self._analysis, self._atoms, self._packer = analysis, atoms, packer
        functions, references = analysis.functions, analysis.references
        # Only a reference that could not span the whole image can go out of reach.
        extent = max(int(functions.end[-1]), int(references.target.max(initial=0))) - int(functions.start[0])
        self._tethers, longest, atom_of = [], _FAR, np.append(atoms.of_function, -1)
        for rows in blocks(len(references)):
            reach = analysis.cpu.reach(block := references[rows])
            longest = int(reach.min(initial=longest, where=block.role == Role.BRANCH))
            short = np.flatnonzero(reach < extent + (1 << 20))
            self._tethers.append(_Tethers.of(block[short], analysis.reached[rows][short], reach[short], atoms, atom_of))
        self._lowest, self._highest = self._ranges()
        self._stranded = ints()
        """Where listed atoms are pinned, or leave a thunk. Their pages are touched wherever the others gather."""

        lengths = ints([section.size for section in functions.sections])[atoms.section]
        self._zone = np.cumsum(run_starts(atoms.section, np.where(lengths > longest, atoms.start // _ZONE_SIZE, 0))) - 1
        self._first = int(np.searchsorted(atoms.section, functions.growing))
        self._zone -= self._zone[self._first]
        self._packed: dict[object, tuple[Packing, int]] = {}
        self._space_above = space_above if self._zone[-1] else 0
        # Only a zone that can grow has room for entry thunks.
        elsewhere = (self._zone > 0) & (atoms.pinned == FREE)
        if self._space_above >= _FIRST_SPACE_ABOVE:
            elsewhere &= self._zone != self._zone[-1]
        atoms.pinned[elsewhere] = atoms.entry_held[elsewhere]

    def room_for_guests(self, listed: Ints) -> int:
        """The growth that would let every zone give up a few atoms."""
        return int(self._guest_sizes(self._guests(listed)).sum())

    def plan(self, wanted: Ints, growth: int) -> Layout:
        """`growth` is how far the first section may grow downward. Pins atoms that cannot stay in reach."""
        atoms = self._atoms
        guests = self._guests(wanted) if growth >= self.room_for_guests(wanted) else ints()
        sizes = self._guest_sizes(guests)
        guest_start = atoms.start[self._first] - growth + offsets_of(sizes)
        guest_start += (atoms.residue[guests] - guest_start) % atoms.modulus[guests]
        growth -= int(sizes.sum())
        for _ in range(_MOST_ROUNDS):
            stays = (atoms.pinned[wanted] != FREE) | (atoms.entry_held[wanted] != FREE)
            self._stranded = atoms.start[wanted[stays]]
            listed = wanted[atoms.pinned[wanted] == FREE]
            start, left_out = atoms.start.copy(), []
            for zone in distinct(self._zone[listed]).tolist():
                rows, members = np.flatnonzero(self._zone == zone), listed[self._zone[listed] == zone]
                packing, count = self._pack_zone(zone, rows, members, among(rows, guests), 0 if zone else growth)
                if packing.shortfall:
                    return Layout(AddressMap(), packing.shortfall, ints())
                start[rows] = packing.start
                left_out.append(members[count:])
            start[guests] = guest_start
            strays = self._out_of_reach(start - atoms.start, listed)
            if not len(strays):
                return Layout(self._map(start), 0, joined(left_out))
            atoms.pinned[strays] = REASONS.index(Reason.REACH)
        return Layout(AddressMap(), 1, ints())

    def fold(self, move: AddressMap, listed: Ints) -> AddressMap:
        """A map with the listed atoms where they were, for which `__unwind_info` is smaller."""
        atoms, unwinding, zone = self._atoms, self._analysis.unwinding, self._zone.copy()
        zone[listed] = zone[self._guests(listed)] = -1
        start = folded(atoms, move, zone, unwinding.compact.at(atoms.start - unwinding.base)[0])
        return move if len(self._out_of_reach(start - atoms.start, listed)) else self._map(start)

    def _guests(self, listed: Ints) -> Ints:
        """Only the first zone can grow. The others get their free bytes by sending it atoms that can live anywhere."""
        atoms = self._atoms
        is_free = (
            (atoms.pinned == FREE)
            & (atoms.entry_held == FREE)
            & (atoms.section == atoms.section[self._first])
            & (self._zone > 0)
        )
        is_free &= among(self._zone, distinct(self._zone[listed])) & (
            self._lowest < atoms.start[self._first] - _ZONE_SIZE
        )
        is_free[listed] = False
        rows = np.flatnonzero(is_free & (atoms.size <= _ROOM_IN_A_ZONE) & (atoms.modulus <= _GUEST_ALIGNMENT))
        before = offsets_of(atoms.size[rows])
        return rows[before - before[latest(run_starts(self._zone[rows]))] < _ROOM_IN_A_ZONE]

    def _guest_sizes(self, guests: Ints) -> Ints:
        return (self._atoms.size[guests] + 2 * _GUEST_ALIGNMENT - 1) // _GUEST_ALIGNMENT * _GUEST_ALIGNMENT

    def _pack_zone(self, zone: int, rows: Ints, members: Ints, departed: Mask, growth: int) -> tuple[Packing, int]:
        """Also returns how many of the members it took. Few zones change from one round to the next."""
        key = zone, growth, members.tobytes(), departed.tobytes(), self._atoms.pinned[rows].tobytes()
        if key not in self._packed:
            count = len(members)
            above, space_above = 0, self._space_above if zone == self._zone[-1] else 0
            while (packing := self._pack(rows, members[:count] - rows[0], departed, growth, above)).shortfall and zone:
                if above < space_above:
                    above = min(max(above + 2 * packing.shortfall, 3 * above, _FIRST_SPACE_ABOVE), space_above)
                    continue
                # This zone cannot grow, but a slightly shorter list is a new chance.
                count -= max(min(3 * (len(members) - count), count // 3), len(members) // 64, 1)
                count = max(count, 0)
                if not count:
                    packing = Packing(self._atoms.start[rows], 0)
                    break
            self._packed[key] = packing, count
        return self._packed[key]

    def _ranges(self) -> tuple[Ints, Ints]:
        """Where each atom may start. Two atoms that can both move share the slack of a reference between them."""
        atoms = self._atoms
        is_mobile = np.append(atoms.pinned == FREE, False)
        down, up = np.full(len(atoms) + 1, _FAR), np.full(len(atoms) + 1, _FAR)
        for tethers in self._tethers:
            source, target, longer, shorter = map(ints, tethers)
            is_shared = is_mobile[source] & is_mobile[target]
            longer, shorter = longer >> is_shared, shorter >> is_shared
            for limit, atom, slack in (
                (down, source, longer),
                (up, source, shorter),
                (up, target, longer),
                (down, target, shorter),
            ):
                np.minimum.at(limit, atom, slack)
        return atoms.start - down[:-1], atoms.start + up[:-1]

    def _pack(self, rows: Ints, listed: Ints, departed: Mask, growth: int, above: int) -> Packing:
        atoms = self._atoms
        start, size, modulus, residue = atoms.start[rows], atoms.size[rows], atoms.modulus[rows], atoms.residue[rows]
        floor, ceiling = int(start[0]) - growth, int(start[-1] + size[-1])
        is_held = atoms.entry_held[rows] != FREE
        is_confined = (self._lowest[rows] > floor) | (self._highest[rows] < ceiling - size)
        fixed = (atoms.pinned[rows] != FREE) | is_held | is_confined
        fixed[listed] = fixed[departed] = False
        thunk_size = np.where(is_held & ~fixed, self._analysis.cpu.BRANCH_SIZE, 0)
        window = self._window(rows, listed, np.where(fixed, size, thunk_size), floor)
        return self._packer.pack(Problem(start, size, atoms.padding[rows], modulus, residue, fixed, thunk_size,
                                         listed.tolist(), departed, floor, window, above))  # fmt: skip

    def _window(self, rows: Ints, listed: Ints, staying: Ints, floor: int) -> int:
        """Where the listed atoms would cover the fewest pages, and of those places, where they evict the fewest."""
        start, size = self._atoms.start[rows], self._atoms.size[rows]
        needed = int(size[listed].sum())
        # Each obstacle also wastes some of the space before it.
        typical = min(median(size[listed]), 256)
        free = np.append(0, np.cumsum(size - staying))
        obstacles = np.append(0, np.cumsum(staying > 0))
        first = np.arange(0, len(rows), max(len(rows) // _WINDOW_CANDIDATES, 1))
        first = first[(free[first] + needed * 1.1 <= free[-1]) | (first == 0)]
        last = np.minimum(np.searchsorted(free, free[first] + needed), len(rows)) - 1
        low = np.where(first == 0, floor, start[first])
        high = low + needed + (start[last] - start[first]) - (free[last] - free[first])
        high += typical * (obstacles[last + 1] - obstacles[first])
        too_high = np.searchsorted(np.sort(self._highest[rows[listed]]), high)
        too_low = len(listed) - np.searchsorted(np.sort(self._lowest[rows[listed]]), low, "right")
        pages = (high - 1) // PAGE_SIZE - low // PAGE_SIZE + 1 + too_high + too_low
        stranded = distinct(self._stranded // PAGE_SIZE)
        pages -= np.searchsorted(stranded, (high - 1) // PAGE_SIZE, "right")
        pages += np.searchsorted(stranded, low // PAGE_SIZE)
        residents = staying == 0
        residents[listed] = False
        evicted = np.append(0, np.cumsum(residents))
        evicted = evicted[last + 1] - evicted[first]
        return int(low[(pages + evicted / (evicted.max() + 1)).argmin()])

    def _out_of_reach(self, moved_by: Ints, listed: Ints) -> Ints:
        atoms, distance = self._atoms, np.append(moved_by, 0)
        parts = []
        for source, target, longer, shorter in self._tethers:
            change = distance.take(target) - distance.take(source)
            broken = (change > longer) | (-change > shorter)
            parts += [source[broken], target[broken]]
        ends = joined(parts)
        is_listed = np.zeros(len(distance), bool)
        is_listed[listed] = True
        blamed = ends[is_listed[ends]]
        return blamed if len(blamed) else ends[(ends >= 0) & (atoms.pinned[ends] == FREE)]

    def _map(self, start: Ints) -> AddressMap:
        atoms = self._atoms
        moves = start != atoms.start
        kept = atoms.start[moves & (atoms.entry_held != FREE)]
        return AddressMap(atoms.start[moves], atoms.end[moves], (start - atoms.start)[moves], kept)
