"""What the unwinder finds for the old code, as regions that each have one answer."""

import numpy as np

from ...image.model import Image
from ...image.sections import read_compact
from ...macho import eh_frame, unwind
from ...macho.lsda import EXCEPTION_TABLES, ExceptionTable, read_exception_table
from ...support.columns import Ints, covering, distinct, ints, joined
from .frame_rules import FrameRules, read_rules

STACK_SIZE_SHIFT, STACK_SIZE_MASK = 16, 0xFF
"""Where x86_64's indirect mode holds the offset, in the code, of the frame's size."""


class Originals:
    """The regions tile all addresses."""

    def __init__(self, image: Image) -> None:
        self._image, base = image, image.base
        self.compact = compact = read_compact(image)
        self.frames_section = section = image.section("__eh_frame", "__TEXT")
        self._frames_data, origin = (image.contents(section).tobytes(), section.addr) if section else (b"", 0)
        self.frames = frames = eh_frame.read_frames(self._frames_data)
        order = np.argsort(frames.function.target, kind="stable")
        order = order[frames.size[order] > 0]
        low = origin + frames.function.target[order]
        high = low + frames.size[order]

        self.start = start = distinct(joined([base + compact.start, ints([0, base + compact.end]), low, high]))
        self.encoding, lsda = compact.at(start - base)
        self.lsda = np.where(lsda, base + lsda, 0)
        self.function = np.append(base + compact.start, 0)[covering(base + compact.start, start)]
        """What the offsets in its record, its FDE and its LSDA count from."""
        mode, dwarf = self.encoding & unwind.MODE_MASK, unwind.dwarf_mode(image.is_x86_64)
        self.is_dwarf = mode == dwarf
        is_indirect = image.is_x86_64 & (mode == unwind.X86_64_MODE_INDIRECT)
        self.stack_size = np.where(
            is_indirect, self.function + (self.encoding >> STACK_SIZE_SHIFT & STACK_SIZE_MASK), 0
        )

        row = covering(low, start)
        uses_frame = (start < np.append(high, 0)[row]) & (self.is_dwarf | (self.encoding == 0))
        self.frame = np.where(uses_frame, np.append(order, -1)[row], -1)
        frame_lsda = np.zeros(len(frames.size) + 1, np.int64)
        frame_lsda[frames.lsda_owner] = origin + frames.lsda.target
        self.function[uses_frame] = low[row[uses_frame]]
        self.lsda[uses_frame] = frame_lsda[self.frame[uses_frame]]
        # Past the end of its FDE a record says nothing. Outside the table, the unwinder searches the FDEs.
        is_empty = self.is_dwarf & ~uses_frame
        self.encoding[is_empty] = self.lsda[is_empty] = 0
        is_unlisted = (start < base + compact.start.min(initial=compact.end)) | (start >= base + compact.end)
        self.is_dwarf = uses_frame & (self.is_dwarf | is_unlisted)
        self.encoding[self.is_dwarf] |= dwarf

    def regions(self, addresses: Ints) -> Ints:
        return covering(self.start, addresses)

    def description(self, region: int) -> eh_frame.Description:
        return eh_frame.read_description(self._frames_data, int(self.frames.function.position[self.frame[region]]))

    def rules(self, region: int) -> FrameRules | None:
        return read_rules(self.description(region))

    def table(self, region: int) -> ExceptionTable | None:
        """None if it is not a compiler's."""
        address, section = int(self.lsda[region]), self._image.section(EXCEPTION_TABLES)
        if not section or not section.addr <= address < section.end:
            return None
        data = self._image.contents(section).data
        return read_exception_table(data, section.addr, address, int(self.function[region]))
