"""Lays copies of listed functions, or of the parts of them that ran, below the code. docs/copies.md has the shapes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...analysis.atoms import Atoms
from ...analysis.pins import Reason
from ...analysis.survey import analyse
from ...code import Role
from ...image import identity
from ...image.copies import Copies
from ...image.model import PAGE_SIZE, Image
from ...image.section_kinds import COPIES
from ...image.validation import first_content
from ...inputs.block_comments import Ranges
from ...macho.commands import SECTION_HEADER_SIZE
from ...support import RewriteError, SelfCheckError
from ...support.columns import Ints, among, distinct, first_rows, ints
from .. import copied_unwinding
from ..code_space import add_code_section, write_bytes
from ..header_space import missing_room
from ..shift import plan_shift, shift
from ..unwind_space import HEADER_RESERVE
from . import arm64, choice, x86_64
from .model import SECTION_ALIGNMENT, Code, Subjects, Why
from .redirecting import entry_map, name_copies, redirect


class Note(NamedTuple):
    why: Why
    reason: str


@dataclass(frozen=True)
class Outcome:
    """Addresses are today's. The notes are by position in the list."""

    start: Ints
    end: Ints
    """The old body of each listed function."""
    functions: int
    left: dict[int, Note]
    whole: dict[int, Note]
    copies: Copies = field(default_factory=Copies)
    stranded: Ints = field(default_factory=ints)
    kept: Ints = field(default_factory=ints)
    """The old entries that pointers still lead to, though they have copies."""


def copy_functions(
    image: Image, listed: Callable[[], Ints], ranges: list[Ranges | None], pinned: Callable[[], Ints]
) -> Outcome:
    """The callables give current addresses, which a shift changes. `ranges` has None for a whole function."""
    plan = _Plan(image, listed(), ranges, pinned())
    while plan.code and (missing := plan.missing_room(plan.code)) > 0:
        try:
            plan_shift(image, missing, "copies")
        except RewriteError as refusal:
            image.warnings.append(str(refusal))
            while plan.code and plan.missing_room(plan.code) > 0:
                plan.shorten()
            break
        del plan  # Its analysis is as large as the next one.
        shift(image, missing, "copies")
        plan = _Plan(image, listed(), ranges, pinned())
    return plan.apply()


