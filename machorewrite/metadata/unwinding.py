"""Compact unwind records, `__eh_frame` and exception tables."""

from collections.abc import Callable

import numpy as np

from ..code import Functions, has_starts, is_stubs
from ..image.addresses import AddressMap
from ..image.model import Image
from ..image.sections import in_sections, read_compact, unwind_section
from ..macho import eh_frame, unwind
from ..macho.unwind import UnwindInfo
from ..support import SelfCheckError
from ..support.columns import Ints, Mask, Octets, among, at_every_byte, distinct, ints, joined, run_starts, spans
from .interface import Fields, Metadata


def move_unwind_offsets(table: Octets, base: int, shift: AddressMap) -> None:
    """Edits `__unwind_info` in place, for a move that keeps the order and spacing of functions."""
    words, positions = at_every_byte(table, "<u4"), unwind.offset_positions(table.data)
    words[positions] = shift(base + ints(words[positions])) - base


class Unwinding(Metadata):
    def __init__(self, image: Image, frames: eh_frame.Frames | None = None) -> None:
        """`frames` is what `__eh_frame` holds, if that is known. It counts from the section, so a shift keeps it."""
        super().__init__(image)
        self.compact, self.base, self.is_x86_64 = read_compact(image), image.base, image.is_x86_64
        section = image.section("__eh_frame", "__TEXT")
        self.frames = frames = frames or eh_frame.read_frames(image.contents(section).tobytes() if section else b"")
        origin = section.addr if section else 0
        self.fields = [
            Fields(origin + pointers.position[rows], origin + pointers.target[rows], f"<i{width}", takes_address=False)
            for pointers in (frames.function, frames.lsda, frames.personality)
            for width in (4, 8)
            if (rows := pointers.width == width).any()
        ]
        self.frame_start, has_lsda = origin + frames.function.target, self.compact.lsda != 0
        self.frame_end = self.frame_start + frames.size
        self.lsda_function = joined([self.base + self.compact.start[has_lsda], self.frame_start[frames.lsda_owner]])
        self.lsda = joined([self.base + self.compact.lsda[has_lsda], origin + frames.lsda.target])

    def apply(self, move: AddressMap) -> None:
        """For a move that keeps the functions in order. Any other needs a new table, from `moved`, and room for it."""
        super().apply(move)
        if section := unwind_section(self.image):
            self.image.edit()
            move_unwind_offsets(self.image.contents(section), self.base, move)
            self.check(move, ints())

    def references(self) -> Ints:
        """The addresses at which a record starts or ends."""
        return joined([self.base + self.compact.start, ints([self.base + self.compact.end]), self.frame_end - 1])

    def covers(self, functions: Functions) -> Mask:
        has_frame = spans(len(functions), *functions.overlapping(self.frame_start, self.frame_end))
        return has_frame | (self.compact.at(functions.start - self.base)[0] != 0)

    def starts_record(self, functions: Functions) -> Mask:
        return among(functions.start, distinct(joined([self.base + self.compact.start, self.frame_start])))

    def unlisted_starts(self) -> Ints:
        """Where records and symbols start in the sections of code that have no function starts."""
        if not (sections := [s for s in self.image.code_sections if not has_starts(self.image, s) and not is_stubs(s)]):
            return ints()
        named = self.image.symbols.address[self.image.symbols.defined]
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
        none = np.zeros_like(move.entry_thunks)
        start = joined([move.entry_thunks, move(self.base + points)]) - self.base
        order = np.argsort(start, kind="stable")
        start, encoding, lsda = start[order], joined([none, encoding])[order], joined([none, lsda])[order]
        is_last = np.roll(run_starts(start), -1)
        start, encoding, lsda = start[is_last], encoding[is_last], lsda[is_last]
        count = min(np.flatnonzero(encoding).max(initial=0) + 1, len(start) - 1)
        lsda = self._moved_lsdas(lsda, move)
        personalities = move(self.base + old.personalities) - self.base
        return UnwindInfo(start[:count], encoding[:count], lsda[:count], int(start[count]), personalities)

    def check(self, move: Callable[[Ints], Ints], cuts: Ints) -> None:
        old, new = self.compact, read_compact(self.image)
        points = distinct(joined([old.start, cuts - self.base]))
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
