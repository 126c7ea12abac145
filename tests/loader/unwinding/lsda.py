"""Reads a function's table of call sites and catch clauses in __gcc_except_tab."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from ..cursor import Cursor
from ..errors import UnwindError
from ..image import Image
from ..machine import Machine
from .frames import (
    DW_EH_PE_FORMAT,
    DW_EH_PE_OMIT,
    FIXED_SIZE_LAYOUTS,
    UnwindRecord,
    read_encoded,
)


@dataclass(frozen=True)
class LandingPad:
    address: int
    selector: int  # Which catch clause matched; 0 for a cleanup.


def find_landing_pad(
    machine: Machine, image: Image, record: UnwindRecord, address: int, catches: Callable[[int], bool]
) -> LandingPad | None:
    """Where an exception from the call at `address` lands. `catches` judges a clause's type_info."""
    table = _table_at(machine, image, record.lsda)
    if table.byte() != DW_EH_PE_OMIT:
        raise UnwindError("the LSDA has its own base for landing pads")
    type_encoding, types_end = table.byte(), None
    if type_encoding != DW_EH_PE_OMIT:
        types_end = table.uleb() + table.position
    site_encoding = table.byte()
    actions = table.uleb() + table.position

    while table.position < actions:
        start, size, pad = (read_encoded(machine, table, site_encoding) for _ in range(3))
        action = table.uleb()
        if start <= address - record.function < start + size:
            break
    else:
        raise UnwindError("the LSDA does not list the call, so the program would terminate")
    if not pad:
        return None

    selectors = _selectors(table, actions + action - 1) if action else [0]
    for selector in filter(None, selectors):
        layout = FIXED_SIZE_LAYOUTS.get(type_encoding & DW_EH_PE_FORMAT)
        if selector < 0 or types_end is None or layout is None:
            raise UnwindError(f"the LSDA has no catch clause {selector}")
        table.position = types_end - selector * struct.calcsize(layout)
        if catches(read_encoded(machine, table, type_encoding)):
            return LandingPad(record.function + pad, selector)
    return LandingPad(record.function + pad, 0) if 0 in selectors else None


def _table_at(machine: Machine, image: Image, lsda: int) -> Cursor:
    """The table of a copy leads on into that of its original."""
    tables = [s for s in image.sections if s.segment == "__TEXT" and s.name in ("__gcc_except_tab", "__copy_except")]
    if not any(0 <= lsda - image.slide - section.address < section.size for section in tables):
        raise UnwindError("the LSDA is outside __gcc_except_tab")
    start = min(section.address for section in tables) + image.slide
    end = max(section.address + section.size for section in tables) + image.slide
    return Cursor(machine.read(start, end - start), lsda - start, start)


def _selectors(table: Cursor, position: int) -> list[int]:
    """Follow a chain of action records."""
    chain: dict[int, int] = {}
    while position not in chain:
        table.position = position
        chain[position] = table.sleb()
        link = table.position
        if not (distance := table.sleb()):
            return list(chain.values())
        position = link + distance
    raise UnwindError("the LSDA's actions form a loop")
