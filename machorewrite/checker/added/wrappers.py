"""Decodes the code that `instrument --time` adds.

The part that stands between caller and callee is run on symbols, to show that arguments, results and the stack pass
through. The recorder that it calls has loops, so that is only recognised, by a digest.
"""

import hashlib
import re
from typing import Any, TypeAlias

import capstone

from ..readers import Binary, Side, column

_Value: TypeAlias = tuple[str, int]
"""A symbol, and a distance from it."""
_RECORDERS = {True: "334597393825eae5a22d8b0cc9dd46ac", False: "91a05549f98c846a8142dc6d26dc0e52"}
"""By whether the CPU is arm64: format 1's instructions, without their addresses."""
_RETURNS, _LONGEST_CODE, _DEEPEST_THUNK = 4, 2048, 8
_FRAME_ENCODINGS = {True: 0x04000000, False: 0x01000000}
_ARGUMENTS = {
    True: [*(f"x{n}" for n in range(9)), *(f"q{n}" for n in range(8))],
    False: ["rdi", "rsi", "rdx", "rcx", "r8", "r9", "rax", *(f"xmm{n}" for n in range(8))],
}
_RESULTS = {True: ["x0", "x1", "q0", "q1", "q2", "q3"], False: ["rax", "rdx", "xmm0", "xmm1"]}
_OPERAND = re.compile(r"\[[^]]*\]!?|[^,\s]+")
_MEMORY = re.compile(r"\[(\w+)(?:, #| \+ )?(-?\w+)?\](!?)")


class _Unproved(Exception):
    pass


