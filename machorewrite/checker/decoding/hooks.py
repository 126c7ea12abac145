"""Reads the hooks of an instrumented binary, and takes them out again.

The displaced instructions are recovered from each trampoline alone, never from the original. So if the binary without
its hooks matches the original, each trampoline runs what it displaced and goes back to the right place.
"""

from collections.abc import Iterator

import numpy as np

from ..findings import Findings
from ..readers import Binary, Column, Section, Side, at_every_byte, column, inside
from . import arm64, x86_64
from .trampolines import Arm64Trampolines, X86Trampolines

STATE, CODE = "__DATA,__trace_state", "__TEXT,__trace_code"


def hook_size(binary: Binary) -> int:
    return 4 if binary.is_arm else x86_64.JMP_SIZE


def take_out_hooks(side: Side, findings: Findings) -> Column:
    """Returns the entries that had one."""
    binary = side.binary
    code, state = binary.section(CODE), binary.section(STATE)
    if not (code and state):
        return column()
    reader = (Arm64Trampolines if binary.is_arm else X86Trampolines)(binary, code, state)
    data, hooked, broken = bytearray(binary.data), [], []
    for section in binary.sections:
        for entry, trampoline in _hooks(binary, section, code) if section.is_code else ():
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