def _pages(code: Code) -> int:
    return int((code.copies.end[-1] - 1) // PAGE_SIZE - code.copies.entry[0] // PAGE_SIZE) + 1


class _Plan:
    def __init__(self, image: Image, addresses: Ints, ranges: list[Ranges | None], pinned: Ints) -> None:
        self.image, self.analysis = image, analyse(image).narrowed()
        self.analysis.pins.pin_at(pinned, Reason.USER)
        self.atoms, self.function = Atoms.of(self.analysis), self.analysis.functions.index(addresses)
        is_gate = choice.gates(image, self.analysis)[self.function].tolist()
        self.ranges = [None if whole else each for each, whole in zip(ranges, is_gate)]
        self.left: dict[int, Note] = {}
        self.whole: dict[int, Note] = {}
        self._take_notes()
        ran = self.analysis.functions.mask(self.function[[row for row, each in enumerate(ranges) if each]])
        self._changes_address = choice.may_change_address(image, self.analysis, self.atoms, ran)
        formed = self.analysis.reached[self.analysis.references.role == Role.ADDRESS]
        self._is_taken = self.analysis.is_pointed_to | self.analysis.functions.mask(formed)
        self.rows = ints([row for row in first_rows(self.function).tolist() if row not in self.left])
        self.code = self._lay_out()
        if self.code and any(ranges):
            self._leave_beside_stubs(self.code)
            self._fill_last_page(self.code)

    def _fill_last_page(self, code: Code) -> None:
        """No two launches are quite alike, and the rest of that page costs nothing. Some is kept for added branches."""
        size = int(code.copies.end[-1] - code.copies.entry[0])
        spare = min(-size % PAGE_SIZE * 7 // 8, size // 8)
        if size > PAGE_SIZE and (fuller := self._lay_out(spare)) and _pages(fuller) <= _pages(code):
            self.code = fuller

    def _leave_beside_stubs(self, code: Code) -> None:
        """Only where that saves a page of copies."""
        functions, rows = self.analysis.functions, self.rows
        pages = distinct(functions.start[functions.is_stub] // PAGE_SIZE)[:1]
        stays = among(functions.start[self.function[rows]] // PAGE_SIZE, pages)
        stays &= among((functions.end[self.function[rows]] - 1) // PAGE_SIZE, pages)
        size = int(code.copies.end[-1] - code.copies.entry[0])
        if size <= PAGE_SIZE or functions.size[self.function[rows[stays]]].sum() < (size - 1) % PAGE_SIZE:
            return
        self.rows = rows[~stays]
        if (fewer := self._lay_out()) and _pages(fewer) < _pages(code):
            self.code = fewer
            self.left |= dict.fromkeys(rows[stays].tolist(), Note(Why.IN_PLACE, Why.IN_PLACE.value))
        else:
            self.rows = rows

    def _take_notes(self) -> None:
        image, functions, atoms = self.image, self.analysis.functions, self.atoms
        for why, which in choice.hindrances(image, self.analysis, atoms).items():
            for row in np.flatnonzero(which[self.function]).tolist():
                self.left.setdefault(row, Note(why, why.value))
        units, unit = (atoms, atoms.of_function[self.function]) if image.is_x86_64 else (functions, self.function)
        obstacles = copied_unwinding.obstacles(image, units.start[unit], units.end[unit])
        for reason, which in obstacles.items():
            for row in np.flatnonzero(which).tolist():
                self.left.setdefault(row, Note(Why.UNWIND, reason))

    def _lay_out(self, spare: int = 0) -> Code | None:
        if not len(self.rows):
            return None
        image, analysis, atoms, function = self.image, self.analysis, self.atoms, self.function[self.rows]
        # A program may keep flags in the low bits of a function's address.
        is_aligned = (self._changes_address & self._is_taken)[function]
        modulus = np.where(is_aligned, atoms.modulus[atoms.of_function[function]], analysis.cpu.INSTRUCTION_ALIGNMENT)
        subjects = Subjects(function, [self.ranges[row] for row in self.rows.tolist()], modulus)
        top = image.base + first_content(image.segments)
        takers = np.sort(analysis.references.site[choice.takers(analysis, self._changes_address)])
        if image.is_x86_64:
            return x86_64.lay_out(analysis, atoms, subjects, top, takers)
        return arm64.lay_out(image, analysis, subjects, top, takers, choice.labels(image, analysis, atoms), spare)

    def _size(self, code: Code) -> int:
        """From the start of the copies up to what lies above them."""
        start = int(code.copies.entry[0]) // SECTION_ALIGNMENT * SECTION_ALIGNMENT
        return self.image.base + first_content(self.image.segments) - start

    def missing_room(self, code: Code) -> int:
        contents = self._size(code) + SECTION_ALIGNMENT + copied_unwinding.room_needed(self.image, code.copies)
        return missing_room(self.image, SECTION_HEADER_SIZE + HEADER_RESERVE, contents)

    def shorten(self) -> None:
        self.rows, dropped = np.split(self.rows, [len(self.rows) * 3 // 4])
        self.left |= dict.fromkeys(dropped.tolist(), Note(Why.NO_ROOM, Why.NO_ROOM.value))
        self.code = self._lay_out()

    def apply(self) -> Outcome:
        image, analysis, code, functions = self.image, self.analysis, self.code, self.analysis.functions
        start, end = functions.start[self.function], functions.end[self.function]
        copied = np.sort(code.copies.original) if code else ints()
        known = {int(self.function[row]): note for row, note in self.left.items()}
        left = {
            row: known.get(int(self.function[row]), Note(Why.POSITION, Why.POSITION.value))
            for row in np.flatnonzero(~among(start, copied)).tolist()
        }
        count = int((functions.movable & ~analysis.is_prefix).sum())
        if not code:
            return Outcome(start, end, count, left, {})

        copies = replace(code.copies, has_address=self._changes_address[functions.index(code.copies.original)])
        kept = np.sort(copies.original[~copies.has_address])
        to_copy, moves = entry_map(copies, code.labels, kept), len(image.moves)
        redirect(image, analysis, self.atoms, to_copy)
        analysis.references.clear()
        content = code.encoded(image)
        section = add_code_section(image, COPIES, self._size(code))
        if len(image.moves) > moves or not 0 <= copies.entry[0] - section.addr < SECTION_ALIGNMENT:
            raise SelfCheckError("the room that was planned for the copies is gone")
        image.edit()
        image.contents(section)[:] = 0
        section.size = int(copies.end[-1]) - section.addr
        image.contents(section)[:] = analysis.cpu.FILLER
        write_bytes(image, int(copies.entry[0]), content.data)
        name_copies(image, section, copies, to_copy)
        copied_unwinding.add_unwinding(image, copies)
        identity.record_copies(image, content.tobytes())
        whole = {row: note for row, note in self.whole.items() if row not in left}
        kept = kept[self._is_taken[functions.index(kept)]]
        return Outcome(start, end, count, left, whole, copies, code.stranded, kept)
