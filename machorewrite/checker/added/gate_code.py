"""What the code that defers a `+load` must be, as capstone reads it. A branch is to an instruction's number."""

import re
from functools import cache

import capstone

from ..readers import Binary
from ..readers.binary import COPIES

# The gate holds a call if the receiver is the owner and the state is 0, by making the selector the state.
# The replay sets each state of its stage to 1, up to its own entry, and makes the calls that were held.
_ARM64 = {
    "entry": "adrp x2, PAGE; add x2, x2, OFFSET; b TARGET",
    "gate": """ldr x9, [x2, #8]; cmp x0, x9; b.ne @8; ldaxr x9, [x2]; cbnz x9, @8; stlxr w9, x1, [x2]; cbnz w9, @3; ret;
        ldr x16, [x2, #0x10]; br x16""",
    "replay": """nop; stp x22, x21, [sp, #-0x30]!; stp x20, x19, [sp, #0x10]; stp x29, x30, [sp, #0x20];
        add x29, sp, #0x20; mov x19, x2; adrp x20, PAGE; add x20, x20, OFFSET;
        add x0, x20, #0x28; ldr x16, [x20, #8]; blr x16; ldr x16, [x20, #0x18]; blr x16; mov x22, x0;
        add x21, x20, #0x68; ldr x9, [x21, #0x18]; ldr x10, [x19, #0x18]; cmp x9, x10; b.ne @27;
        mov x9, #1; ldaxr x1, [x21]; stlxr w10, x9, [x21]; cbnz w10, @20; cmp x1, #1; b.ls @27;
        ldp x0, x16, [x21, #8]; blr x16; add x21, x21, #0x28; cmp x21, x19; b.ls @15;
        mov x0, x22; ldr x16, [x20, #0x20]; blr x16; add x0, x20, #0x28; ldr x16, [x20, #0x10]; blr x16;
        ldp x29, x30, [sp, #0x20]; ldp x20, x19, [sp, #0x10]; ldp x22, x21, [sp], #0x30; nop; ret""",
}
_ARM64E = {
    name: text.replace("blr ", "blraaz ")
    .replace("br ", "braaz ")
    .replace("nop", "pacibsp", 1)
    .replace("nop", "autibsp")
    for name, text in _ARM64.items()
}
_X86_64 = {
    "entry": "lea rdx, [RIP]; jmp TARGET",
    "gate": "cmp rdi, [rdx + 8]; jne @6; xor eax, eax; lock cmpxchg [rdx], rsi; jne @6; ret; jmp [rdx + 0x10]",
    "replay": """push rbp; mov rbp, rsp; push r15; push r14; push r12; push rbx; mov r14, rdx; lea r15, [RIP];
        lea rdi, [r15 + 0x28]; call [r15 + 8]; call [r15 + 0x18]; mov r12, rax;
        lea rbx, [r15 + 0x68]; mov rax, [rbx + 0x18]; cmp rax, [r14 + 0x18]; jne @22;
        mov esi, 1; xchg [rbx], rsi; cmp rsi, 1; jbe @22; mov rdi, [rbx + 8]; call [rbx + 0x10];
        add rbx, 0x28; cmp rbx, r14; jbe @13; mov rdi, r12; call [r15 + 0x20]; lea rdi, [r15 + 0x28]; call [r15 + 0x10];
        pop rbx; pop r12; pop r14; pop r15; pop rbp; ret""",
}
_NUMBER = r"#?(?:0x[0-9a-f]+|\d+)"
_LONGEST, _MOST_JUMPS = 256, 8


def replay_frame(binary: Binary) -> int:
    """The compact unwind encoding: a frame pointer, and the registers that the replay saves under it."""
    if binary.is_arm:
        return 0x04000000 | 0x1 | 0x2
    rbx, r12, r14, r15 = 1, 2, 4, 5
    return 0x01000000 | 4 << 16 | rbx | r12 << 3 | r14 << 6 | r15 << 9


def routine_behind(binary: Binary, address: int, name: str, entry: int, table: int) -> range | None:
    """Where the routine lies, if the code at the address hands it this entry and does nothing else."""
    first = _read(binary, _past_jumps(binary, address), "entry")
    if not first or first[0] != entry:
        return None
    start = _past_jumps(binary, first[1])
    found = _read(binary, start, name)
    return range(start, found[2]) if found and found[0] == (table if name == "replay" else 0) else None


@cache
def _engine(is_arm: bool) -> capstone.Cs:
    if is_arm:
        return capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


def _listing(binary: Binary, address: int, count: int) -> list[tuple[int, int, str]]:
    """Each instruction's start, end and text."""
    code_sections = (s for s in binary.sections if s.is_code or s.name == COPIES)  # New copies have been set aside.
    section = next((s for s in code_sections if s.start <= address < s.end), None)
    code = binary.read(address, min(_LONGEST, section.end - address)) if section else b""
    decoded = _engine(binary.is_arm).disasm_lite(code, address, count) if code else ()
    return [(at, at + size, f"{word} {rest}".replace("qword ptr ", "").strip()) for at, size, word, rest in decoded]


def _past_jumps(binary: Binary, address: int) -> int:
    """A later reorder may have left a branch at a function's old entry."""
    for _ in range(_MOST_JUMPS):
        listing = _listing(binary, address, 1)
        if not (jump := listing and re.fullmatch(f"(?:b|jmp) ({_NUMBER})", listing[0][2])):
            break
        address = _value(jump[1])
    return address


def _read(binary: Binary, address: int, name: str) -> tuple[int, int, int] | None:
    """The address that the code forms, the one that it jumps out to, and its end. None if it is other code."""
    texts = _X86_64 if not binary.is_arm else _ARM64E if binary.arch == "arm64e" else _ARM64
    wanted = [text.strip() for text in texts[name].split(";")]
    listing, formed, target = _listing(binary, address, len(wanted)), 0, 0
    if len(listing) < len(wanted):
        return None
    for (_, end, text), model in zip(listing, wanted):
        head, hole = m.groups() if (m := re.fullmatch(r"(.*)(PAGE|OFFSET|TARGET|\[RIP\]|@\d+)", model)) else (model, "")
        operand = r"\[rip ([-+] \w+)\]" if hole == "[RIP]" else f"({_NUMBER})" if hole else ""
        if not (found := re.fullmatch(re.escape(head) + operand, text)):
            return None
        value = _value(found[1]) if hole else 0
        if hole.startswith("@"):
            if value != listing[int(hole[1:])][0]:
                return None
        elif hole == "TARGET":
            target = value
        else:
            formed += value + (end if hole == "[RIP]" else 0)
    return formed, target, listing[-1][1]


def _value(text: str) -> int:
    return int(text.lstrip("#").replace(" ", ""), 0)
