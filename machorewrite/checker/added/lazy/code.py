"""What the code of `__lazy_codeN` must be, and the instructions that it stands in for.

Stubs, resolvers and thunks are read in full. The routine that they share has loops, so it is recognised by a digest.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import capstone
import numpy as np

from ...decoding import arm64, x86_64
from ...decoding.x86_lengths import padded, parse
from ...readers import PAGE, Binary, Section, among, at_every_byte, column
from ...readers.binary import S_SYMBOL_STUBS
from ..wrappers import instructions, recorder_digest
from .table import CALL, VALUE, Symbol, Table, Unsound

_ROUTINES = {True: "de21a2638c7d12068499bca801db77ec", False: "e198b7dfe30e3705480a636d4552d3ed"}
"""By whether the CPU is arm64: format 1's instructions, without the table's address."""
_LONGEST_ROUTINE, _LONGEST_INSTRUCTION = 2048, 15
_BIND = {True: 24, False: 14}
"""Where in the routine is the entry that keeps every register but x30, and the flags."""
_NUMBER = re.compile(r"#?(-?)\b(0x[0-9a-f]+|\d+)\b")
_FROM_RIP = re.compile(r"\[rip(?: ([-+]) (\d+))?\]")
_LOAD, _LITERAL, _BR_X16, _SUBTRACT, _NEAR = 0xF9400000, 0x58000000, 0xD61F0200, 0xCB, 1 << 20
FALLBACK = 64
"""Where a guarded thunk has the instruction itself, which another hook may replace."""
_X86_THROUGH_SLOT, _X86_CALL_SIZE = (0x15FF, 0x25FF), 6
_POINTER_TYPE, _LAZY_POINTER_TYPE = 0x6, 0x7


class Patch(NamedTuple):
    """An instruction that read a slot, as it was before it was redirected."""

    site: int
    slot: int
    content: bytes


def check_routine(binary: Binary, table: Table) -> None:
    code = instructions(binary, table.code.start, min(table.code.size, _LONGEST_ROUTINE))
    end = next((index + 1 for index, each in enumerate(code) if each[2] in ("brk", "ud2")), 0)
    if recorder_digest(binary, code[:end], table.data.start) != _ROUTINES[binary.is_arm]:
        raise Unsound("is read by a routine that is not the known one")


def is_callable(binary: Binary, table: Table, symbol: Symbol) -> bool:
    """Whether its stub goes where its record says, and that is at first a resolver which hands over that record."""
    if binary.is_arm:
        stub = [*_reads("x16", symbol.record + CALL), "br x16"]
        resolver = [*_forms("x16", symbol.record), f"b {table.code.start}"]
    else:
        stub = [f"jmp [{symbol.record + CALL}]"]
        resolver = [f"lea r11, [{symbol.record}]", f"jmp {table.code.start}"]
    return _is(binary, symbol.stub, stub) and _is(binary, symbol.resolver, resolver)


def displaced(binary: Binary, table: Table, thunk: int, slot: int) -> Patch | None:
    """The load that a thunk does. None unless it does only that, and goes back to just after the branch to it."""
    reader = _arm64_displaced if binary.is_arm else _x86_displaced
    return reader(binary, thunk, slot, table.slots[slot].record, table.code.start + _BIND[binary.is_arm])


def _arm64_displaced(binary: Binary, thunk: int, slot: int, record: int, bind: int) -> Patch | None:
    """A guarded thunk does the instruction itself unless its base and offset add up to the slot."""
    words = np.frombuffer(binary.read(thunk, FALLBACK + 4).ljust(FALLBACK + 4), "<u4").tolist()
    is_guarded = words[3] >> 24 == _SUBTRACT
    last = 14 if is_guarded else 9
    back, register, is_address = thunk + 4 * last, words[last - 1] & 31, arm64.ADD.matches(words[last - 1])
    site = back + arm64.B.offset(words[last]) - 4
    restore, guard, other = "ldp x16, x30, [sp], 144", [], []
    if is_guarded:
        base, offset = words[-1] >> 5 & 31, (words[-1] >> 10 & 0xFFF) * (1 if is_address else 8)
        spare = "x16" if base == 30 else "x30"
        guard = [*_forms(spare, slot), f"sub {spare}, {spare}, x{base}", f"sub {spare}, {spare}, {offset}",
                 f"cbnz {spare}, {back + 4}"]  # fmt: skip
        itself = f"add x{register}, x{base}, {offset}" if is_address else f"ldr x{register}, [x{base}, {offset}]"
        other = [restore, itself, f"b {site + 4}"]
    ask = [*_forms("x16", record), "ldar x30, [x16, 0]", f"cbnz x30, {back - 12}", f"bl {bind}"]
    use = [restore, *(_forms if is_address else _reads)(f"x{register}", record + VALUE), f"b {site + 4}"]
    whole = ["stp x16, x30, [sp, -144]!", *guard, *ask, *use, *other]
    if not (_is(binary, thunk, whole) and _is(binary, site, [f"b {thunk}"])):
        return None
    if is_guarded:
        return Patch(site, slot, struct.pack("<I", words[-1]))
    if abs(slot - site) < _NEAR:
        word = _split(arm64.ADR.value, slot - site) if is_address else _LITERAL | (slot - site >> 2 & 0x7FFFF) << 5
        return Patch(site, slot, struct.pack("<I", word | register))
    # A reorder has since taken it out of reach. The comparison knows that the form with ADRP means the same.
    first, spare_word = (site, site + 4) if is_address else (site - 4, site - 4)
    return Patch(first, slot, _by_page(first, register, slot, is_address)) if _is(binary, spare_word, ["nop"]) else None


def _x86_displaced(binary: Binary, thunk: int, slot: int, record: int, bind: int) -> Patch | None:
    ask = [
        "lea rsp, [rsp - 128]",
        "push r11",
        f"lea r11, [{record}]",
        f"call {bind}",
        "pop r11",
        "lea rsp, [rsp + 128]",
    ]
    at = _text(binary, thunk, len(ask))[1]
    found = list(x86_64.disassembler(detail=True).disasm(binary.read(at, 2 * _LONGEST_INSTRUCTION), at, 2))
    if not _is(binary, thunk, ask) or len(found) < 2 or found[1].bytes[0] != x86_64.JMP:
        return None
    load, site = found[0], found[1].operands[0].imm - found[0].size
    memory = [each for each in load.operands if each.type == capstone.CS_OP_MEM]
    if len(memory) != 1 or load.reg_name(memory[0].mem.base) != "rip" or memory[0].mem.segment:
        return None
    is_plain = not memory[0].access & capstone.CS_AC_WRITE and memory[0].size <= 8 and "call" not in load.mnemonic
    if not is_plain or at + load.size + memory[0].mem.disp != record + VALUE:
        return None
    if not _is(binary, site, [f"jmp {thunk}"]) or binary.read(site + 5, load.size - 5).strip(b"\x90"):
        return None
    content, field = bytearray(load.bytes), _displacement_at(bytes(load.bytes))
    struct.pack_into("<i", content, field, slot - site - load.size)
    return Patch(site, slot, bytes(content))


def _displacement_at(instruction: bytes) -> int:
    return int(parse(padded(instruction), column([0])).operands[0]) + 1


def redirected_calls(binary: Binary, table: Table) -> Iterator[Patch]:
    """The stubs and calls that now go through a symbol's record."""
    kinds = {slot: next((s.type for s in binary.sections if s.start <= slot < s.end), 0) for slot in table.slots}
    choices: dict[int, list[int]] = {}
    for slot, symbol in table.slots.items():
        if symbol.stub and kinds[slot] in (_POINTER_TYPE, _LAZY_POINTER_TYPE):
            choices.setdefault(symbol.record + CALL, []).append(slot)
    for section in binary.sections:
        if section.is_code and section is not table.code:
            preferred = _LAZY_POINTER_TYPE if section.type == S_SYMBOL_STUBS else _POINTER_TYPE
            for site, target in (_arm64_stubs if binary.is_arm else _x86_calls)(binary, section, list(choices)):
                slot = max(choices[target], key=lambda each: kinds[each] == preferred)
                call = binary.read(site, 2) + struct.pack("<i", slot - site - _X86_CALL_SIZE)
                yield Patch(site, slot, _by_page(site, 16, slot) if binary.is_arm else call)