def instructions(binary: Binary, address: int, size: int) -> list[tuple[int, int, str, str]]:
    modes = (capstone.CS_ARCH_ARM64, 0) if binary.is_arm else (capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    return list(capstone.Cs(*modes).disasm_lite(binary.read(address, size), address))


def _number(text: str) -> int:
    return int(text.replace("#", "").replace(" ", ""), 0)


def past_branches(binary: Binary, address: int) -> int:
    """A reorder may leave one at a function's old entry."""
    for _ in range(_DEEPEST_THUNK):
        first = instructions(binary, address, 5)[:1]
        if not first or not re.fullmatch(r"(b|jmp) #?0x\w+", " ".join(first[0][2:])):
            break
        address = _number(first[0][3])
    return address


def entry_and_onward(binary: Binary, wrapper: int) -> tuple[int, int] | None:
    """The address that a wrapper puts in the scratch register, and where it then jumps."""
    text = "; ".join(" ".join(each[2:]) for each in instructions(binary, wrapper, 12))
    if match := re.fullmatch(r"adrp x16, #(\w+); add x16, x16, #(\w+); b #(\w+)", text):
        return _number(match[1]) + _number(match[2]), _number(match[3])
    if match := re.fullmatch(r"lea r11, \[rip ([-+] \w+)\]; jmp (0x\w+)", text):
        return wrapper + 7 + _number(match[1]), _number(match[2])
    return None


def shared_code_fault(side: Side, address: int, state: int) -> str | None:
    binary = side.binary
    code = instructions(binary, address, _LONGEST_CODE)
    ends = [index + 1 for index, each in enumerate(code) if each[2] == "ret"]
    if len(ends) < _RETURNS:
        return "is not a wrapper and its recorder"
    recorder = code[ends[0] : ends[_RETURNS - 1]]
    if recorder_digest(binary, recorder, state) != _RECORDERS[binary.is_arm]:
        return "has a recorder that is not the known one"
    try:
        _Run(binary, recorder[0][0], code[ends[1]][0]).through(code[: ends[0]])
    except _Unproved as error:
        return str(error)
    encodings = side.unwind.at(column(each[0] for each in code[: ends[0]])).encoding
    if len(side.unwind.starts) and (encodings != _FRAME_ENCODINGS[binary.is_arm]).any():
        return "has no unwind record for its frame, so an exception would not pass through it"
    return None


def recorder_digest(binary: Binary, code: list[tuple[int, int, str, str]], state: int) -> str:
    """Only an address that is the state's is left out, so any other changes the digest."""
    parts = [binary.read(address, size) for address, size, _, _ in code]
    for index, (address, size, name, operands) in enumerate(code):
        if match := re.fullmatch(r"(\w+), \[rip ([-+] \w+)\]", operands):
            if name == "lea" and address + size + _number(match[2]) == state:
                parts[index] = match[1].encode()
        elif name == "adrp":
            register, page = operands.split(", ")
            low = re.fullmatch(rf"add {register}, {register}, #(\w+)", " ".join(code[index + 1][2:]))
            if low and _number(page) + _number(low[1]) == state:
                parts[index : index + 2] = register.encode(), b""
        elif name in ("blr", "blraaz") and (name == "blraaz") == (binary.arch == "arm64e"):
            parts[index] = operands.encode()
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


class _Run:
    """Straight-line code on symbols. A register starts as its own name, and each call spoils what the ABI lets it."""

    def __init__(self, binary: Binary, began: int, ended: int) -> None:
        self.is_arm, self.is_signed = binary.is_arm, binary.arch == "arm64e"
        self.sp, self.fp, self.entry, self.first = (
            ("sp", "x29", "x16", "x0") if self.is_arm else ("rsp", "rbp", "r11", "rdi")
        )
        self.began, self.ended, self.calls = began, ended, 0
        self.registers: dict[str, _Value] = {name: (name, 0) for name in (self.sp, self.fp)}
        self.stack: dict[int, tuple[_Value, int]] = {}

    def through(self, code: list[tuple[int, int, str, str]]) -> None:
        if self.is_arm:
            signing = ("pacibsp", "autibsp") if self.is_signed else ("nop", "nop")
            _require(len(code) > 3 and (code[0][2], code[-2][2]) == signing, "signs its return address wrongly")
            code = [*code[1:-2], code[-1]]
        for _, _, name, text in code[:-1]:
            self._step(name, _OPERAND.findall(re.sub(r"\b(qword|xmmword) ptr ", "", text)))
        kept = [self.sp, self.fp, *["x30"] * self.is_arm]
        _require(self.calls == 3 and not code[-1][3], "does not call its function once")
        _require(all(self._get(name) == (name, 0) for name in kept), "does not restore the stack")
        _require(all(self._get(name) == (f"{name}@2", 0) for name in _RESULTS[self.is_arm]), "changes a result")

    def _get(self, register: str) -> _Value:
        return self.registers.get(register, (f"{register}@{self.calls}" if self.calls else register, 0))

    def _set(self, register: str, value: _Value) -> None:
        scratch = [*_ARGUMENTS[self.is_arm], self.sp, self.fp, self.entry, "x30"]
        _require(register in scratch, f"changes {register}")
        self.registers[register] = value

    def _add(self, register: str, distance: int) -> None:
        symbol, offset = self._get(register)
        self._set(register, (symbol, offset + distance))

    def _step(self, name: str, operands: list[str]) -> None:
        memory = next((index for index, each in enumerate(operands) if each.startswith("[")), None)
        if name in ("bl", "call", "blraaz" if self.is_signed else "blr"):
            self._call(operands[0])
        elif name == "push":
            self._transfer(True, operands, "[rsp, #-8]!")
        elif name == "pop":
            self._transfer(False, operands, "[rsp]", "8")
        elif name in ("stp", "str", "ldp", "ldr") and memory:
            self._transfer(name.startswith("st"), operands[:memory], *operands[memory:])
        elif name in ("mov", "movups") and memory is not None:
            self._transfer(memory == 0, [operands[1 - memory]], operands[memory])
        elif name == "mov":
            self._set(operands[0], self._get(operands[1]))
        elif name == "sub" and set(operands[:-1]) == {self.sp} and re.fullmatch(r"#?\d\w*", operands[-1]):
            self._add(self.sp, -_number(operands[-1]))
        else:
            raise _Unproved(f"has an instruction that a wrapper has no use for, {name}")

    def _transfer(self, is_store: bool, registers: list[str], place: str, afterwards: str = "0") -> None:
        match: Any = _MEMORY.fullmatch(place)
        _require(match and all(re.fullmatch(r"[xq]\d+|r\w\w?(?<![bdw])|xmm\d", each) for each in registers),
                 "moves part of a register")  # fmt: skip
        (symbol, at), distance = self._get(match[1]), _number(match[2] or "0")
        at += distance
        if match[3]:
            self._add(match[1], distance)
        for register in registers:
            width = 16 if register.startswith(("q", "xmm")) else 8
            if is_store:
                _require(symbol == self.sp and self._get(self.sp)[1] <= at <= -width, "writes outside its frame")
                self.stack = {k: v for k, v in self.stack.items() if k + v[1] <= at or k >= at + width}
                self.stack[at] = self._get(register), width
            elif symbol == self.sp:
                _require(at in self.stack and self.stack[at][1] == width, "reads what it did not save")
                self._set(register, self.stack[at][0])
            else:
                _require(symbol == self.entry, "reads outside its frame and its entry")
                self._set(register, ("field", at))
            at += width
        if _number(afterwards):
            self._add(match[1], _number(afterwards))

    def _call(self, target: str) -> None:
        (symbol, top), record = self._get(self.sp), -16 if self.is_arm else -8
        saved = [self.stack.get(record + 8 * index, (None,))[0] for index in range(1 + self.is_arm)]
        has_frame = self._get(self.fp) == (self.sp, record) and saved == [(self.fp, 0), ("x30", 0)][: len(saved)]
        _require(symbol == self.sp and (top - record) % 16 == 0 and has_frame, "calls without an aligned frame")
        if self.calls == 1:
            is_function = (
                self._get(target) == ("field", 0)
                if self.is_arm
                else target == "[r11]" and self._get("r11") == (self.entry, 0)
            )
            _require(is_function, "does not call its entry's function")
            _require(all(self._get(name) == (name, 0) for name in _ARGUMENTS[self.is_arm]), "changes an argument")
        else:
            event = (f"{_RESULTS[self.is_arm][0]}@1", 0)
            routine, argument = (self.ended, event) if self.calls else (self.began, ("field", 16))
            _require(target.lstrip("#") == hex(routine) and self._get(self.first) == argument, "misuses its recorder")
        self.calls += 1
        self.registers = {name: self.registers[name] for name in (self.sp, self.fp)}
        self.stack = {at: value for at, value in self.stack.items() if at >= top}


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise _Unproved(fault)
