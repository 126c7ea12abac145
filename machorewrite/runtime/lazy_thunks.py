"""The code of `__lazy_codeN`: the routine lazy_bind, each function's stub and resolver, and a thunk for each hook.

They follow one another with no padding. R is a symbol's record, and `bind` is `BIND` bytes into the routine.
A stub that the linker made is rewritten as the one here, and so is the operand of `call` or `jmp *slot(%rip)`.
A hooked load becomes `b thunk`; on x86_64 `jmp thunk`, and then one-byte NOPs. No hook is a call.

                arm64                                   x86_64
    stub        adrp x16, R+16; ldr x16, [x16, R+16]    jmp [R+16]
                br x16
    resolver    adrp x16, R; add x16, x16, R            lea r11, [R]
                b routine                               jmp routine
    thunk       stp x16, x30, [sp, #-144]!              lea rsp, [rsp-128]
              ? adrp S, slot; add S, S, slot            push r11
              ? sub S, S, Xn; sub S, S, #offset         lea r11, [R]
              ? cbnz S, other                           call bind
                adrp x16, R; add x16, x16, R            pop r11
                ldar x30, [x16]; cbnz x30, .+8          lea rsp, [rsp+128]
                bl bind                                 the instruction, with R+8 as its operand
                ldp x16, x30, [sp], #144                jmp to the end of the instruction
                adrp Xt, R+8; ldr Xt, [Xt, R+8]
                b site+4
    other     ? ldp x16, x30, [sp], #144
              ? ldr Xt, [Xn, #offset]
              ? b site+4

A literal load has none of the lines marked `?`. With them, it is harmless to hook a load that reads something else.
S is x30, or x16 if Xn is x30. Both CPUs step over a red zone of 128 bytes.
`add Xt, Xn, #offset` and `adr Xt` of a slot are hooked as the two loads are, but end in `add Xt, Xt, R+8`.
A site that may read several slots has a chain of thunks: each later hook is on the instruction at the last `other`.
"""

import struct
from typing import NamedTuple

from ..arch.arm64.encoding import ADD_IMMEDIATE, PAGE_OFFSET_MASK, PAGE_SHIFT, WORD, Pattern, page_offsets, rd, rn
from ..metadata.lazy import CALL, VALUE
from ..support.columns import ints

ROUTINE = "lazy_bind"
OFFSET_LOAD, LITERAL_LOAD = Pattern(0xFFE00000, 0xF9400000), Pattern(0xFF000000, 0x58000000)
"""Of 64 bits."""
ADR = Pattern(0x9F000000, 0x10000000)
_SAVE, _RESTORE, _BR_X16, _LDAR_X30, _SKIP_IF_X30 = 0xA9B77BF0, 0xA8C97BF0, 0xD61F0200, 0xC8DFFE1E, 0xB500005E
_B, _BL, _ADD, _SUB, _SUB_REGISTER, _CBNZ = 0x14000000, 0x94000000, 0x91000000, 0xD1000000, 0xCB000000, 0xB5000000


class Load(NamedTuple):
    site: int
    instruction: bytes
    slot: int
    displacement: int = 0
    """On x86_64, where in the instruction it is."""


class Arm64:
    BIND, STUB_SIZE, RESOLVER_SIZE = 24, 12, 12
    OTHER = 16 * WORD
    """Where a guarded thunk has the instruction itself."""
    FRAMES = 0x04000000, 0x04000000
    """The unwind encodings of the routine before `bind`, and from there."""

    @staticmethod
    def stub(at: int, record: int) -> bytes:
        return _words(*_read(at, 16, record + CALL), _BR_X16)

    @staticmethod
    def resolver(at: int, record: int, routine: int) -> bytes:
        return _words(*_form(at, 16, record), _branch(_B, at + 2 * WORD, routine))

    @staticmethod
    def hook(load: Load, thunk: int) -> bytes:
        return _words(_branch(_B, load.site, thunk))

    @classmethod
    def thunk(cls, at: int, load: Load, record: int, routine: int) -> bytes:
        word, words = int.from_bytes(load.instruction, "little"), [_SAVE]

        def here() -> int:
            return at + WORD * len(words)

        if is_guarded := not (LITERAL_LOAD(word) or ADR(word)):
            spare, offset = 16 if rn(word) == 30 else 30, int(page_offsets(ints([word]))[0])
            words += _form(here(), spare, load.slot)
            words += [_SUB_REGISTER | rn(word) << 16 | spare << 5 | spare, _SUB | offset << 10 | spare << 5 | spare]
            words += [_CBNZ | 10 << 5 | spare]
        words += [*_form(here(), 16, record), _LDAR_X30, _SKIP_IF_X30]
        words += [_branch(_BL, here(), routine + cls.BIND), _RESTORE]
        words += (_form if ADR(word) or ADD_IMMEDIATE(word) else _read)(here(), rd(word), record + VALUE)
        words += [_branch(_B, here(), load.site + WORD)]
        if is_guarded:
            words += [_RESTORE, word, _branch(_B, here() + 2 * WORD, load.site + WORD)]
        return _words(*words)


class X86_64:
    BIND, STUB_SIZE, RESOLVER_SIZE = 14, 6, 12
    FRAMES = 0x01000000, 0x010558D1

    @staticmethod
    def stub(at: int, record: int) -> bytes:
        return _relative(b"\xff\x25", at, record + CALL)

    @staticmethod
    def resolver(at: int, record: int, routine: int) -> bytes:
        return _relative(b"\xe9", at, routine, _relative(b"\x4c\x8d\x1d", at, record))

    @staticmethod
    def hook(load: Load, thunk: int) -> bytes:
        return _relative(b"\xe9", load.site, thunk).ljust(len(load.instruction), b"\x90")

    @classmethod
    def thunk(cls, at: int, load: Load, record: int, routine: int) -> bytes:
        code = _relative(bytes.fromhex("488d642480 4153 4c8d1d"), at, record)
        code = _relative(b"\xe8", at, routine + cls.BIND, code) + bytes.fromhex("415b 488da42480000000")
        code += cls.with_operand(load, at + len(code), record + VALUE)
        return _relative(b"\xe9", at, load.site + len(load.instruction), code)

    @staticmethod
    def with_operand(load: Load, at: int, target: int) -> bytes:
        instruction = bytearray(load.instruction)
        struct.pack_into("<i", instruction, load.displacement, target - at - len(instruction))
        return bytes(instruction)


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


def _branch(opcode: int, at: int, target: int) -> int:
    return opcode | target - at >> 2 & 0x3FFFFFF


def _page(at: int, register: int, target: int) -> int:
    pages = (target >> PAGE_SHIFT) - (at >> PAGE_SHIFT)
    return 0x90000000 | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5 | register


def _form(at: int, register: int, target: int) -> list[int]:
    return [_page(at, register, target), _ADD | (target & PAGE_OFFSET_MASK) << 10 | register << 5 | register]


def _read(at: int, register: int, target: int) -> list[int]:
    offset = (target & PAGE_OFFSET_MASK) >> 3
    return [_page(at, register, target), OFFSET_LOAD.value | offset << 10 | register << 5 | register]


def _relative(opcode: bytes, at: int, target: int, before: bytes = b"") -> bytes:
    """`before`, which is at `at`, and then an instruction that ends in the distance to `target`."""
    return before + opcode + struct.pack("<i", target - (at + len(before) + len(opcode) + 4))