def _arm64_stubs(binary: Binary, section: Section, wanted: list[int]) -> Iterator[tuple[int, int]]:
    words = np.frombuffer(binary.content(section), "<u4", section.size // 4).astype(np.int64)
    index = np.flatnonzero(words[2:] == _BR_X16)
    first, second, sites = words[index], words[index + 1], section.start + 4 * index
    targets = (sites & -PAGE) + PAGE * arm64.split_offset(first) + 8 * (second >> 10 & 0xFFF)
    is_stub = arm64.ADRP.matches(first) & (first & 31 == 16) & (second & ~(0xFFF << 10) == _LOAD | 16 << 5 | 16)
    is_stub &= among(targets, column(wanted))
    return zip(sites[is_stub].tolist(), targets[is_stub].tolist())


def _x86_calls(binary: Binary, section: Section, wanted: list[int]) -> Iterator[tuple[int, int]]:
    content = binary.content(section)
    index = np.flatnonzero(np.isin(at_every_byte(content[:-4], "<u2"), _X86_THROUGH_SLOT))
    targets = section.start + index + _X86_CALL_SIZE + at_every_byte(content, "<i4")[index + 2]
    is_call = among(targets, column(wanted))
    return zip((section.start + index[is_call]).tolist(), targets[is_call].tolist())


def _split(opcode: int, distance: int) -> int:
    return opcode | (distance & 3) << 29 | (distance >> 2 & 0x7FFFF) << 5


def _by_page(at: int, register: int, slot: int, is_address: bool = False) -> bytes:
    second = arm64.ADD.value | slot % PAGE << 10 if is_address else _LOAD | slot % PAGE // 8 << 10
    page = _split(arm64.ADRP.value, slot // PAGE - at // PAGE)
    return struct.pack("<2I", page | register, second | register << 5 | register)


def _forms(register: str, address: int) -> list[str]:
    return [f"adrp {register}, {address & -PAGE}", f"add {register}, {register}, {address % PAGE}"]


def _reads(register: str, address: int) -> list[str]:
    return [f"adrp {register}, {address & -PAGE}", f"ldr {register}, [{register}, {address % PAGE}]"]


def _is(binary: Binary, address: int, wanted: list[str]) -> bool:
    is_code = any(s.is_code and s.start <= address < s.end for s in binary.sections)
    return is_code and _text(binary, address, len(wanted))[0] == wanted


def _text(binary: Binary, address: int, count: int) -> tuple[list[str], int]:
    """Instructions in one spelling, with numbers in decimal and addresses worked out. Also where they end."""
    engine, lines, end = (arm64 if binary.is_arm else x86_64).disassembler(), [], address
    for at, size, name, operands in engine.disasm_lite(
        binary.read(address, _LONGEST_INSTRUCTION * count), address, count
    ):
        text, end = _NUMBER.sub(lambda m: m[1] + str(int(m[2], 0)), operands.replace("qword ptr ", "")), at + size
        if relative := _FROM_RIP.search(text):
            text = text.replace(relative[0], f"[{end + int((relative[1] or '') + (relative[2] or '0'))}]")
        lines.append(re.sub(r"\[(x\d+)\]$", r"[\1, 0]", f"{name} {text}".strip()))
    return lines, end
