"""Follows an address from the instruction that forms it, to see what the code does with it."""

import re
from collections.abc import Iterator
from enum import Enum

from ..decoding import arm64, x86_64
from ..readers import Binary


class Use(Enum):
    READ = "something is loaded through it"
    READ_BEFORE = "something is loaded from just before it"
    ARITHMETIC = "it is added to or subtracted from a variable"


_ARM_REGISTER = re.compile(r"\b[xw](\d+)\b")
_X86_REGISTER = re.compile(r"\b(?:[re]([abcd]x|[sd]i|bp)|r(\d+)d?)\b")
_KEPT_BY_CALLS = {True: {*map(str, range(19, 29))}, False: {"bx", "bp", "12", "13", "14", "15"}}
_CALLS = re.compile(r"bl|blr\w*|call")
_ENDS = re.compile(r"ret\w*|br|bra\w+|brk|udf|ud\d|int3|hlt|\.byte")
_BRANCHES = re.compile(r"b|b\.\w+|[ct]bn?z|j\w+")
_WRITES_NOTHING = re.compile(r"c?cm[pn]|tst|test|st\w+|push")
_SUMS = ("add", "adds", "sub", "subs", "neg", "madd", "umaddl", "smaddl", "lea")
_LONGEST_INSTRUCTION = 15


def uses_of(binary: Binary, site: int, most_instructions: int) -> Iterator[Use]:
    engine = arm64.disassembler() if binary.is_arm else x86_64.disassembler()
    pending, seen = [(site, frozenset[str]())], set[int]()
    while pending and len(seen) < most_instructions:
        at, held = pending.pop()
        if at in seen or not (found := list(engine.disasm_lite(binary.read(at, _LONGEST_INSTRUCTION), at, 1))):
            continue
        seen.add(at)
        _, size, mnemonic, operands = found[0]
        named = _registers(binary, operands)
        if at == site:
            held = frozenset(named[:1])
        elif _CALLS.fullmatch(mnemonic):
            held &= _KEPT_BY_CALLS[binary.is_arm]
        elif _ENDS.fullmatch(mnemonic):
            continue
        elif _BRANCHES.fullmatch(mnemonic):
            if target := re.search(r"(?:^|#)(0x\w+)$", operands):
                pending.append((int(target[1], 16), held))
            if mnemonic in ("b", "jmp"):
                continue
        else:
            sources = named[1:] if binary.is_arm or mnemonic == "lea" else named
            if mnemonic in _SUMS and held.intersection(sources) and (len(sources) > 1 or mnemonic == "neg"):
                yield Use.ARITHMETIC
            elif mnemonic != "lea" and held.intersection(
                _registers(binary, operands.partition("[")[2].partition("]")[0])
            ):
                yield Use.READ_BEFORE if "-" in operands.partition("[")[2].partition("]")[0] else Use.READ
            # A pair load and an atomic write a second register.
            written = operands if binary.is_arm and "[" in operands else operands.partition(",")[0]
            held = _after(held, mnemonic, _registers(binary, written.partition("[")[0]), named)
        if held:
            pending.append((at + size, held))


def _after(held: frozenset[str], mnemonic: str, written: list[str], named: list[str]) -> frozenset[str]:
    if _WRITES_NOTHING.fullmatch(mnemonic):
        return held
    # A copy holds the address too, and an ADD completes what an ADRP began.
    is_passed_on = mnemonic in ("mov", "add") and len(named) == 2 and named[1] in held
    return held.union(written) if is_passed_on else held.difference(written)


def _registers(binary: Binary, operands: str) -> list[str]:
    return list(map("".join, (_ARM_REGISTER if binary.is_arm else _X86_REGISTER).findall(operands)))
