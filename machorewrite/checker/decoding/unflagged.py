"""Sections that a program named itself. Nothing says what they hold, and a linker may not flag code in one as code."""

import re
from dataclasses import replace

import numpy as np

from ..readers import Column, at_every_byte, inside
from ..readers.binary import EXECUTE, Binary, Section
from ..readers.unwind import CompactUnwind
from . import arm64, x86_64

_STANDARD_NAMES = re.compile(
    r"__(const|data|cfstring|ustring|oslogstring|gcc_except_tab|eh_frame|unwind_info|info_plist|entitlements|ents_der"
    r"|stubs|auth_\w+|stub_helper|text|(objc|swift|constg|llvm|sancov|asan)[_\d]\w*)"
)
_STANDARD_SEGMENTS = ("__DWARF", "__LLVM", "__LLVM_COV")
_S_REGULAR, _S_COALESCED, _S_DTRACE_DOF = 0x0, 0xB, 0xF
_MOST_BYTES_PER_SIGN = 4096
"""Code shows a sign far more often than this, and random bytes far less."""


def is_custom(section: Section) -> bool:
    return (
        section.type in (_S_REGULAR, _S_COALESCED, _S_DTRACE_DOF)
        and not section.is_flagged_as_code
        and section.segment.name not in _STANDARD_SEGMENTS
        and not _STANDARD_NAMES.fullmatch(section.name.partition(",")[2])
    )


def recognize_code(old: Binary, unwind: CompactUnwind, new: Binary) -> None:
    """Marks the custom sections that hold code in the original, in both files."""
    records = unwind.starts[unwind.at(unwind.starts).encoding != 0]
    names = {
        section.name
        for section in old.sections
        if is_custom(section) and section.segment.protection & EXECUTE and section.size
        if inside([(section.start, section.end)], records).any()
        or _signs_of_code(old, section) * _MOST_BYTES_PER_SIGN >= section.size
    }
    for binary in old, new:
        binary.sections = [replace(s, is_unflagged_code=True) if s.name in names else s for s in binary.sections]


def _signs_of_code(binary: Binary, section: Section) -> int:
    """Counts returns, and instructions that reach the exact start of a function."""
    data = binary.content(section)
    if binary.is_arm:
        words = np.frombuffer(data, "<u4", len(data) // 4).astype(np.int64)
        index = np.flatnonzero(arm64.B_OR_BL.matches(words))
        targets = section.start + 4 * index + arm64.B_OR_BL.offset(words[index])
        return int(np.isin(targets, binary.starts).sum() + (words == arm64.RET).sum())
    offsets = at_every_byte(data[1:], "<i4")
    index = np.flatnonzero(_may_precede_an_offset(np.frombuffer(data, np.uint8, len(offsets))))
    return int(np.isin(section.start + index + x86_64.JMP_SIZE + offsets[index], binary.starts).sum())


def _may_precede_an_offset(values: Column) -> Column:
    return (values == x86_64.CALL) | (values == x86_64.JMP) | (values & 0xC7 == 0x05) | (values & 0xF0 == 0x80)
