"""`__eh_frame`: DWARF call frame information, as shared CIEs and one FDE per function.

Every pointer in it counts from its own position. A move reads only the fields that hold pointers.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ..support import MalformedError, RewriteError, reading
from ..support.columns import Ints, at_every_byte, covering, find, ints, octets
from ..support.records import record
from .leb import read_uleb, read_ulebs, skip_operands
from .walks import follow_lengths

DW_EH_PE_OMIT, DW_EH_PE_PCREL, DW_EH_PE_INDIRECT = 0xFF, 0x10, 0x80
_FORMAT_MASK = 0x0F
_WIDTHS = {0x0: 8, 0x3: 4, 0x4: 8, 0xB: 4, 0xC: 8}

_DW_CFA_SET_LOC, _DW_CFA_OFFSET = 0x01, 0x80
# The operands of each extended instruction, as `skip_operands` takes them.
_OPERANDS = {0x00: "", 0x02: "1", 0x03: "2", 0x04: "4", 0x05: "nn", 0x06: "n", 0x07: "n", 0x08: "n", 0x09: "nn",
             0x0A: "", 0x0B: "", 0x0C: "nn", 0x0D: "n", 0x0E: "n", 0x0F: "b", 0x10: "nb", 0x11: "nn", 0x12: "nn",
             0x13: "n", 0x14: "nn", 0x15: "nn", 0x16: "nb", 0x2C: "", 0x2D: "", 0x2E: "n", 0x2F: "nn"}  # fmt: skip


class Pointers(NamedTuple):
    """Positions and targets count from the start of the section."""

    position: Ints
    width: Ints
    target: Ints


@record
class Frames:
    function: Pointers
    size: Ints
    lsda: Pointers
    lsda_owner: Ints
    """The FDE of each row of `lsda`."""
    personality: Pointers
    end: int
    """Where the last record ends."""


class _Cie(NamedTuple):
    address_width: int
    lsda_width: int
    has_augmentation: bool
    code_alignment: int
    program: int


class Description(NamedTuple):
    """One FDE, with what it takes from its CIE."""

    cie: int
    address_width: int
    lsda_width: int
    augmentation: bytes
    """With its length. An LSDA's pointer comes first in it."""
    code_alignment: int
    initial_program: bytes
    program: bytes


