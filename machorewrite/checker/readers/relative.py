"""Scans data for 32-bit values that lead from their own address to the start of a function.

Swift and Objective-C keep such pointers with nothing to mark them. Taking every match for one needs no knowledge of
their metadata, so it cannot share a mistake with the rewriter's reading of it.
"""

import numpy as np

from .arrays import Column, at_every_byte, column, joined, position
from .binary import Binary, Section
from .unwind import EH_FRAME, UNWIND_INFO

_BLOCK = 1 << 18
_STRINGS_AND_NUMBERS = (0x2, 0x3, 0x4, 0xE)
_OTHER_ENCODINGS = (UNWIND_INFO, EH_FRAME, "__TEXT,__gcc_except_tab")
_METADATA = ("__swift", "__constg_swift", "__objc_")


def is_scanned(section: Section) -> bool:
    return not (
        section.is_code
        or section.is_zero_fill
        or section.holds_initializers
        or section.type in _STRINGS_AND_NUMBERS
        or section.name in _OTHER_ENCODINGS
        or section.segment.name == "__DWARF"
    )


def has_metadata(binary: Binary) -> bool:
    return any(section.name.partition(",")[2].startswith(_METADATA) for section in binary.sections)


def hits(binary: Binary, section: Section, starts: Column, slots: Column) -> Column:
    """The offsets of such values in a section, other than in the slots of fixups."""
    if not len(starts):
        return column()
    values, found = at_every_byte(binary.content(section), "<i4"), []
    for first in range(0, len(values), _BLOCK):
        block = values[first : first + _BLOCK]
        targets = block + np.arange(len(block)) + section.start + first
        near = np.flatnonzero((targets >= starts[0]) & (targets <= starts[-1]))
        found.append(first + near[position(starts, targets[near]) >= 0])
    offsets = joined(found)
    fields = offsets + section.start
    return offsets[np.searchsorted(slots, fields - 7) == np.searchsorted(slots, fields + 4)]


def targets_at(binary: Binary, section: Section, offsets: Column) -> Column:
    return at_every_byte(binary.content(section), "<i4")[offsets] + offsets + section.start
