"""Searches data for anything that could be a reference to code. A scan has false hits, so it can only pin."""

import numpy as np

from ..columns import Ints, Mask, among, covering, distinct, expand, ints, joined
from ..image.model import Image
from ..macho import commands
from ..macho.commands import Section
from ..macho.fixups import POINTER_SIZE
from .functions import Functions
from .pins import Pins, Reason

_PARSED_OR_INERT_TYPES = (commands.S_CSTRING_LITERALS, commands.S_4BYTE_LITERALS, commands.S_8BYTE_LITERALS,
                          commands.S_16BYTE_LITERALS, commands.S_INIT_FUNC_OFFSETS)  # fmt: skip
_PARSED_OR_INERT_NAMES = ("__unwind_info", "__eh_frame", "__gcc_except_tab", "__swift5_reflstr", "__ustring")
INERT_SEGMENTS = ("__LLVM", "__LLVM_COV", "__DWARF")
_BLOCK_BYTES = 1 << 20
_LONGEST_TABLE = 1 << 16
_MOST_EMPTY_ENTRIES = 4
_LARGEST_BIAS = 4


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
        and section.segname not in INERT_SEGMENTS
    ]


def relative_hits(image: Image, sections: list[Section], low: int, high: int, step: int = 1) -> tuple[Ints, Ints]:
    """The sites and targets of every 32-bit value, outside a fixup, that reaches [low, high) from its own position."""
    sites, ramp = [], np.arange(0, _BLOCK_BYTES, 4, dtype=np.uint32)
    for section in sections:
        data = image.contents(section)
        for block in range(0, len(data), _BLOCK_BYTES):
            for first in range(block, block + 4, step):
                piece = data[first : first + _BLOCK_BYTES]
                values = piece[: len(piece) // 4 * 4].view("<u4")
                above_low = values + ramp[: len(values)] + np.uint32((section.addr + first - low) & 0xFFFFFFFF)
                sites.append(section.addr + first + 4 * np.flatnonzero((above_low < high - low) & (values != 0)))
    site = np.sort(joined(sites))
    site = site[~overlaps(site, image.fixups.address, POINTER_SIZE)]
    return site, site + image.read(site, "<i4")


def overlaps(sites: Ints, fields: Ints, width: int) -> Mask:
    """Whether four bytes at each site touch one of the sorted fields."""
    return np.append(fields, -width)[covering(fields, sites + 3)] + width > sites


def pin_relative_pointers(
    image: Image, functions: Functions, sections: list[Section], explained: Ints, pins: Pins
) -> None:
    """Only exact function starts count: hits inside functions are chance, and would pin a third of a C library."""
    site, target = relative_hits(image, sections, int(functions.start[0]), int(functions.end[-1]))
    is_start = among(target, functions.start)
    is_stub = ~functions.movable[functions.index(target)]
    is_left = (is_start | is_stub) & ~overlaps(site, explained, 4)
    pins.hold(target[is_left & is_start], Reason.RELATIVE)
    # In a relative vtable, the later entries count from the first one too.
    later = _table_targets(image, functions, site[is_left & (site % 4 == 0)], "<i4", 1, 1, explained)
    pins.hold(later[among(later, functions.start)], Reason.RELATIVE)


def pin_offset_tables(
    image: Image, functions: Functions, bases: Ints, explained: Ints, alignment: int, pins: Pins
) -> None:
    """From each address that the program forms, reads entries for as long as the address plus the entry is code."""
    bases = distinct(bases)
    bases = bases[~overlaps(bases, image.fixups.address, POINTER_SIZE) & ~overlaps(bases, explained, 4)]
    pins.hold(_table_targets(image, functions, bases, "<i4", 1, alignment, explained), Reason.TABLE)


def pin_biased_tables(image: Image, functions: Functions, bases: Ints, explained: Ints, pins: Pins) -> None:
    """Where the lowest index is not 0, entries count from an address a little before them."""
    bases = distinct(bases)
    targets = _table_targets(image, functions, bases[functions.index(bases) < 0], "<i4", 1, 1, explained, _LARGEST_BIAS)
    pins.hold(targets[among(targets, functions.start)], Reason.TABLE)


def pin_tables_in_code(image: Image, functions: Functions, bases: Ints, alignment: int, pins: Pins) -> None:
    """Assembly also keeps 16-bit distances back from a table that follows the code."""
    pins.hold(_table_targets(image, functions, distinct(bases), "<u2", -1, alignment, ints()), Reason.TABLE)


def _table_targets(
    image: Image, functions: Functions, base: Ints, dtype: str, sign: int, alignment: int, explained: Ints,
    bias: int = 0,
) -> Ints:  # fmt: skip
    """The first `bias` entries may be anything."""
    targets, empty, width = [], np.zeros_like(base), np.dtype(dtype).itemsize
    for offset in range(0, _LONGEST_TABLE * width, width):
        if not len(base):
            break
        entry = image.read(base + offset, dtype)
        target = base + sign * entry
        lands = (entry != 0) & (target % alignment == 0) & (target >= functions.start[0]) & (target < functions.end[-1])
        lands &= ~among(base + offset, explained)
        targets.append(target[lands])
        empty = np.where(entry == 0, empty + 1, 0)
        going = lands | ((entry == 0) & (empty <= _MOST_EMPTY_ENTRIES)) | (offset < bias * width)
        base, empty = base[going], empty[going]
    return joined(targets)


def pin_probes(image: Image, pins: Pins) -> None:
    """DTrace records a probe's site as a distance from the start of its section."""
    for section in image.sections:
        if section.type == commands.S_DTRACE_DOF:
            pins.pin_at(section.addr + image.read(ints(range(section.addr, section.end, 4)), "<i4"), Reason.PROBE)


def pin_data_in_code(image: Image, functions: Functions, doubtful: Mask, pins: Pins) -> None:
    """Data among functions can hold relative pointers like any other."""
    owner, index = expand(np.maximum(functions.end - functions.start - 3, 0)[doubtful])
    site = functions.start[doubtful][owner] + index
    value = image.read(site, "<i4")
    pins.hold((site + value)[among(site + value, functions.start) & (value != 0)], Reason.RELATIVE)
