"""Gathers listed functions, asking for as little room as will do.

It tries the code's own bytes, then the padding beside it, then a shift. Failing those, it honours less of the list.
"""

from collections.abc import Callable

import numpy as np

from ..analysis.atoms import Atoms
from ..analysis.pins import FREE, Reason
from ..analysis.sliding import slid
from ..analysis.survey import Analysis, analyse
from ..code import References, Role
from ..edit.header_space import missing_room
from ..edit.permute import permute
from ..edit.shift import plan_shift, shift, shift_as_planned
from ..edit.unwind_space import find_unwind_space, lift_unwind_info, space_below, store_unwind_info
from ..image import identity
from ..image.addresses import AddressMap
from ..image.model import Image
from ..image.sections import unwind_section
from ..macho.commands import Section
from ..macho.unwind import write_unwind_info
from ..metadata.interface import Metadata
from ..metadata.unwinding import move_unwind_offsets
from ..support import RewriteError
from ..support.background import Background
from ..support.columns import Ints, ints, joined, octets, round_up
from ..support.records import record
from .packing import Packer
from .planner import Planner

_GROWTH_STEP = 16
_MOST_SHIFTS = 2
# Past this many moved atoms, avoiding a shift costs seconds and saves a fraction of a percent of the file.
_MOST_FOLDED = 15_000
_RESERVE = 512
_MOST_GROWTH_ATTEMPTS, _FIRST_GROWTH = 8, 256


@record
class Arrangement:
    """Addresses are those before `move`, and after any shift."""

    analysis: Analysis
    atoms: Atoms
    move: AddressMap
    unwind_info: "NewUnwindInfo"
    left_out: Ints
    """The listed atoms for which there was no room."""

    def apply(self, image: Image) -> None:
        """Uses up the analysis."""
        if not self.move:
            return
        analysis, unwind_info = self.analysis, self.unwind_info
        if unwind_info.section:
            lift_unwind_info(image, unwind_info.section)
        identity.record_move(image, permute(image, analysis, self.atoms, self.move))
        analysis.references.clear()
        while analysis.metadata:
            kind = analysis.metadata.pop(0)
            (unwind_info if kind is analysis.unwinding else kind).apply(self.move)


class NewUnwindInfo(Metadata):
    """Stands in for the unwind tables in a move that reorders them. With no section, only `__eh_frame` follows."""

    def __init__(self, analysis: Analysis, section: Section | None = None, content: bytes = b"") -> None:
        super().__init__(analysis.unwinding.image)
        self.analysis, self.section, self.content, self.fields = analysis, section, content, analysis.unwinding.fields
        self.needs_shift = False
        """That shift comes after the move, so that the analysis need not be repeated."""

    def apply(self, move: AddressMap) -> None:
        super().apply(move)
        if not self.section:
            return
        image, functions = self.image, self.analysis.functions
        content, later = octets(self.content).copy(), AddressMap()
        if self.needs_shift:
            later = shift(image, missing_room(image, _RESERVE, len(content)), "__unwind_info")
            move_unwind_offsets(content, image.base, later)
        store_unwind_info(image, self.section, content.tobytes())
        starts = functions.start[functions.movable & ~self.analysis.is_prefix]
        self.analysis.unwinding.check(lambda addresses: later(move(addresses)), starts)


def arrange(image: Image, listed: Callable[[], Ints], pinned: Callable[[], Ints]) -> Arrangement:
    """The callables give current addresses, which a shift changes. Only a shift edits the image."""
    shifts, analysis, packer = 0, analyse(image).narrowed(), Packer()
    while True:
        attempt = _Attempt(image, analysis, packer, listed(), pinned())
        with Background(image.prepare_edit):
            arrangement = attempt.fit(len(attempt.listed))
        if arrangement:
            return arrangement
        wanted = attempt.wanted
        to_header = attempt.plan_shift(wanted, "code") if shifts < _MOST_SHIFTS and attempt.shift_would_help else None
        if to_header is None:
            return attempt.fit_fewer()
        del attempt
        move = shift_as_planned(image, wanted, "code", to_header, analysis.metadata)
        carried = slid(analysis, image, move)
        del analysis  # It is as large as the next one.
        analysis = carried or analyse(image).narrowed()
        shifts += 1


def _space_above(image: Image, analysis: Analysis) -> int:
    """Code in a segment of its own has nothing free below it, but it has the rest of its last page."""
    code = analysis.functions.sections[-1]
    segment = next(segment for segment in image.segments if code in segment.sections)
    is_last = all(other.end <= code.end for other in segment.sections)
    if segment is image.first_segment or not is_last or code in analysis.pins.bounded:
        return 0
    return max(segment.vmaddr + min(segment.filesize, segment.vmsize) - code.end, 0)


def _with_top(move: AddressMap, atoms: Atoms) -> AddressMap:
    """Also takes the end of the code to where it will be, for the records that mark it."""
    old, new = int(atoms.end[-1]), atoms.top(move)
    if new == old:
        return move
    columns = zip((move.start, move.end, move.distance), (old, new, new - old))
    start, end, distance = (np.append(column, row) for column, row in columns)
    return AddressMap(start, end, distance, move.entry_thunks)


