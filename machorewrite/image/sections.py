"""Finds, adds and rearranges sections. Symbols name their section by number, so each change renumbers them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..macho.commands import Section, Segment
from ..macho.linkedit import Table
from ..macho.unwind import UnwindInfo, read_unwind_info
from ..support import RewriteError
from ..support.columns import Ints, Mask, ints
from .model import Image

_MOST_SECTIONS = 255
_NO_RECORDS = UnwindInfo(ints(), ints(), ints(), 0, ints())


@contextmanager
def renumbering(image: Image) -> Iterator[None]:
    """Wraps any change to the number or order of sections."""
    before = image.sections
    yield
    after = image.sections
    if len(after) > max(_MOST_SECTIONS, len(before)):
        raise RewriteError(f"it already has the {_MOST_SECTIONS} sections that Mach-O allows. Use an existing one.")
    numbers = np.arange(256, dtype=np.uint8)
    for old, section in enumerate(before[:_MOST_SECTIONS], 1):
        numbers[old] = after.index(section) + 1 if section in after else 1
    records = image.symbols.records
    # A symbol for the Mach header claims the first section, whichever that is.
    renumbered = np.where(image.symbols.address == image.base, records["n_sect"], numbers[records["n_sect"]])
    if (renumbered != records["n_sect"]).any():
        records = records.copy()
        records["n_sect"] = renumbered
        image.tables[Table.SYMBOLS] = records.tobytes()


def in_sections(addresses: Ints, sections: list[Section]) -> Mask:
    inside = np.zeros(len(addresses), bool)
    for section in sections:
        inside |= (addresses >= section.addr) & (addresses < section.end)
    return inside


def sort_sections(image: Image, segment: Segment) -> None:
    with renumbering(image):
        segment.sections.sort(key=lambda section: section.addr)


def unwind_section(image: Image) -> Section | None:
    section = image.section("__unwind_info", "__TEXT")
    return section if section and section.size else None


def read_compact(image: Image) -> UnwindInfo:
    section = unwind_section(image)
    return read_unwind_info(image.contents(section).data) if section else _NO_RECORDS
