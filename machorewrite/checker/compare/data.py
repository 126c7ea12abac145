"""Every byte that is not code is unchanged, or is a pointer that still reaches the same thing."""

import numpy as np

from ...support import counted
from ..readers import Column, Side, at_every_byte, column, holder, inside, joined, relative
from ..readers.binary import WRITE, Binary, Section
from ..readers.container import HEADER_SIZE
from ..readers.frames import records_end
from ..readers.unwind import EH_FRAME, UNWIND_INFO
from .pair import Pair

_FILLERS = (0x00, 0x90, 0xCC)


def compare_data(pair: Pair) -> None:
    for old, new in pair.layout.pairs:
        if old.is_code or old.name == UNWIND_INFO or old.holds_initializers:
            continue
        may_grow = old.segment.protection & WRITE or (pair.copies and old.name == EH_FRAME)
        if new.size < old.size or (new.size > old.size and not may_grow):
            pair.findings.faults.append(f"{old.name} changed size, from {old.size:,} to {new.size:,} bytes")
        elif not (old.is_zero_fill and new.is_zero_fill):
            _compare_section(pair, old, new)
        if new.size > old.size:
            pair.findings.changes.append(f"{counted(new.size - old.size, 'byte')} added to {old.name}")
    _compare_gaps(pair)
    _compare_unmapped(pair)
    if pair.is_decoded:
        _compare_jump_tables(pair)


def _compare_section(pair: Pair, old: Section, new: Section) -> None:
    before = np.frombuffer(pair.old.content(old), np.uint8)
    differs = before != np.frombuffer(pair.new.content(new), np.uint8, len(before))
    slots = pair.before.fixups.all_slots
    _excuse(differs, slots[inside([(old.start - 7, old.end)], slots)] - old.start, 8)
    if old.name == EH_FRAME:
        for field in pair.before.frames:
            differs[field.offset : field.offset + field.width] = False
        if new.size > old.size:  # New records take the place of the zeros that ended the list.
            differs[records_end(before.tobytes()) :] = False
    if len(offsets := pair.relative_fields.get(old, column())):
        _compare_relative(pair, old, new, offsets, differs)
    changed = np.flatnonzero(differs)
    firsts = changed[np.diff(changed, prepend=-9) > 8]
    pair.findings.count("bytes of data", len(before))

    def describe(offset: int) -> str:
        was, now = pair.old.read(old.start + offset, 8), pair.new.read(new.start + offset, 8)
        return f"the data at {pair.old.place(old.start + offset)} changed from {was.hex(' ')} to {now.hex(' ')}"

    pair.findings.fail_each(firsts.tolist(), describe)


def _excuse(differs: Column, offsets: Column, width: int) -> None:
    covered = (offsets[:, None] + np.arange(width)).ravel()
    differs[covered[(covered >= 0) & (covered < len(differs))]] = False


def _compare_relative(pair: Pair, old: Section, new: Section, offsets: Column, differs: Column) -> None:
    before, after = relative.targets_at(pair.old, old, offsets), relative.targets_at(pair.new, new, offsets)
    good = pair.matching.entry(before) == after
    if relative.has_metadata(pair.old):
        patched = offsets[good & (before - old.start != after - new.start)]
        _excuse(differs, offsets[good], 4)
        # Two pointers cannot share a byte, so a match that overlaps a patched pointer is chance.
        good |= np.searchsorted(patched, offsets - 3) != np.searchsorted(patched, offsets + 4)
    _excuse(differs, offsets[~good], 4)
    pair.findings.count("relative pointers", len(offsets))
    pair.findings.fail_each(
        np.flatnonzero(~good),
        lambda row: pair.misled(
            f"the relative pointer at {pair.old.place(old.start + offsets[row])}", before[row], after[row]
        ),
    )


def _compare_jump_tables(pair: Pair) -> None:
    """Assembly keeps tables of offsets from the table's own address. Nothing marks them, so their targets must stay."""
    taken = pair.old_code.taken_addresses()
    for old, new in pair.layout.pairs:
        if old not in pair.relative_fields or old.segment.protection & WRITE:
            continue
        values, now = at_every_byte(pair.old.content(old), "<i4"), at_every_byte(pair.new.content(new), "<i4")
        tables, distance, stale = taken[inside([(old.start, old.end)], taken)], 0, []
        while len(tables := tables[tables + distance + 4 <= old.end]):
            offsets = tables + distance - old.start
            targets = tables + values[offsets]
            goes_on = (pair.old_code.holding(targets) >= 0) & (values[offsets] == now[offsets])
            if pair.old.is_arm:
                goes_on &= (targets | tables) % 4 == 0
            tables, targets = tables[goes_on], targets[goes_on]
            stale.append(tables[~pair.calls_same(targets, targets + new.start - old.start)])
            distance += 4
        pair.findings.fail_each(
            np.unique(joined(stale)),
            lambda table: f"what may be a jump table at {pair.old.place(table)} leads to code that moved",
        )


def _compare_unmapped(pair: Pair) -> None:
    before, after = _unmapped(pair.old), _unmapped(pair.new)
    pair.findings.count("bytes of data", sum(len(content) for content, _ in before.values()))
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            pair.findings.faults.append(f"the contents of {name}, which is only in the file, changed")


def _unmapped(binary: Binary) -> dict[str, tuple[bytes, list[tuple[str, int, int, int]]]]:
    """The bytes of each such segment, and where in them its sections lie."""
    return {
        segment.name: (
            binary.data[segment.offset : segment.offset + segment.file_size],
            [(s.name, s.offset - segment.offset, s.size, s.flags) for s in binary.sections if s.segment == segment],
        )
        for segment in binary.segments
        if segment.is_unmapped
    }


def _compare_gaps(pair: Pair) -> None:
    (before, was), (after, now) = _between_sections(pair.before), _between_sections(pair.after)
    kept = set(zip(pair.layout.moved(before).tolist(), was.tolist()))
    found = set(zip(after.tolist(), now.tolist()))
    shifted = {(address + pair.layout.shift, value) for address, value in zip(before.tolist(), was.tolist())}
    if found not in (kept, shifted):
        first = min(found ^ kept)[0]
        pair.findings.faults.append(f"bytes that belong to no section changed, first at {first:#x}")


def _between_sections(side: Side) -> tuple[Column, Column]:
    """The address and value of each such byte that is neither padding nor in a fixup."""
    binary, slots, addresses, values = side.binary, side.fixups.all_slots, [], []
    for segment in binary.segments:
        taken = sorted((s.start, s.end) for s in binary.sections if s.segment == segment and s.size)
        at = segment.start + (max(binary.header_size, HEADER_SIZE) if segment.start == binary.base else 0)
        limit = segment.start + segment.file_size
        for start, end in [*taken, (limit, limit)] if taken and not segment.is_unmapped else ():
            gap = np.frombuffer(binary.read(at, max(min(start, limit) - at, 0)), np.uint8)
            index = np.flatnonzero(~np.isin(gap, _FILLERS))
            index = index[holder(slots, slots + 8, at + index) < 0]
            addresses.append(at + index)
            values.append(gap[index])
            at = max(at, end)
    return joined(addresses), joined(values)