class _Attempt:
    def __init__(self, image: Image, analysis: Analysis, packer: Packer, addresses: Ints, pinned: Ints) -> None:
        analysis.pins.pin_at(pinned, Reason.USER)
        self.image, self.analysis, self.atoms = image, analysis, Atoms.of(analysis)
        self._growing = analysis.functions.sections[analysis.functions.growing]
        self.planner = Planner(analysis, self.atoms, packer, _space_above(image, analysis))
        functions = analysis.functions.index(addresses)
        self.listed = self._with_their_tables(self.atoms.of_function[functions[functions >= 0]])
        self.wanted = 0
        """After a failure: the bytes that the code lacked."""
        self._is_refused = self._is_last_resort = False

    @property
    def shift_would_help(self) -> bool:
        code, unwind_info = self._growing, unwind_section(self.image)
        is_first = code is next(section for section in self.image.sections if section is not unwind_info)
        can_grow = is_first and code not in self.analysis.pins.bounded
        return self.wanted > 0 and can_grow and code in self.image.first_segment.sections

    def fit_fewer(self) -> Arrangement:
        """The last resort: no entry thunks, and as much of the list as then fits."""
        self._is_last_resort = True
        self.atoms.pinned[:] = np.where(self.atoms.pinned == FREE, self.atoms.entry_held, self.atoms.pinned)
        count = len(self.listed)
        while not (arrangement := self.fit(count)):
            count = count * 3 // 4
        return arrangement

    def fit(self, count: int) -> Arrangement | None:
        """The first `count` listed atoms, within the room that there is now."""
        image, atoms, listed = self.image, self.atoms, self.listed[:count]
        code = self._growing
        available = 0 if code in self.analysis.pins.bounded else space_below(image, code) // _GROWTH_STEP * _GROWTH_STEP
        leaves_branch = (
            (atoms.entry_held != FREE) & (atoms.pinned == FREE) & (atoms.section == self.analysis.functions.growing)
        )
        branches = np.count_nonzero(leaves_branch[listed])
        growth = round_up(int(branches) * self.analysis.cpu.BRANCH_SIZE, _GROWTH_STEP)
        guests = self.planner.room_for_guests(listed)
        if growth + guests <= available or not self._is_last_resort:
            growth += guests
        for _ in range(_MOST_GROWTH_ATTEMPTS):
            if growth > available and guests:
                self.wanted = growth - available + _RESERVE
                return None
            layout = self.planner.plan(listed, growth)
            if not layout.shortfall:
                break
            least = _FIRST_GROWTH if growth or layout.shortfall == 1 else 0
            needed = round_up(max(growth + 2 * layout.shortfall, 3 * growth, least), _GROWTH_STEP)
            growth = needed if growth >= available else min(needed, available)
        if layout.shortfall or growth > available:
            self.wanted = growth - available + _RESERVE
            return None
        move, unwind_info = layout.move, NewUnwindInfo(self.analysis)
        if move and len(self.analysis.unwinding.compact.start) and (section := unwind_section(image)):
            content = self._unwind_info(move)
            if (
                not find_unwind_space(image, section, len(content), code.addr - growth)
                and len(move.start) < _MOST_FOLDED
            ):
                content = self._unwind_info(move := self.planner.fold(move, listed))
            needs_shift = not find_unwind_space(image, section, len(content), code.addr - growth)
            if needs_shift and (
                section not in image.first_segment.sections or self.plan_shift(len(content), "__unwind_info") is None
            ):
                self.wanted = 0
                return None
            unwind_info = NewUnwindInfo(self.analysis, section, content)
            unwind_info.needs_shift = needs_shift
        return Arrangement(self.analysis, atoms, move, unwind_info, joined([self.listed[count:], layout.left_out]))

    def _unwind_info(self, move: AddressMap) -> bytes:
        cuts = joined([self.atoms.start, ints([section.end for section in self.analysis.functions.sections])])
        return write_unwind_info(self.analysis.unwinding.moved(_with_top(move, self.atoms), cuts), self.image.is_x86_64)

    def plan_shift(self, size: int, purpose: str) -> References | None:
        """The instructions that refer to the Mach header, or None if the image cannot shift."""
        if not self._is_refused:
            try:
                return plan_shift(self.image, size + _RESERVE, purpose)[1]
            except RewriteError as refusal:
                self.image.warnings.append(str(refusal))
                self._is_refused = True
        return None

    def _with_their_tables(self, listed: Ints) -> Ints:
        """Each listed atom once, followed by any jump table of its that lies apart from it."""
        analysis, atoms = self.analysis, self.atoms
        rank = np.full(len(atoms), len(listed))
        np.minimum.at(rank, listed, np.arange(len(listed)))
        if analysis.is_table.any():
            rows = np.flatnonzero(analysis.is_table[analysis.reached] & (analysis.references.role == Role.ADDRESS))
            rows = rows[analysis.reached[rows] >= 0]
            users, tables = (atoms.of_function[f] for f in (analysis.references.source[rows], analysis.reached[rows]))
            np.minimum.at(rank, tables, rank[users])
        chosen = np.flatnonzero(rank < len(listed))
        return chosen[np.lexsort((listed[rank[chosen]] != chosen, rank[chosen]))]
