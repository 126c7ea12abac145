"""Offsets in custom sections still reach the same code. Nothing describes them, so each usual form is tried."""

from collections.abc import Iterator

import numpy as np

from ..decoding.unflagged import is_custom
from ..readers import Binary, Column, Section, at_every_byte, column, distinct, position
from .pair import Pair

_WIDTHS, _FEWEST_ENTRIES, _MOST_TOLD = (2, 4, 8), 3, 10
_IMAGE_BASES = ("the Mach header", "__text")
_LARGEST_RECORD = 8
"""In fields. Hits that are sparser than this are no table."""


def compare_offsets(pair: Pair) -> None:
    for old, new in pair.layout.pairs if pair.is_decoded else ():
        if is_custom(old) and new.size >= old.size:
            for width in _WIDTHS:
                _compare_section(pair, old, new, width)
        elif old in pair.relative_fields:
            for width in _WIDTHS:
                _compare_named_tables(pair, old, new, width)


def _compare_named_tables(pair: Pair, old: Section, new: Section, width: int) -> None:
    """Ordinary data is full of numbers. There, a table must hold only offsets, from an address that is taken."""
    taken = pair.flow.taken
    tables = taken[(taken >= old.start) & (taken < old.end)]
    slots = np.append(pair.before.fixups.all_slots, old.end)
    limits = np.minimum(np.append(tables[1:], old.end)[: len(tables)], slots[np.searchsorted(slots[:-1], tables - 7)])
    values = at_every_byte(pair.old.content(old) + bytes(width), f"<u{width}" if width < 8 else "<i8")
    for (origin, base), (_, new_base) in zip(_bases(pair.old, old, column()), _bases(pair.new, new, column())):
        if origin not in _IMAGE_BASES or base not in taken:
            continue
        rows = np.flatnonzero(limits - tables >= _FEWEST_ENTRIES * width)
        for entry in range(_FEWEST_ENTRIES):
            offsets = values[tables[rows] + entry * width - old.start].astype(np.int64)
            rows = rows[position(pair.old.starts, base + offsets) >= 0]
        for table, limit in zip(tables[rows].tolist(), limits[rows].tolist()):
            offsets = np.unique(values[table - old.start : limit - old.start - width + 1 : width]).astype(np.int64)
            offsets = offsets[offsets != 0]
            is_table = len(offsets) >= _FEWEST_ENTRIES and (position(pair.old.starts, base + offsets) >= 0).all()
            if is_table and not pair.calls_same(base + offsets, new_base + offsets).all():
                place = pair.old.place(table)
                pair.findings.faults.append(f"the table of offsets from {origin} at {place} leads to code that moved")


def _compare_section(pair: Pair, old: Section, new: Section, width: int) -> None:
    code, slots = pair.old_code, pair.before.fixups.all_slots
    before, after = (
        np.frombuffer(binary.content(section), f"<i{width}", old.size // width)
        for binary, section in ((pair.old, old), (pair.new, new))
    )
    index = np.flatnonzero((before != 0) & (before == after))  # What changed is judged as data.
    fields = old.start + width * index
    is_free = np.searchsorted(slots, fields - 7) == np.searchsorted(slots, fields + width)
    index = index[is_free & ~pair.flow.reach.includes(fields)]
    values = before[index].astype(np.int64)
    for (origin, base), (_, new_base) in zip(
        _bases(pair.old, old, width * index), _bases(pair.new, new, width * index)
    ):
        counts_back = origin not in _IMAGE_BASES
        offsets = values if counts_back or width > 2 else values & 0xFFFF
        targets = base + offsets
        is_hit = (position(pair.old.starts, targets) >= 0) & (code.holding(targets) >= 0)
        # Small numbers land in code when counted from its start, but not when counted from a later section.
        if counts_back and width > 2 and len(index) > 1 and code.is_instruction(targets).all():
            is_hit[:] = True
        stale = np.flatnonzero(is_hit & ~pair.calls_same(targets, new_base + offsets))
        if len(distinct(targets[is_hit])) * _LARGEST_RECORD < len(index):
            if width > 2:
                pair.doubt(targets[stale], f"it moved, and a number in {old.name} may be an offset to it")
            continue
        faults = [
            (old.start + width * index[row], targets[row], (new_base + offsets)[row]) for row in stale[:_MOST_TOLD]
        ]
        pair.findings.faults += [
            pair.misled(f"the {8 * width}-bit offset from {origin} at {pair.old.place(field)}", was, now)
            for field, was, now in faults
        ]


def _bases(binary: Binary, section: Section, offsets: Column) -> Iterator[tuple[str, Column | int]]:
    yield "itself", section.start + offsets
    yield "its section", section.start
    yield "the Mach header", binary.base
    if text := binary.section("__TEXT,__text"):
        yield "__text", text.start
