"""Abbreviations, each turned into the few steps that skip an entry and find its addresses."""

from enum import IntEnum
from typing import NamedTuple

from ...errors import MalformedError
from ...macho.leb import read_sleb, read_uleb


class Form(IntEnum):
    ADDR = 0x01
    DATA4 = 0x06
    DATA8 = 0x07
    STRING = 0x08
    REF_ADDR = 0x10
    INDIRECT = 0x16
    SEC_OFFSET = 0x17
    ADDRX = 0x1B
    IMPLICIT_CONST = 0x21
    LOCLISTX = 0x22
    RNGLISTX = 0x23


class At(IntEnum):
    STMT_LIST = 0x10
    LOW_PC = 0x11
    HIGH_PC = 0x12
    RANGES = 0x55
    ADDR_BASE = 0x73
    RNGLISTS_BASE = 0x74
    CALL_RETURN_PC = 0x7D
    LOCLISTS_BASE = 0x8C
    LLVM_STMT_SEQUENCE = 0x3E0C


UNIT_TAGS, SUBPROGRAM, GNU_CALL_SITE = (0x11, 0x3C, 0x4A), 0x2E, 0x4109
# location, string_length, return_addr, data_member_location, frame_base, segment, static_link, use_location,
# vtable_elem_location, and the values and targets of call sites
LOCATIONS = frozenset(
    (0x02, 0x19, 0x2A, 0x38, 0x40, 0x46, 0x48, 0x4A, 0x4D, 0x7E, 0x83, 0x84, 0x85, 0x86, 0x2111, 0x2113)
)
ADDRESS_INDEXES = frozenset((Form.ADDRX, 0x29, 0x2A, 0x2B, 0x2C))
LEB, TEXT = -1, -2
BLOCKS = {0x0A: 1, 0x03: 2, 0x04: 4, 0x09: LEB, 0x18: LEB}
"""By form, the size of the length that precedes the block."""
SIZES = {
    **dict.fromkeys((0x19, Form.IMPLICIT_CONST), 0),
    **dict.fromkeys((0x0B, 0x0C, 0x11, 0x25, 0x29), 1),
    **dict.fromkeys((0x05, 0x12, 0x26, 0x2A), 2),
    **dict.fromkeys((0x27, 0x2B), 3),
    **dict.fromkeys((Form.DATA4, 0x0E, Form.REF_ADDR, 0x13, Form.SEC_OFFSET, 0x1C, 0x1D, 0x1F, 0x28, 0x2C), 4),
    **dict.fromkeys((Form.ADDR, Form.DATA8, 0x14, 0x20, 0x24), 8),
    **dict.fromkeys((0x0D, 0x0F, 0x15, 0x1A, Form.ADDRX, Form.LOCLISTX, Form.RNGLISTX), LEB),
    0x1E: 16,
    Form.STRING: TEXT,
}
_WATCHED = frozenset(At) | LOCATIONS


class Step(NamedTuple):
    skip: int
    """Bytes of fixed size that come first."""
    attribute: int
    """0 for one that only has to be passed."""
    form: int
    declared_at: int


class Abbreviation(NamedTuple):
    tag: int
    steps: list[Step]
    tail: int


def read_abbreviations(data: bytes, position: int, version: int) -> dict[int, Abbreviation]:
    table = {}
    while data[position]:
        code, position = read_uleb(data, position)
        tag, position = read_uleb(data, position)
        steps, skip, position = [], 0, position + 1
        while data[position]:
            declared_at = position
            attribute, position = read_uleb(data, position)
            form, position = read_uleb(data, position)
            position = read_sleb(data, position)[1] if form == Form.IMPLICIT_CONST else position
            if form not in SIZES and form not in BLOCKS and form != Form.INDIRECT:
                raise MalformedError(f"__debug_abbrev: unknown form {form:#x} at {declared_at:#x}")
            size = 8 if form == Form.REF_ADDR and version == 2 else SIZES.get(form, LEB)
            is_watched = size != 0 and (attribute in _WATCHED or form == Form.ADDR or form in ADDRESS_INDEXES)
            if is_watched or size < 0:
                steps.append(Step(skip, attribute if is_watched else 0, form, declared_at))
                skip = 0
            else:
                skip += size
        table[code] = Abbreviation(tag, steps, skip)
        position += 2
    return table
