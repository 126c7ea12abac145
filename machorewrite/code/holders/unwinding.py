"""Compact unwind records, `__eh_frame` and exception tables, as holders of addresses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...columns import Ints, Mask, Octets, among, at_every_byte, distinct, ints, joined, run_starts, spans
from ...errors import SelfCheckError
from ...image.addresses import AddressMap
from ...image.model import Image
from ...image.sections import in_sections
from ...macho import eh_frame, unwind
from ...macho.commands import Section
from ...macho.unwind import UnwindInfo
from ..functions import Functions, has_starts, is_stubs
from .fields import Fields

_NO_RECORDS = UnwindInfo(ints(), ints(), ints(), 0, ints())


def unwind_section(image: Image) -> Section | None:
    section = image.section("__unwind_info", "__TEXT")
    return section if section and section.size else None


def read_compact(image: Image) -> UnwindInfo:
    section = unwind_section(image)
    return unwind.read_unwind_info(image.contents(section).data) if section else _NO_RECORDS


def move_unwind_offsets(table: Octets, base: int, shift: AddressMap) -> None:
    """Edits `__unwind_info` in place, for a move that keeps the order and spacing of functions."""
    words, positions = at_every_byte(table, "<u4"), unwind.offset_positions(table.data)
    words[positions] = shift(base + ints(words[positions])) - base


@dataclass(frozen=True)
class Unwinding:
    compact: UnwindInfo
    base: int
    is_x86_64: bool
    frame_start: Ints
    frame_end: Ints
    frame_fields: list[Fields]
    lsda_function: Ints
    lsda: Ints

    @classmethod
    def of(cls, image: Image) -> Self:
        compact, base = read_compact(image), image.base
        section = image.section("__eh_frame", "__TEXT")
        frames = eh_frame.read_frames(image.contents(section).tobytes() if section else b"")
        origin = section.addr if section else 0
        fields = [
            Fields(origin + pointers.position[rows], origin + pointers.target[rows], f"<i{width}", takes_address=False)
            for pointers in (frames.function, frames.lsda, frames.personality)
            for width in (4, 8)
            if (rows := pointers.width == width).any()
        ]
        start, has_lsda = origin + frames.function.target, compact.lsda != 0
        owners = joined([base + compact.start[has_lsda], start[frames.lsda_owner]])
        tables = joined([base + compact.lsda[has_lsda], origin + frames.lsda.target])
        return cls(compact, base, image.is_x86_64, start, start + frames.size, fields, owners, tables)

    @property
    def boundaries(self) -> Ints:
        """The addresses at which a record starts or ends."""
        return joined([self.base + self.compact.start, ints([self.base + self.compact.end]), self.frame_end - 1])

    def covers(self, functions: Functions) -> Mask:
        has_frame = spans(len(functions), *functions.overlapping(self.frame_start, self.frame_end))
        return has_frame | (self.compact.at(functions.start - self.base)[0] != 0)

    def starts_record(self, functions: Functions) -> Mask:
        return among(functions.start, distinct(joined([self.base + self.compact.start, self.frame_start])))

    def unlisted_starts(self, image: Image) -> Ints:
        """Where records and symbols start in the sections of code that have no function starts."""
        if not (sections := [s for s in image.code_sections if not has_starts(image, s) and not is_stubs(s)]):
            return ints()
        named = image.symbols.address[image.symbols.defined]
        starts = joined([self.base + self.compact.start[self.compact.encoding != 0], self.frame_start, named])
        return starts[in_sections(starts, sections)]

    def moved(self, move: AddressMap, cuts: Ints) -> UnwindInfo:
        """The compact records after a move. `cuts` are the old addresses at which code may have been parted."""
        old = self.compact
        points = distinct(joined([old.start, cuts - self.base, ints([old.end])]))
        encoding, lsda = old.at(points)
        # A record that depends on its start was glued whole, so past a cut it covered nothing of its own.
        inherited = np.flatnonzero(unwind.is_position_dependent(encoding, self.is_x86_64))
        inherited = inherited[~among(points[inherited], old.start)]
        encoding[inherited] = lsda[inherited] = 0
        none = np.zeros_like(move.kept_entries)
        start = joined([move.kept_entries, move(self.base + points)]) - self.base
        order = np.argsort(start, kind="stable")
        start, encoding, lsda = start[order], joined([none, encoding])[order], joined([none, lsda])[order]
        is_last = np.roll(run_starts(start), -1)
        start, encoding, lsda = start[is_last], encoding[is_last], lsda[is_last]
        count = min(np.flatnonzero(encoding).max(initial=0) + 1, len(start) - 1)
        lsda = self._moved_lsdas(lsda, move)
        personalities = move(self.base + old.personalities) - self.base
        return UnwindInfo(start[:count], encoding[:count], lsda[:count], int(start[count]), personalities)

    def check(self, image: Image, move: Callable[[Ints], Ints], functions: Functions) -> None:
        old, new = self.compact, read_compact(image)
        points = distinct(joined([old.start, functions.start[functions.movable] - self.base]))
        encoding, lsda = old.at(points)
        expected = encoding, self._moved_lsdas(lsda, move)
        actual = new.at(move(self.base + points) - self.base)
        wrong = (expected[0] != actual[0]) | (expected[1] != actual[1])
        if wrong.any():
            raise SelfCheckError(f"the code that was at {self.base + points[wrong][0]:#x} has another unwind record")
        if not np.array_equal(self.base + new.personalities, move(self.base + old.personalities)):
            raise SelfCheckError("a personality routine changed")

    def _moved_lsdas(self, lsda: Ints, move: Callable[[Ints], Ints]) -> Ints:
        moved, rows = lsda.copy(), np.flatnonzero(lsda != 0)
        moved[rows] = move(self.base + lsda[rows]) - self.base
        return moved
