"""Splits x86_64 bytes into instructions, a column at a time.

An instruction is prefixes, an escape to an opcode map, an opcode, perhaps ModRM with SIB and a displacement, and
perhaps an immediate. Two small tables say which opcodes have which.
"""

from typing import NamedTuple

import numpy as np

from ..readers import Column
from . import x86_sweep

PLAIN, ESCAPED, _NO_IMMEDIATE, _BYTE_IMMEDIATE, _VECTOR, _LONG_IMMEDIATE = range(0, 0x600, 0x100)
"""Opcode maps. An operation is one of these plus the opcode."""
_OPERATIONS, LONGEST = 0x600, 15
_ESCAPE, _VEX2, _VEX3, _EVEX, _XOP, _FIRST_XOP_MAP = 0x0F, 0xC5, 0xC4, 0x62, 0x8F, 8
_OPERAND_SIZE, _ADDRESS_SIZE, _WIDE_REX, _REX_MASK = 0x66, 0x67, 0x48, 0xF8
_GROUP_3, _GROUP_4, _GROUP_5 = 0xF6, 0xFE, 0xFF
_RIP_MASK, _RIP_RELATIVE, _HAS_SIB, _NO_BASE, _REGISTER_MODE = 0xC7, 0x05, 4, 5, 3
_FEWEST_ABREAST, _BLOCK = 128, 1 << 15
LOOKAHEAD = 2 * LONGEST
ORDINARY, NOTABLE = 1, 2
"""Marks for the first byte of an instruction."""


def operations(plain: str = "", escaped: str = "") -> Column:
    """A mask over all operations, from opcodes in hexadecimal such as "70-7f eb"."""
    mask = np.zeros(_OPERATIONS, bool)
    for base, text in (PLAIN, plain), (ESCAPED, escaped):
        for part in text.split():
            mask[base + int(part[:2], 16) : base + int(part[-2:], 16) + 1] = True
    return mask


_IS_PREFIX = operations("26 2e 36 3e 40-4f 64-67 f0 f2 f3")
_IS_UNDEFINED = operations(
    "06 07 0e 16 17 1e 1f 27 2f 37 3f 60 61 82 9a ce d4-d6 ea", "04 0a 0c 24-27 36 39 3b-3f 7a 7b"
)
_HAS_MODRM = operations(
    "00-03 08-0b 10-13 18-1b 20-23 28-2b 30-33 38-3b 63 69 6b 80-8f c0 c1 c6 c7 d0-d3 d8-df f6 f7 fe ff",
    "00-03 0d 0f-2f 40-76 78-7f 90-9f a3-a7 ab-c7 d0-ff",
)
_HAS_MODRM[_NO_IMMEDIATE:] = True
_HAS_MODRM[_VECTOR + 0x77] = False  # VZEROUPPER
_FOLLOWS_OPERAND_SIZE = operations("05 0d 15 1d 25 2d 35 3d 68 69 81 a9 b8-bf c7 f7")
_MAY_BE_WIDE, _HAS_ADDRESS = operations("b8-bf"), operations("a0-a3")
_IMMEDIATE = (
    operations(
        "04 0c 14 1c 24 2c 34 3c 6a 6b 70-7f 80 83 a8 b0-b7 c0 c1 c6 cd e0-e7 eb f6", "0f 70-73 a4 ac ba c2 c4-c6"
    )
    + 2 * operations("c2 ca")
    + 3 * operations("c8")
    + 4 * (_FOLLOWS_OPERAND_SIZE | operations("e8 e9", "80-8f"))
    + 8 * _HAS_ADDRESS
).astype(np.int8)
_IMMEDIATE[_BYTE_IMMEDIATE:_VECTOR], _IMMEDIATE[_LONG_IMMEDIATE:] = 1, 4
_IMMEDIATE[_VECTOR + np.array([0x70, 0x71, 0x72, 0x73, 0xC2, 0xC4, 0xC5, 0xC6])] = 1
_VECTOR_MAPS = np.full(32, _NO_IMMEDIATE)
_VECTOR_MAPS[[1, 3, 8, 10]] = _VECTOR, _BYTE_IMMEDIATE, _BYTE_IMMEDIATE, _LONG_IMMEDIATE
_STARTS_ESCAPE = operations("0f 62 8f c4 c5")
_DISPLACEMENTS = np.array([0, 1, 4, 0], np.int8)


class Parsed(NamedTuple):
    size: Column
    operation: Column
    modrm: Column
    """The byte after the opcode, whether or not it is ModRM."""
    operands: Column
    """How far into the instruction that byte is."""
    is_undefined: Column

    @property
    def extension(self) -> Column:
        """The part of ModRM that some opcodes use to choose an operation."""
        return self.modrm >> 3 & 7

    @property
    def is_rip_relative(self) -> Column:
        return _HAS_MODRM[self.operation] & (self.modrm & _RIP_MASK == _RIP_RELATIVE) & ~self.is_undefined


def padded(data: bytes | memoryview) -> Column:
    """With room to read past the end."""
    return np.frombuffer(bytes(data) + bytes(LOOKAHEAD), np.uint8)


def parse(code: Column, starts: Column) -> Parsed:
    blocks = [_parse(code, starts[first : first + _BLOCK]) for first in range(0, len(starts) + 1, _BLOCK)]
    return Parsed(*map(np.concatenate, zip(*blocks)))


