"""The code, cut at every function start. Assembly labels are starts too, so a piece may be part of a function."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from string import digits
from typing import Self

import numpy as np

from ..image.model import Image
from ..image.section_kinds import LAZY_CODE
from ..macho.commands import S_SYMBOL_STUBS, Section
from ..support import MalformedError, shown
from ..support.columns import Column, Ints, Mask, Starts, blocks, distinct, ints, joined, run_starts
from ..support.records import record

_HELPER_SECTIONS = ("__delay_helper", "__lazy_helpers", LAZY_CODE)
_STUB_SECTIONS = ("__stub_helper", "__objc_stubs", "__delay_stubs", *_HELPER_SECTIONS)
# libc++ tells overridable functions by their section, and JavaScriptCore finds its opcodes by position.
_FIXED_SECTIONS = ("__lcxx_override", "__jsc_int")


def is_stubs(section: Section) -> bool:
    """The linker or `lazy` wrote it, so it is all instructions."""
    return section.type == S_SYMBOL_STUBS or section.sectname.rstrip(digits) in _STUB_SECTIONS


def has_starts(image: Image, section: Section) -> bool:
    """Linkers list none in a section that the compiler did not flag as pure instructions."""
    low, high = np.searchsorted(image.function_starts, [section.addr, section.end])
    return bool(low < high) or section.sectname == "__text"


@record
class Functions:
    start: Ints
    end: Ints
    section: Ints
    """A position in `sections`."""
    sections: list[Section]
    movable_sections: list[Section]

    @classmethod
    def of(cls, image: Image, starts: Ints | None = None) -> Self:
        sections = sorted(image.code_sections, key=lambda section: section.addr)
        for before, after in pairwise(sections):
            if before.end > after.addr:
                raise MalformedError(f"sections {shown(before.label)} and {shown(after.label)} overlap")
        listed = image.function_starts if starts is None else starts
        if not image.is_x86_64:
            listed = listed[listed & 3 == 0]
        per_section = [distinct(np.append(listed[(listed > s.addr) & (listed < s.end)], s.addr)) for s in sections]
        ends = [np.append(inside[1:], section.end) for inside, section in zip(per_section, sections)]
        owner = np.repeat(np.arange(len(sections)), [len(inside) for inside in per_section])
        movable = [
            s for s in sections if has_starts(image, s) and not is_stubs(s) and s.sectname not in _FIXED_SECTIONS
        ]
        return cls(joined(per_section), joined(ends), owner, sections, movable)

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Column) -> Self:
        return replace(self, start=self.start[rows], end=self.end[rows], section=self.section[rows])

    def batches(self, size: int) -> list[Ints]:
        """The rows, in runs of about this many bytes."""
        return np.split(np.arange(len(self)), np.flatnonzero(run_starts(self.start // size))[1:])

    @cached_property
    def movable(self) -> Mask:
        """Whether each lies in a section whose code may be rearranged."""
        return np.array([section in self.movable_sections for section in self.sections], bool)[self.section]

    @cached_property
    def growing(self) -> int:
        """The position of the one section that may grow downward. The code of `lazy` leaves it a gap."""
        return next((row for row, s in enumerate(self.sections) if not s.sectname.startswith(LAZY_CODE)), 0)

    @cached_property
    def is_stub(self) -> Mask:
        return np.array([is_stubs(section) for section in self.sections], bool)[self.section]

    @cached_property
    def is_helper(self) -> Mask:
        """The stubs that stand in for one instruction, and may jump back to the next with every register kept."""
        return np.array([s.sectname.rstrip(digits) in _HELPER_SECTIONS for s in self.sections], bool)[self.section]

    @cached_property
    def size(self) -> Ints:
        return self.end - self.start

    @cached_property
    def abuts_next(self) -> Mask:
        return self.section == np.append(self.section[1:], -1)

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.start)

    def index(self, addresses: Ints) -> Ints:
        """The function that holds each address, or -1."""
        row = self._starts.covering(addresses)
        for part in blocks(len(row) if len(self) else 0):
            row[part][addresses[part] >= self.end.take(row[part])] = -1
        return row

    def starts_at(self, addresses: Ints) -> Mask:
        return self.start[self.index(addresses)] == addresses

    def holding(self, addresses: Ints) -> Mask:
        """True for the functions that hold any of these addresses."""
        return self.mask(self.index(addresses))

    def mask(self, rows: Ints) -> Mask:
        """True for the functions listed. -1 is ignored."""
        marked = np.zeros(len(self) + 1, bool)
        marked[rows] = True
        return marked[:-1]

    def overlapping(self, low: Ints, high: Ints) -> tuple[Ints, Ints]:
        """For each address range, the first function that overlaps it and the one after the last."""
        first = np.searchsorted(self.end, low, "right")
        return ints(first), np.maximum(np.searchsorted(self.start, high), first)
