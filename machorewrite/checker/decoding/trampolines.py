"""Works out which instructions a trampoline stands in for. Anything that is not known to be harmless gives None.

A trampoline notes the first call without changing a register, does the work of those instructions, and jumps back.
"""

import re
import struct

import numpy as np

from ..readers import PAGE, Binary, Column, Section
from . import arm64, x86_64
from .arm64 import ADD, ADR, ADRP, B_OR_BL, CONDITIONAL, LITERAL, B, Form
from .references import Turn
from .x86_lengths import ESCAPED, padded, parse

_COUNTER_SIZE = 4


class _Trampolines:
    def __init__(self, binary: Binary, code: Section, state: Section) -> None:
        self.data, self.start, self._state = binary.content(code), code.start, state

    def _notes_a_call(self, read: int | None, passed: int | None, callee: int | None) -> bool:
        """The routine that notes it comes first in the section."""
        has_counter = read is not None and self._state.start <= read <= self._state.end - _COUNTER_SIZE
        return has_counter and read == passed and callee == self.start


class Arm64Trampolines(_Trampolines):
    # stp x16, x30, [sp, #-144]!; ldr w30, [x16]; cbnz w30, +12; ldp x16, x30, [sp], #144
    _SAVE, _LOAD, _SKIP, _RESTORE = 0xA9B77BF0, Form(0xFFC003FF, 0xB940021E), 0x3500007E, 0xA8C97BF0
    _BL, _BR, _BLR = Form(0xFC000000, 0x94000000, 26, 0), Form(0xFFFFFC1F, 0xD61F0000), 0xD63F0000
    _SCRATCH, _LINK, _OPENING, _LONGEST = 16, 30, 7, 11

    def counters(self, trampolines: Column) -> Column:
        """What each would read first, if it were one."""
        words = np.frombuffer(self.data + bytes(4 * self._LONGEST), "<u4", len(self.data) // 4 + self._LONGEST)
        page, load = (words[(trampolines - self.start) // 4 + index].astype(np.int64) for index in (1, 2))
        return (trampolines + 4 & -PAGE) + PAGE * arm64.split_offset(page) + _COUNTER_SIZE * (load >> 10 & 0xFFF)

    def displaced(self, entry: int, at: int) -> bytes | None:
        content = self.data[at - self.start : at - self.start + 4 * self._LONGEST].ljust(4 * self._LONGEST, b"\0")
        save, page, load, skip, add, call, restore, *rest = struct.unpack(f"<{self._LONGEST}I", content)
        if (save, skip, restore) != (self._SAVE, self._SKIP, self._RESTORE) or not self._LOAD.matches(load):
            return None
        read = _page(page, at + 4) + _COUNTER_SIZE * (load >> 10 & 0xFFF)
        if not self._notes_a_call(read, _formed(page, add, at + 4, self._SCRATCH), _target(self._BL, call, at + 20)):
            return None
        word = self._word(rest, at + 4 * self._OPENING, entry)
        return None if word is None else word.to_bytes(4, "little")

    def _word(self, words: list[int], at: int, entry: int) -> int | None:
        first, second, third, _ = words
        jumps, back = [_target(B, word, at + 4 * index) for index, word in enumerate(words)], entry + 4
        register = first & 0x1F
        if jumps[0] is not None:
            return _aimed(B, first, jumps[0] - entry)
        if (address := _formed(first, second, at, register)) is not None:
            if register == self._LINK and address == back and jumps[2] not in (None, back):
                return _aimed(self._BL, self._BL.value, (jumps[2] or 0) - entry)
            if register == self._LINK and address == back and self._BR.matches(third) and third >> 5 & 31 != register:
                return self._BLR | third & ~self._BR.mask
            if jumps[2] == back:
                return _split(ADR, register, address - entry)
            loads = {load | register << 5 | register: literal for literal, load in arm64.LOADS.items()}
            if jumps[3] == back and third in loads:
                return _aimed(LITERAL, loads[third] | register, address - entry)
        if jumps[1] != back:
            return None
        if ADRP.matches(first):
            return _split(ADRP, register, (_page(first, at) - (entry & -PAGE)) // PAGE)
        if form := next((form for form in CONDITIONAL if form.matches(first)), None):
            return _aimed(form, first, jumps[2] - entry) if form.offset(first) == 8 and jumps[2] is not None else None
        depends_on_its_place = any(form.matches(first) for form in (B_OR_BL, LITERAL, ADR, arm64.CALL_REGISTER))
        return None if depends_on_its_place else first


def _target(form: Form, word: int, at: int) -> int | None:
    return at + form.offset(word) if form.matches(word) else None


def _page(word: int, at: int) -> int:
    return int((at & -PAGE) + PAGE * arm64.split_offset(word))


def _formed(page: int, add: int, at: int, register: int) -> int | None:
    """The address that an ADRP and an ADD leave in this register."""
    is_pair = ADRP.matches(page) and ADD.matches(add) and {page & 31, add & 31, add >> 5 & 31} == {register}
    return _page(page, at) + (add >> 10 & 0xFFF) if is_pair else None


def _aimed(form: Form, word: int, distance: int) -> int | None:
    word = form.blank(word) | distance // 4 % (1 << form.width) << form.lowest
    return word if form.offset(word) == distance else None


def _split(form: Form, register: int, offset: int) -> int | None:
    word = form.value | (offset & 3) << 29 | (offset >> 2 & 0x7FFFF) << 5 | register
    return word if arm64.split_offset(word) == offset else None


class X86Trampolines(_Trampolines):
    # lea rsp, [rsp - 128]; push rcx; mov ecx, [counter]; jrcxz +2; jmp +12; lea rcx, [counter]; call; pop rcx; lea rsp
    _OPENING = re.compile(
        rb"\x48\x8d\x64\x24\x80\x51\x8b\x0d(....)\xe3\x02\xeb\x0c\x48\x8d\x0d(....)\xe8(....)"
        rb"\x59\x48\x8d\xa4\x24\x80\0\0\0",
        re.DOTALL,
    )
    # push rax; push rax; lea rax, [return address]; mov [rsp + 8], rax; pop rax
    _PUSH = re.compile(rb"\x50\x50\x48\x8d\x05(....)\x48\x89\x44\x24\x08\x58", re.DOTALL)
    _SHORT_JUMP, _SHORT_CONDITIONAL, _EXTENSION, _HAS_SIB = 0xEB, 0x70, 0x38, 4

    def __init__(self, binary: Binary, code: Section, state: Section) -> None:
        super().__init__(binary, code, state)
        parsed = parse(padded(self.data), np.arange(len(self.data)))
        self._sizes, self._operations, self._operands = parsed.size, parsed.operation, parsed.operands
        self._is_relative, self._turns = parsed.is_rip_relative, x86_64.turns_of(parsed)

    def displaced(self, entry: int, at: int) -> bytes | None:
        opening = self._OPENING.match(self.data, at - self.start)
        if not opening or not self._notes_a_call(*(self._reached(opening.end(group)) for group in (1, 2, 3))):
            return None
        out, at = b"", opening.end()
        while len(out) < x86_64.JMP_SIZE:
            push = self._PUSH.match(self.data, at)
            at = push.end() if push else at
            if at >= len(self.data) or not (instruction := self._instruction(at, entry, len(out), bool(push))):
                return None
            out, at = out + instruction, at + int(self._sizes[at])
            if push and self._reached(push.end(1)) != entry + len(out):
                return None
        return out if self._jump_at(at) == entry + len(out) else None

    def _reached(self, end: int, immediate: int = 0) -> int:
        """Where the four bytes that end here lead."""
        return self.start + end + immediate + int.from_bytes(self.data[end - 4 : end], "little", signed=True)

    def _jump_at(self, at: int) -> int | None:
        return self._reached(at + x86_64.JMP_SIZE) if self.data[at : at + 1] == bytes([x86_64.JMP]) else None

    def _instruction(self, at: int, entry: int, offset: int, is_call: bool) -> bytes | None:
        size, operation, operands = int(self._sizes[at]), int(self._operations[at]), int(self._operands[at])
        code, here = bytearray(self.data[at : at + size]), entry + offset
        if len(code) < size or x86_64.SHORT_BRANCH[operation] or self._turns[at] == Turn.CALL:
            return None
        if is_call:
            if operation == x86_64.JMP:
                code[operands - 1] = x86_64.CALL
            elif self._turns[at] == Turn.INDIRECT_JUMP and code[operands] & 7 != self._HAS_SIB:
                code[operands] = code[operands] & ~self._EXTENSION | x86_64.INDIRECT_CALL << 3
            else:
                return None
        if x86_64.LONG_BRANCH[operation]:
            target = self._reached(at + size)
            # Only the last one can have been long, and then the jump back says so.
            if not is_call and self._jump_at(at + size) != here + size:
                opcode = self._SHORT_CONDITIONAL | operation & 0xF if operation >= ESCAPED else self._SHORT_JUMP
                return _with_offset(bytes([opcode]), target - here - 2, 1)
            return _with_offset(bytes(code[:-4]), target - here - size, 4)
        if self._is_relative[at]:
            end = operands + 5
            field = _with_offset(bytes(code[: end - 4]), self._reached(at + end, size - end) - here - size, 4)
            return field and field + code[end:]
        return bytes(code)


def _with_offset(front: bytes, offset: int, width: int) -> bytes | None:
    fits = -(1 << 8 * width - 1) <= offset < 1 << 8 * width - 1
    return front + offset.to_bytes(width, "little", signed=True) if fits else None
