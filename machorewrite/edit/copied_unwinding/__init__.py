"""Gives copies of code their unwind records, frame descriptions and exception tables.

1. `obstacles` says what may be copied.
2. `room_needed` takes the copies at any provisional addresses. Make that much room, and the code's, in one shift.
3. Write the code below every old body, inside a section of code, and call `add_unwinding`. It takes its room from the
   header padding below the lowest section, and never shifts.

New exception tables go in `__TEXT,__copy_except`, and reach up into the old ones for their actions and types. New FDEs
follow the old ones, which keep their offsets. `__eh_frame` and `__unwind_info` move down if they cannot grow.
"""

import numpy as np

from ...image.copies import Copies
from ...image.encryption import coverable
from ...image.model import Image
from ...image.sections import renumbering, sort_sections, unwind_section
from ...image.validation import first_content
from ...macho.commands import SECTION_HEADER_SIZE, Section
from ...macho.lsda import COPIED_TABLES
from ...macho.unwind import write_unwind_info
from ...support import SelfCheckError
from ...support.columns import Ints, Mask, distinct, expand, joined, octets, round_up
from ..header_space import header_end
from ..unwind_space import (
    HEADER_RESERVE,
    find_unwind_space,
    is_unreferenced,
    lift_unwind_info,
    slide_frames,
    store_unwind_info,
)
from .originals import Originals
from .records import Records

_ALIGNMENT = 8
_LONGEST_PROLOGUE = 48
"""An x86_64 branch grows at most fivefold, and the offset of a frame's size must fit a byte."""
_PAGE_SLACK = 1024
"""What `__unwind_info` may gain when its pages break elsewhere: one more, with encodings of its own."""


def obstacles(image: Image, start: Ints, end: Ints) -> dict[str, Mask]:
    """By reason, in words for the user, which of these ranges of old code cannot be copied. Any other can be split."""
    old = Originals(image)
    first = old.regions(start)
    owner, index = expand(old.regions(end - 1) - first + 1)
    region = first[owner] + index
    has_table, has_frame, size_at = old.lsda[region] != 0, old.frame[region] >= 0, old.stack_size[region]
    is_held = bool(old.frames_section and has_frame.any() and not is_unreferenced(image, old.frames_section))
    is_apart = (old.function[region] < start[owner]) | (size_at + 4 > end[owner])
    found = {
        "its exception table is in an unusual form": owner[has_table][[not old.table(r) for r in region[has_table]]],
        "its unwind rules are in an unusual form": owner[has_frame][[not old.rules(r) for r in region[has_frame]]],
        "it needs a record in __eh_frame, which the program refers to": owner[has_frame & is_held],
        "the unwinder reads its frame's size from code that may move": owner[
            (size_at != 0) & (is_apart | (size_at - old.function[region] > _LONGEST_PROLOGUE))
        ],
    }
    return {reason: np.bincount(rows, minlength=len(start)) > 0 for reason, rows in found.items() if len(rows)}


def call_sites(image: Image, start: Ints) -> tuple[Ints, Ints, Ints]:
    """For the functions at these addresses: the ranges that have a landing pad, ascending, and those pads."""
    old = Originals(image)
    regions = distinct(old.regions(start))
    tables = [table for region in regions[old.lsda[regions] != 0].tolist() if (table := old.table(region))]
    low, high, pad = (joined([getattr(table, name) for table in tables]) for name in ("start", "end", "pad"))
    rows = np.flatnonzero(pad)[np.argsort(low[pad != 0], kind="stable")]
    return low[rows], high[rows], pad[rows]


def room_needed(image: Image, copies: Copies) -> int:
    """The most bytes of header padding that `add_unwinding` takes, load commands included."""
    old = Originals(image)
    # Provisional addresses may lie among the old code. Below the header, they are clear of it.
    lowered = copies.placed(image.base - int(copies.end.max(initial=0)))
    new = Records(old, lowered).encoded(image.base, image.base, image.base)
    room = SECTION_HEADER_SIZE + len(new.tables) + _ALIGNMENT if new.tables else 0
    if old.frames_section and new.frames and not _can_grow(image, old.frames_section, len(new.frames)):
        room += old.frames_section.size + len(new.frames) + _ALIGNMENT
    if section := unwind_section(image):
        size = len(write_unwind_info(new.compact, image.is_x86_64)) + _PAGE_SLACK + 4 * len(copies.entry)
        if not find_unwind_space(image, section, size + len(new.frames) + _ALIGNMENT, image.base):
            room += size + _ALIGNMENT
    return room + HEADER_RESERVE if room else 0


def add_unwinding(image: Image, copies: Copies) -> None:
    """Also keeps them as `image.copies`, for the dSYM and the address map."""
    image.copies, old = copies, Originals(image)
    records, frames = Records(old, copies), old.frames_section
    if any((table.pad[table.pad != 0] <= records.start[row]).any() for row, table in records.tables.items()):
        raise SelfCheckError("a copy lies above its landing pads")
    sizes = records.encoded(image.base, image.base, image.base)
    image.edit()
    tables = _add_tables(image, len(sizes.tables)) if sizes.tables else None
    if frames and sizes.frames:
        _grow_frames(image, frames, len(sizes.frames))
    new = records.encoded(image.base, tables.addr if tables else 0, frames.addr if frames else 0)
    if tables:
        image.contents(tables)[:] = octets(new.tables)
    if frames and new.frames:
        image.contents(frames)[old.frames.end :] = octets(new.frames.ljust(frames.size - old.frames.end, b"\0"))
    if section := unwind_section(image):
        lift_unwind_info(image, section)
        store_unwind_info(image, section, write_unwind_info(new.compact, image.is_x86_64))


def _add_tables(image: Image, size: int) -> Section:
    address = _address_below(image, size, SECTION_HEADER_SIZE)
    section = Section(COPIED_TABLES, image.first_segment.segname, address, size, address - image.base, 0)
    with renumbering(image):
        image.first_segment.sections.insert(0, section)
    return section


def _grow_frames(image: Image, section: Section, growth: int) -> None:
    if not _can_grow(image, section, growth):
        slide_frames(image, section, _address_below(image, section.size + growth, 0) - section.addr)
        sort_sections(image, image.first_segment)
    section.size += growth


def _can_grow(image: Image, section: Section, growth: int) -> bool:
    sections, end = coverable(image)
    return section.end + growth <= min([end, *(other.addr for other in sections if other.addr > section.addr)])


def _address_below(image: Image, size: int, commands: int) -> int:
    offset = first_content(image.segments) - size
    offset -= offset % _ALIGNMENT
    if offset < round_up(header_end(image, commands), _ALIGNMENT):
        raise SelfCheckError("the room that was planned for the copies' unwind tables is gone")
    return image.base + offset
