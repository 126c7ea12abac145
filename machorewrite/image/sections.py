"""Finds, adds and rearranges sections. Symbols name their section by number, so each change renumbers them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..columns import Ints, Mask
from ..errors import RewriteError
from ..macho.commands import Section, Segment
from ..macho.linkedit import Table
from .model import Image

_MOST_SECTIONS = 255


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
