"""Reads the hooks of an instrumented binary, and takes them out again.

The displaced instructions are recovered from each trampoline alone, never from the original. So if the binary without
its hooks matches the original, each trampoline runs what it displaced and goes back to the right place.
"""

import struct
from collections.abc import Iterator

import numpy as np

from ..findings import Findings
from ..readers import Binary, Column, Section, Side, at_every_byte, column, inside, joined, position
from . import arm64, x86_64
from .trampolines import Arm64Trampolines, X86Trampolines

STATE, CODE = "__DATA,__trace_state", "__TEXT,__trace_code"
_TRACE, _TRACE_HEADER, _BLOCKS = 256, struct.Struct("<8x2I16x"), 2


def hook_size(binary: Binary) -> int:
    return 4 if binary.is_arm else x86_64.JMP_SIZE


def take_out_hooks(side: Side, findings: Findings) -> Column:
    """Returns the addresses that had one."""
    binary = side.binary
    code, state = binary.section(CODE), binary.section(STATE)
    if not (code and state):
        return column()
    reader = (Arm64Trampolines if binary.is_arm else X86Trampolines)(binary, code, state)
    data, hooked, broken = bytearray(binary.data), [], []
    hooks = {section: list(_hooks(binary, section, code)) for section in binary.sections if section.is_code}
    if isinstance(reader, Arm64Trampolines) and (blocks := _listed_blocks(binary, state)):
        hooks = _block_hooks(binary, code, reader, blocks, findings)
    for section, own in hooks.items():
        for entry, trampoline in own:
            if displaced := reader.displaced(entry, trampoline):
                offset = section.segment.offset + entry - section.segment.start
                data[offset : offset + len(displaced)] = displaced
                hooked.append(entry)
            else:
                broken.append(entry)
    findings.fail_each(broken, lambda at: f"the trampoline of {binary.place(at)} does not run what it displaced")
    binary.data = bytes(data)
    return column(hooked)


def _hooks(binary: Binary, section: Section, code: Section) -> Iterator[tuple[int, int]]:
    size, data = hook_size(binary), binary.content(section)
    starts = binary.starts[(binary.starts >= section.start) & (binary.starts + size <= section.end)]
    if binary.is_arm:
        words = at_every_byte(data, "<u4")[starts - section.start].astype(np.int64)
        is_jump, targets = arm64.B.matches(words), starts + arm64.B.offset(words)
    else:
        is_jump = np.frombuffer(data, np.uint8)[starts - section.start] == x86_64.JMP
        targets = starts + size + at_every_byte(data, "<i4")[starts - section.start + 1]
    is_hook = is_jump & inside([(code.start, code.end)], targets)
    return zip(starts[is_hook].tolist(), targets[is_hook].tolist())


def _listed_blocks(binary: Binary, state: Section) -> tuple[Column, Column, Column] | None:
    """From a blank trace of blocks: the counter, old offset and size of each that is said to have a hook."""
    trace = binary.content(state)[_TRACE:]
    version, count = _TRACE_HEADER.unpack_from(trace.ljust(_TRACE_HEADER.size, b"\0"))
    if version != _BLOCKS or not count or len(trace) < _TRACE_HEADER.size + 12 * count:
        return None
    numbers = np.frombuffer(trace, "<u4", 3 * count, _TRACE_HEADER.size).astype(np.int64)
    offsets, sizes = numbers[: 2 * count : 2], numbers[2 * count :]
    rows = np.flatnonzero(sizes % 2 == 0)
    return state.start + _TRACE + _TRACE_HEADER.size + 8 * rows + 4, offsets[rows], np.maximum(sizes[rows], 4)


def _block_hooks(
    binary: Binary, code: Section, reader: Arm64Trampolines, blocks: tuple[Column, Column, Column], findings: Findings
) -> dict[Section, list[tuple[int, int]]]:
    """A constant can look like a jump to a trampoline. A hook also lies in the block that its trampoline counts."""
    sections, sites, targets = [s for s in binary.sections if s.is_code and s != code], column(), column()
    for section in sections:
        words = np.frombuffer(binary.content(section), "<u4", section.size // 4)
        rows = np.flatnonzero(arm64.B.matches(words))
        sites = joined([sites, section.start + 4 * rows])
        targets = joined([targets, section.start + 4 * rows + arm64.B.offset(words[rows].astype(np.int64))])
    is_hook = inside([(code.start, code.end)], targets)
    sites, targets, (counters, offsets, sizes) = sites[is_hook], targets[is_hook], blocks
    row = position(counters, reader.counters(targets))
    sites, targets, row = sites[row >= 0], targets[row >= 0], row[row >= 0]
    # Nearly every hook is on its block's first instruction, and all blocks have shifted alike.
    shifts, votes = np.unique(sites - offsets[row], return_counts=True)
    starts = offsets + (shifts[votes.argmax()] if len(shifts) else 0)
    is_hook = (sites >= starts[row]) & (sites < (starts + sizes)[row])
    lost = starts[np.bincount(row[is_hook], minlength=len(starts)) != 1]
    findings.fail_each(lost, lambda at: f"the trace lists the block at {binary.place(at)}, but no one hook records it")
    own = {section: is_hook & inside([(section.start, section.end)], sites) for section in sections}
    return {section: list(zip(sites[rows].tolist(), targets[rows].tolist())) for section, rows in own.items()}
