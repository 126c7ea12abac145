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
    sites, ramp = [], np.arange(0, BLOCK_BYTES, 4, dtype=np.uint32)
    for section in sections:
        data = image.contents(section)
        for block in range(0, len(data), BLOCK_BYTES):
            for first in range(block, block + 4, step):
                piece = data[first : first + BLOCK_BYTES]
                values = piece[: len(piece) // 4 * 4].view("<u4")
                above_low = values + ramp[: len(values)] + np.uint32((section.addr + first - low) & 0xFFFFFFFF)
                sites.append(section.addr + first + 4 * np.flatnonzero((above_low < high - low) & (values != 0)))
    site = np.sort(joined(sites))
    site = site[~overlaps(site, image.fixups.address, POINTER_SIZE)]
    return site, site + image.read(site, "<i4")


def overlaps(sites: Ints, fields: Ints, width: int, length: int = 4) -> Mask:
    """Whether `length` bytes at each site touch one of the sorted fields."""
    return np.append(fields, -width)[covering(fields, sites + length - 1)] + width > sites
