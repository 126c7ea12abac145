"""Decodes single instructions of a linked file with capstone."""

import re
import struct
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import capstone

from .linked import Form, Linked, form_of, is_memory_access

_BLOCK = 256
_RIP_RELATIVE = re.compile(r"\[rip(?: ([-+]) (\w+))?\]")
_ARM64_STOPS = ("b", "br", "ret", "brk", "udf", "hlt", "retaa", "retab", "braa", "brab", "braaz", "brabz")
_X86_64_STOPS = ("jmp", "ret", "retf", "ud1", "ud2", "hlt", "int3", "ljmp")
_ARM64_SELF_CONTAINED = (None, Form.ADRP, Form.PAGE_OFFSET)


class Flow(Enum):
    CONTINUES = auto()
    CALLS = auto()
    STOPS = auto()


class Operand(NamedTuple):
    """A field that counts from its instruction."""

    site: int
    form: Form
    target: int
    is_branch: bool
    reads: bool


class Instruction(NamedTuple):
    address: int
    end: int
    flow: Flow
    is_padding: bool
    operand: Operand | None


class Decoder:
    def __init__(self, linked: Linked) -> None:
        self._linked, self.is_arm64 = linked, linked.is_arm64
        self._decoded: dict[int, Instruction] = {}
        if linked.is_arm64:
            self._engine = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
        else:
            self._engine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)

    def run(self, address: int, end: int) -> Iterator[Instruction]:
        """Instructions in a row, up to `end` or to bytes that are none."""
        while address < end:
            if address not in self._decoded:
                self._decode(address, min(_BLOCK, end - address))
            if (instruction := self._decoded.get(address)) is None or instruction.end > end:
                return
            yield instruction
            address = instruction.end

    def _decode(self, address: int, size: int) -> None:
        describe = self._arm64 if self.is_arm64 else self._x86_64
        for at, length, name, operands in self._engine.disasm_lite(self._linked.read(address, size), address):
            if at in self._decoded:
                return
            self._decoded[at] = describe(at, at + length, name, operands)

    def _arm64(self, address: int, end: int, name: str, operands: str) -> Instruction:
        flow = Flow.STOPS if name in _ARM64_STOPS else Flow.CALLS if name.startswith("bl") else Flow.CONTINUES
        operand = None
        if "#" in operands and "[" not in operands:
            word = self._linked.word(address)
            if (form := form_of(word)) not in _ARM64_SELF_CONTAINED:
                reads = is_memory_access(word)
                target = address + self._linked.value(address, form)
                operand = Operand(address, form, target, form != Form.ADR and not reads, reads)
        return Instruction(address, end, flow, name == "nop", operand)

    def _x86_64(self, address: int, end: int, name: str, operands: str) -> Instruction:
        name = name.rpartition(" ")[2]
        flow = Flow.STOPS if name in _X86_64_STOPS else Flow.CALLS if name == "call" else Flow.CONTINUES
        operand = None
        if "rip" in operands and (match := _RIP_RELATIVE.search(operands)):
            distance = int(match[1] + match[2], 0) if match[1] else 0
            site = address + self._linked.read(address, end - address).index(struct.pack("<i", distance), 2)
            operand = Operand(site, Form.INT32, end + distance, False, name != "lea")
        elif (name[0] == "j" or name.startswith(("call", "loop", "xbegin"))) and operands[:1].isdigit():
            form, width = (Form.INT8, 1) if end - address < 5 else (Form.INT32, 4)
            operand = Operand(end - width, form, end + self._linked.value(end - width, form), True, False)
        return Instruction(address, end, flow, name == "nop", operand)
