"""Reads one instruction at a time, as what it does wherever it lies."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ...decoding import arm64, x86_64
from ...decoding.arm64 import Form
from ...decoding.references import NO_TURN, Turn
from ...decoding.x86_lengths import ESCAPED, padded, parse
from ...readers import PAGE, Binary, at_every_byte


class Does(Enum):
    NOTHING = auto()
    """A NOP, or a plain branch."""
    WORK = auto()
    TEST = auto()
    CALL = auto()
    LEAVE = auto()
    """A return, an indirect jump or a trap."""


class Step(NamedTuple):
    does: Does
    meaning: object
    """Equal for instructions that do the same, apart from where they branch to."""
    onward: int
    """Where control goes next. For a test, where it goes if the plain form of its condition fails."""
    target: int | None = None


class Formed(NamedTuple):
    """The meaning of an instruction that forms an address, or reads from one."""

    operation: object
    address: int


_CONDITION, _COMPARE, _BIT, _COMPARE_TWO = arm64.CONDITIONAL
_INVERSE = {_CONDITION: 1, _COMPARE: 1 << 24, _BIT: 1 << 24, _COMPARE_TWO: 0}
_ALWAYS = Form(0xFF00000E, 0x5400000E)
_REGISTER, _OPERATION = 0x1F, 0xFFC00000
_TURNS = {NO_TURN: Does.WORK, Turn.CALL: Does.CALL}
_CHUNK, _LONGEST = 512, 15


class Arm64Steps:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self._chunks: dict[int, tuple[list[int], list[int]]] = {}

    def word(self, at: int) -> int:
        return self._read(at)[0]

    def _read(self, at: int) -> tuple[int, int]:
        if not (chunk := self._chunks.get(first := at & -_CHUNK)):
            words = np.frombuffer(self.binary.read(first, _CHUNK).ljust(_CHUNK, b"\0"), "<u4")
            chunk = self._chunks[first] = words.tolist(), arm64.turns_of(words).tolist()
        return (0, Turn.UNDEFINED) if at % 4 else (chunk[0][at - first >> 2], chunk[1][at - first >> 2])

    def step(self, at: int) -> Step:
        word, turn = self._read(at)
        if word >> 26 & 7 == 5:  # Branches and system instructions.
            if word == arm64.NOP:
                return Step(Does.NOTHING, None, at + 4)
            if arm64.B_OR_BL.matches(word):
                target = at + arm64.B.offset(word)
                return Step(Does.CALL, None, at + 4, target) if word >> 31 else Step(Does.NOTHING, None, target)
            for form, inverse in _INVERSE.items():
                if form.matches(word):
                    edges, inverse = (at + 4, at + form.offset(word)), 0 if _ALWAYS.matches(word) else inverse
                    return Step(Does.TEST, form.blank(word) & ~inverse, *(edges[::-1] if word & inverse else edges))
        elif word >> 24 & 0x1F == 0x10:
            offset = arm64.split_offset(word)
            address = (at & -PAGE) + PAGE * offset if arm64.ADRP.matches(word) else at + offset
            return Step(Does.WORK, Formed(word & _REGISTER, address), at + 4)
        elif word & arm64.LITERAL.mask == arm64.LITERAL.value:
            return Step(Does.WORK, Formed(arm64.LITERAL.blank(word), at + arm64.LITERAL.offset(word)), at + 4)
        return Step(_TURNS.get(turn, Does.LEAVE), word, at + 4)

    def fused(self, at: int) -> Step:
        """An ADRP with the instruction that completes it, as the ADR or the literal load that they stand for."""
        step, word, second = self.step(at), self.word(at), self.word(at + 4)
        register = word & _REGISTER
        if isinstance(step.meaning, Formed) and arm64.ADRP.matches(word) and second & 0x3FF == register * 0x21 < 0x3FF:
            address = step.meaning.address + int(arm64.low_bits(np.array(second)))
            for literal, operation in ({0: arm64.ADD.value} | arm64.LOADS).items():
                if second & _OPERATION == operation:
                    return Step(Does.WORK, Formed(literal | register, address), at + 8)
        return step


class X86Steps:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self._chunks: dict[int, tuple[bytes, np.ndarray]] = {}

    def _read(self, at: int) -> tuple[bytes, list[int]]:
        first = at & -PAGE
        if not (chunk := self._chunks.get(first)):
            data = self.binary.read(first, PAGE + _LONGEST).ljust(PAGE + _LONGEST, b"\0")
            parsed = parse(padded(data), np.arange(PAGE))
            field, turns = (parsed.operands + 1) * parsed.is_rip_relative, x86_64.turns_of(parsed)
            chunk = self._chunks[first] = (
                data,
                np.stack([parsed.size, parsed.operation, field, turns], 1, dtype=np.int16),
            )
        size, *rest = chunk[1][at - first].tolist()
        return chunk[0][at - first : at - first + size], rest

    def step(self, at: int) -> Step:
        code, (operation, field, turn) = self._read(at)
        end, does = at + len(code), _TURNS.get(turn, Does.LEAVE)
        if code.lstrip(b"\x66\x2e")[:2] in (b"\x90", b"\x0f\x1f"):
            return Step(Does.NOTHING, None, end)
        if field:
            address = end + int(at_every_byte(code, "<i4")[field])
            return Step(does, Formed(code[:field] + code[field + 4 :], address), end)
        width = 1 if x86_64.SHORT_BRANCH[operation] else 4 * (x86_64.LONG_BRANCH[operation] or code[:2] == b"\xc7\xf8")
        if not width:
            return Step(does, code, end)
        target = end + int.from_bytes(code[-width:], "little", signed=True)
        if turn == Turn.JUMP:
            return Step(Does.NOTHING, None, target)
        if turn == Turn.CALL:
            return Step(does, None, end, target)
        if operation & ~0xF in (0x70, ESCAPED + 0x80):
            return Step(Does.TEST, operation & 0xE, *((target, end) if operation & 1 else (end, target)))
        return Step(Does.TEST, code[:-width], end, target)

    fused = step


Steps = Arm64Steps | X86Steps