def _parse(code: Column, starts: Column) -> Parsed:
    at, (is_narrow, has_short_address) = starts.copy(), np.zeros((2, len(starts)), bool)
    rows = np.flatnonzero(_IS_PREFIX[code[at]])
    for _ in range(LONGEST - 1):
        if not len(rows):
            break
        is_narrow[rows] |= code[at[rows]] == _OPERAND_SIZE
        has_short_address[rows] |= code[at[rows]] == _ADDRESS_SIZE
        at[rows] += 1
        rows = rows[_IS_PREFIX[code[at[rows]]]]
    is_wide = (at > starts) & (code[at - 1] & _REX_MASK == _WIDE_REX)
    operation = code[at].astype(np.int16)
    rows = np.flatnonzero(_STARTS_ESCAPE[operation])
    opcode_map, escape_size = _ESCAPES[operation[rows], code[at[rows] + 1]].T
    at[rows] += escape_size
    operation[rows] = opcode_map + code[at[rows]]

    modrm, has_modrm = code[at + 1], _HAS_MODRM[operation]
    mode, extension = modrm >> 6, modrm >> 3 & 7
    has_sib = (modrm & 7 == _HAS_SIB) & (mode != _REGISTER_MODE)
    has_no_base = (mode == 0) & (np.where(has_sib, code[at + 2], modrm) & 7 == _NO_BASE)
    addressing = has_modrm * (_DISPLACEMENTS[mode] + 1 + has_sib + np.int8(4) * has_no_base)
    immediate = _IMMEDIATE[operation]
    immediate[is_narrow & ~is_wide & _FOLLOWS_OPERAND_SIZE[operation]] = 2
    immediate[is_wide & _MAY_BE_WIDE[operation]] = 8
    immediate[has_short_address & _HAS_ADDRESS[operation]] = 4
    immediate[(operation & ~1 == _GROUP_3) & (extension > 1)] = 0  # Only TEST has one.
    operands = (at + 1 - starts).astype(np.int8)
    size = operands + addressing + immediate
    is_undefined = _IS_UNDEFINED[operation] | (size > LONGEST)
    is_undefined |= ((operation == _GROUP_4) & (extension > 1)) | ((operation == _GROUP_5) & (extension == 7))
    size[is_undefined] = 1
    return Parsed(size, operation, modrm, operands, is_undefined)


def _escapes(first: Column, second: Column) -> tuple[Column, Column]:
    """The opcode map, and how many bytes choose it."""
    cases = (
        ((first == _ESCAPE) & (second == 0x38), _NO_IMMEDIATE, 2),
        ((first == _ESCAPE) & (second == 0x3A), _BYTE_IMMEDIATE, 2),
        (first == _ESCAPE, ESCAPED, 1),
        (first == _VEX2, _VECTOR, 2),
        (first == _EVEX, _VECTOR_MAPS[second & 7], 4),
        ((first == _VEX3) | ((first == _XOP) & (second & 31 >= _FIRST_XOP_MAP)), _VECTOR_MAPS[second & 31], 3),
    )
    conditions, maps, sizes = zip(*cases)
    return np.select(conditions, maps, PLAIN), np.select(conditions, sizes, 0)


_ESCAPES = np.stack(_escapes(*np.ogrid[:256, :256]), axis=-1).astype(np.int16)
_TRAITS = np.bitwise_or.reduce(
    [
        mask.astype(np.uint8) << bit
        for bit, mask in (
            (x86_sweep.PREFIX, _IS_PREFIX),
            (x86_sweep.UNDEFINED, _IS_UNDEFINED),
            (x86_sweep.MODRM, _HAS_MODRM),
            (x86_sweep.SIZED, _FOLLOWS_OPERAND_SIZE),
            (x86_sweep.MAY_BE_WIDE, _MAY_BE_WIDE),
            (x86_sweep.ADDRESS, _HAS_ADDRESS),
            (x86_sweep.ESCAPE, _STARTS_ESCAPE),
        )
    ]
)


def sweep(code: Column, at: Column, limits: Column, marks: Column, mark_of: Column) -> None:
    """Marks where instructions start, from each position up to its limit.

    `mark_of` has each operation's mark. What is undefined or refers by RIP is at least NOTABLE.
    """
    both = np.array([mark_of, np.maximum(mark_of, NOTABLE)], np.uint8)
    if x86_sweep.IS_COMPILED:
        x86_sweep.sweep(*(each.data for each in (code, at, limits, marks, _TRAITS, _IMMEDIATE, _ESCAPES, both)))
    else:
        _sweep_abreast(code, at, limits, marks, both)


def _sweep_abreast(code: Column, at: Column, limits: Column, marks: Column, mark_of: Column) -> None:
    def measure(at: Column) -> tuple[Column, Column]:
        parsed = parse(code, at)
        return parsed.size, mark_of[(parsed.is_undefined | parsed.is_rip_relative).view(np.uint8), parsed.operation]

    while True:
        at, limits = at[at < limits], limits[at < limits]
        if len(at) < _FEWEST_ABREAST:
            break
        sizes, marks[at] = measure(at)
        at = at + sizes
    # For the few long ranges that are left, it is cheaper to measure at every byte.
    for first, limit in zip(at.tolist(), limits.tolist()):
        sizes, everywhere = measure(np.arange(first, limit))
        steps, found, offset = sizes.tobytes(), [], 0
        while offset < len(steps):
            found.append(offset)
            offset += steps[offset]
        marks[first:limit][found] = everywhere[found]