@reading("__eh_frame")
def read_frames(data: bytes) -> Frames:
    position = np.empty(len(data) // 4, np.int64)
    position = position[: follow_lengths(data, position.data)]
    length, back = (ints(at_every_byte(octets(data), "<u4")[position + at]) for at in (0, 4))
    end = position + 4 + length
    last_end = int(end.max(initial=0))
    if last_end > len(data):
        raise MalformedError(f"__eh_frame: the record at {position[-1]:#x} runs past the section")
    personalities: list[tuple[int, int]] = []
    cies = [_read_cie(data, at + 8, personalities)[:3] for at in position[back == 0].tolist()]
    cie = find(position[back == 0], (position + 4 - back)[back != 0])
    position, end = position[back != 0], end[back != 0]
    if (cie < 0).any():
        raise MalformedError(f"__eh_frame: the FDE at {position[cie < 0][0]:#x} has no CIE")
    width, lsda_width, has_augmentation = ints(cies).reshape(-1, 3)[cie].T
    program, rows = position + 8 + 2 * width, np.flatnonzero(has_augmentation)
    size, augmentation = read_ulebs(octets(data), program[rows])
    program[rows] = augmentation + np.where((size < 0) | (size > len(data)), len(data), size)
    _refuse_set_loc(data, program, end)
    has_lsda = lsda_width[rows] > 0
    has_lsda[has_lsda] = _values(data, augmentation[has_lsda], lsda_width[rows[has_lsda]]) != 0
    function, sizes = _pointers(data, position + 8, width), _values(data, position + 8 + width, width)
    lsda = _pointers(data, augmentation[has_lsda], lsda_width[rows[has_lsda]])
    personality = _pointers(data, *ints(personalities).reshape(-1, 2).T)
    return Frames(function, sizes, lsda, rows[has_lsda], personality, last_end)


def _refuse_set_loc(data: bytes, start: Ints, end: Ints) -> None:
    alike = np.flatnonzero(octets(data) == _DW_CFA_SET_LOC)
    rows = np.flatnonzero(covering(alike, start - 1) < covering(alike, end - 1))
    for program in {data[low:high] for low, high in zip(start[rows].tolist(), end[rows].tolist())}:
        if not _plain_program().fullmatch(program):
            list(instructions(program))


@reading("__eh_frame")
def read_description(data: bytes, function_field: int) -> Description:
    """For a position that `Frames.function` gave."""
    length, back = struct.unpack_from("<2I", data, function_field - 8)
    position = function_field - 4 - back
    cie = _read_cie(data, position + 8, [])
    program = augmentation = function_field + 2 * cie.address_width
    if cie.has_augmentation:
        program = sum(read_uleb(data, augmentation))
    initial = data[cie.program : position + 4 + struct.unpack_from("<I", data, position)[0]]
    return Description(position, cie.address_width, cie.lsda_width, data[augmentation:program], cie.code_alignment,
                       initial, data[program : function_field - 4 + length])  # fmt: skip


def write_description(description: Description, position: int, function: int, size: int, lsda: int | None) -> bytes:
    """Addresses count from the start of the section."""
    width, augmentation = description.address_width, bytearray(description.augmentation)
    if lsda is not None:
        field, lsda_width = read_uleb(augmentation, 0)[1], description.lsda_width
        distance = lsda - (position + 8 + 2 * width + field)
        augmentation[field : field + lsda_width] = distance.to_bytes(lsda_width, "little", signed=True)
    place = b"".join(value.to_bytes(width, "little", signed=True) for value in (function - position - 8, size))
    body = place + augmentation + description.program
    body += bytes(-len(body) % 8)
    return struct.pack("<2I", 4 + len(body), position + 4 - description.cie) + body


def instructions(program: bytes) -> Iterator[bytes]:
    """Each call-frame instruction, with its operands."""
    position = 0
    while position < len(program):
        opcode, start = program[position], position
        operands = _OPERANDS.get(opcode) if opcode < 0x40 else "n" if opcode & 0xC0 == _DW_CFA_OFFSET else ""
        if operands is None:
            raise _unsupported("DW_CFA_set_loc" if opcode == _DW_CFA_SET_LOC else f"the instruction {opcode:#x}")
        position = skip_operands(program, position + 1, operands)
        yield program[start:position]


@cache
def _plain_program() -> re.Pattern[bytes]:
    """Matches most of what `instructions` accepts, far more quickly."""
    number = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
    extended = [
        rb"\x%02x" % opcode + b"".join(number if kind == "n" else b".{%d}" % int(kind) for kind in operands)
        for opcode, operands in _OPERANDS.items()
        if "b" not in operands
    ]
    return re.compile(rb"(?:[\x40-\x7f\xc0-\xff]|[\x80-\xbf]%s|%s)*+" % (number, b"|".join(extended)), re.DOTALL)


def _read_cie(data: bytes, position: int, personalities: list[tuple[int, int]]) -> _Cie:
    version = data[position]
    augmentation = data[position + 1 : data.index(0, position + 1)].decode()
    code_alignment, position = read_uleb(data, position + len(augmentation) + 2)
    position = read_uleb(data, position)[1]
    position = position + 1 if version == 1 else read_uleb(data, position)[1]
    widths = {}
    for letter in augmentation:
        if letter == "z":
            position = read_uleb(data, position)[1]
        elif letter in "PLR":
            widths[letter] = _width(data[position])
            position += 1
            if letter == "P" and widths[letter]:
                personalities.append((position, widths[letter]))
                position += widths[letter]
        elif letter not in "SBG":
            raise _unsupported(f"the augmentation {augmentation!r}")
    if not widths.get("R"):
        raise _unsupported("absolute function addresses")
    return _Cie(widths["R"], widths.get("L", 0), "z" in augmentation, code_alignment, position)


def _width(encoding: int) -> int:
    if encoding == DW_EH_PE_OMIT:
        return 0
    if encoding & ~(_FORMAT_MASK | DW_EH_PE_INDIRECT) != DW_EH_PE_PCREL or encoding & _FORMAT_MASK not in _WIDTHS:
        raise _unsupported(f"the pointer encoding {encoding:#x}")
    return _WIDTHS[encoding & _FORMAT_MASK]


def _values(data: bytes, position: Ints, width: Ints) -> Ints:
    unused_bits = 64 - 8 * width
    return at_every_byte(octets(data + bytes(8)), "<i8")[position] << unused_bits >> unused_bits


def _pointers(data: bytes, position: Ints, width: Ints) -> Pointers:
    return Pointers(position, width, position + _values(data, position, width))


def _unsupported(feature: str) -> RewriteError:
    return RewriteError(f"__eh_frame uses {feature}, so its code cannot be moved. Order this binary when linking it.")
