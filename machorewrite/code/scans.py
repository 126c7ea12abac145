"""Searches data for anything that could be a reference to code. A scan has false hits, so it can only pin."""

import numpy as np

from ..image.model import Image
from ..image.section_kinds import INERT_SEGMENTS, LAZY_DATA
from ..macho import commands
from ..macho.commands import Section
from ..macho.fixups.table import POINTER_SIZE
from ..macho.lsda import COPIED_TABLES
from ..support.columns import Ints, Mask, covering, joined

_PARSED_OR_INERT_TYPES = (commands.S_CSTRING_LITERALS, commands.S_4BYTE_LITERALS, commands.S_8BYTE_LITERALS,
                          commands.S_16BYTE_LITERALS, commands.S_INIT_FUNC_OFFSETS)  # fmt: skip
_PARSED_OR_INERT_NAMES = (
    "__unwind_info",
    "__eh_frame",
    "__gcc_except_tab",
    COPIED_TABLES,
    "__swift5_reflstr",
    "__ustring",
)
BLOCK_BYTES = 1 << 20
_SCAN_BYTES = 1 << 18
"""Few enough for the cache."""


def data_sections(image: Image) -> list[Section]:
    """Those that could hold a reference which no parser here reads."""
    code = image.code_sections
    return [
        section
        for section in image.sections
        if section not in code
        and not section.is_zerofill
        and section.type not in _PARSED_OR_INERT_TYPES
        and section.sectname not in _PARSED_OR_INERT_NAMES
        and not section.sectname.startswith(LAZY_DATA)
        and section.segname not in INERT_SEGMENTS
    ]


def relative_hits(image: Image, sections: list[Section], low: int, high: int, step: int = 1) -> tuple[Ints, Ints]:
    """The sites and targets of every 32-bit value, outside a fixup, that reaches [low, high) from its own position."""
    ramp = np.arange(0, _SCAN_BYTES, 4, dtype=np.uint32)

    def hits(block: tuple[Section, int]) -> Ints:
        (section, start), sites = block, []
        for first in range(start, start + 4, step):
            piece = image.contents(section)[first : first + _SCAN_BYTES]
            values = piece[: len(piece) // 4 * 4].view("<u4")
            above_low = values + ramp[: len(values)]
            above_low += np.uint32((section.addr + first - low) & 0xFFFFFFFF)
            rows = np.flatnonzero(above_low < high - low)
            sites.append(section.addr + first + 4 * rows[values[rows] != 0])
        return joined(sites)

    blocks = [(section, at) for section in sections for at in range(0, len(image.contents(section)), _SCAN_BYTES)]
    site = np.sort(joined(list(map(hits, blocks))))
    site = site[~overlaps(site, image.fixups.address, POINTER_SIZE)]
    return site, site + image.read(site, "<i4")


def overlaps(sites: Ints, fields: Ints, width: int, length: int = 4) -> Mask:
    """Whether `length` bytes at each site touch one of the sorted fields."""
    if not len(sites):
        return np.zeros(len(sites), bool)
    low, high = np.searchsorted(fields, [sites.min() - width, sites.max() + length])
    fields = fields[low:high]
    return np.append(fields, -width)[covering(fields, sites + length - 1)] + width > sites
