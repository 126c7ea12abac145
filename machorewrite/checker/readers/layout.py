"""Pairs the sections of two files, which maps every address that is not in a function."""

from collections import defaultdict, deque

import numpy as np

from .arrays import Column, column, inside
from .binary import Binary, Section
from .container import HEADER_SIZE, LC
from .unwind import EH_FRAME, UNWIND_INFO

PAGE = 0x1000
"""What ADRP counts in, and the least that an image can be shifted by."""
Ranges = list[tuple[int, int]]


class Layout:
    def __init__(self, old: Binary, new: Binary) -> None:
        self.old, self.new = old, new
        waiting: dict[str, deque[Section]] = defaultdict(deque)
        for section in _parts(new):
            waiting[section.name].append(section)
        self.pairs: list[tuple[Section, Section]] = []
        self.lost: list[Section] = []
        for section in _parts(old):
            if waiting[section.name]:
                self.pairs.append((section, waiting[section.name].popleft()))
            else:
                self.lost.append(section)
        self.added = [section for sections in waiting.values() for section in sections]
        self.pairs.sort(key=lambda pair: (pair[0].start, pair[0].end))
        # Only dyld looks in __unwind_info. An address there is the end of something else, or has a large addend.
        deltas = [self.shift if a.name == UNWIND_INFO else delta(a, b) for a, b in self.pairs]
        self._starts = column([old.base - 1, old.base, old.base + HEADER_SIZE + 1, *(a.start for a, _ in self.pairs)])
        # An address near the Mach header that is not in it belongs to something else, less an index.
        self._deltas = column([self.shift, new.base - old.base, self.shift, *deltas])
        movable = [pair for pair in self.pairs if self._is_movable(*pair)]
        self.old_movable: Ranges = [(old.base, old.base + HEADER_SIZE), *((a.start, a.end) for a, _ in movable)]
        self.new_movable: Ranges = [(new.base, new.base + HEADER_SIZE), *((b.start, b.end) for _, b in movable)]
        self._fixed = [(a, b) for a, b in self.pairs if (a, b) not in movable and a.name not in (UNWIND_INFO, EH_FRAME)]

    def _is_movable(self, old: Section, new: Section) -> bool:
        """Whether an address in it can change its place within a page."""
        if old.is_code:
            return bool(inside([(old.start, old.end)], self.old.starts).any())
        return old.name not in (UNWIND_INFO, EH_FRAME) and delta(old, new) != new.segment.start - old.segment.start + (
            self.shift if old.segment.start == self.old.base else 0
        )

    @property
    def shift(self) -> int:
        """How far the sections of __TEXT moved from the header."""
        deltas = (delta(a, b) for a, b in self.pairs if a.is_code and a.segment.start == self.old.base)
        return next(deltas, 0)

    @property
    def code_is_untouched(self) -> bool:
        return (
            not any(delta(a, b) for a, b in self.pairs)
            # Identical functions can change places without changing a byte.
            and self.old.all(LC.UUID) == self.new.all(LC.UUID)
            and np.array_equal(self.old.starts, self.new.starts)
            and not any(section.is_code for section in self.lost + self.added)
            and all(self.old.content(a) == self.new.content(b) for a, b in self.pairs if a.is_code)
        )

    def moved(self, addresses: Column) -> Column:
        """Where addresses are if they only went along with their sections."""
        return addresses + self._deltas[np.maximum(np.searchsorted(self._starts, addresses, "right") - 1, 0)]

    def moved_pages(self, pages: Column) -> Column:
        """The same for pages, which follow the sections in them that kept their place."""
        if not self._fixed:
            return pages + self.shift
        index = np.searchsorted(column(a.start for a, _ in self._fixed), pages + PAGE) - 1
        return pages + column(delta(a, b) for a, b in self._fixed)[np.maximum(index, 0)]


def delta(old: Section, new: Section) -> int:
    # Code can grow downward, so its end is what tells.
    return round((new.end - old.end) / PAGE) * PAGE if old.is_code else new.start - old.start


def _parts(binary: Binary) -> list[Section]:
    """A segment with content and no sections counts as one. What is not mapped has no place in an address map."""
    divided = {section.segment for section in binary.sections}
    whole = [s for s in binary.segments if s not in divided and s.file_size and s.offset and s.name != "__LINKEDIT"]
    parts = binary.sections + [Section(s.name, s, s.start, s.start + s.file_size, s.offset) for s in whole]
    return [part for part in parts if not part.segment.is_unmapped]
