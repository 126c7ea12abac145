"""Finds the x86_64 instructions that read pointer slots.

A scan of every byte finds each displacement that could reach one. Decoding then tells which are instructions.
"""

import numpy as np
from capstone import x86_const as x86

from ...code import Functions, scans
from ...code.slot_reads import Access, SlotRead, SlotReads
from ...image.model import Image
from ...macho.commands import Section
from ...macho.fixups.table import POINTER_SIZE
from ...support.columns import Ints, Mask, among, distinct, ints, joined, run_starts, within
from .disassembly import MODRM_BASE_MASK, MODRM_RIP, Instructions, disassemble
from .displacements import IMMEDIATE_SIZES, LEA, REL32

_STUB_SIZE, _JUMP_THROUGH, _CALL_THROUGH = 6, 0x25FF, 0x15FF
_MOVE_SIZE, _WIDE_MOVES = 7, (0x8B48, 0x8B4C)
_INTO_RDI, _CALL_THROUGH_RDI = 0x3D8B48, 0x17FF
_LONGEST, _RUN_UP = 15, 64
# ADD, OR, ADC, SBB, AND, SUB, XOR and MOV with a register as their destination.
_READING_OPCODES = (*range(0x03, 0x34, 8), 0x8B)
_READING = [
    number
    for name, number in vars(x86).items()
    if name.startswith(("X86_INS_CMOV", "X86_INS_VPBROADCAST", "X86_INS_VBROADCASTSD"))
    or name.removeprefix("X86_INS_").removeprefix("V") in ("BT", "CMP", "TEST", "PUSH", "IMUL", "MOVDDUP", "PINSRQ")
]
# These also have forms that store, so the last byte of the opcode decides.
_MOVES = [getattr(x86, f"X86_INS_{v}MOV{kind}") for v in ("", "V") for kind in ("Q", "SD", "HPS", "HPD", "LPS", "LPD")]
_LOADING_MOVES = (0x10, 0x12, 0x16, 0x6E, 0x7E)


def stub_slots(image: Image, section: Section) -> tuple[Ints, Ints]:
    stub = np.arange(section.addr, section.end - _STUB_SIZE + 1 if section.reserved2 == _STUB_SIZE else 0, _STUB_SIZE)
    stub = stub[image.read(stub, "<u2") == _JUMP_THROUGH]
    return stub, stub + _STUB_SIZE + image.read(stub + 2, "<i4")


def slot_reads(image: Image, functions: Functions, has_landing_pads: Mask, slots: Ints) -> SlotReads:
    low, high = int(slots[0]) - REL32 - IMMEDIATE_SIZES[-1], int(slots[-1]) + POINTER_SIZE - REL32
    hit, target = scans.relative_hits(image, image.code_sections, low, high)
    target += REL32
    wanted = image.read(hit - 1, "u1") & MODRM_BASE_MASK == MODRM_RIP
    wanted &= among(target & -POINTER_SIZE, slots) | among(target + IMMEDIATE_SIZES[-1] & -POINTER_SIZE, slots)
    hit, target = hit[wanted], target[wanted]

    # Nearly all are `movq slot(%rip), %reg`. Seven such bytes are too exact to be chance, and need no decoding.
    is_move = np.isin(image.read(hit - 3, "<u2"), _WIDE_MOVES) & among(target, slots)
    moves = zip(hit[is_move].tolist(), target[is_move].tolist())
    reads = [SlotRead(at - 3, _MOVE_SIZE, slot, Access.LOAD, displacement=at) for at, slot in moves]
    is_descriptor = is_move & (image.read(hit - 3, "<u4") & 0xFFFFFF == _INTO_RDI)
    descriptors = target[is_descriptor & (image.read(hit + REL32, "<u2") == _CALL_THROUGH_RDI)]

    hit, target = hit[~is_move], target[~is_move]
    code, is_unknown = _instructions_at(image, functions, hit)
    slot = code.end + image.read(code.operands_at + 1, "<i4")
    code, slot = code[among(slot & -POINTER_SIZE, slots)], slot[among(slot & -POINTER_SIZE, slots)]
    through = image.read(code.operands_at - 1, "<u2")
    is_load = np.isin(code.opcode, _READING_OPCODES) | np.isin(code.id, _READING)
    is_load |= np.isin(code.id, _MOVES) & np.isin(through & 0xFF, _LOADING_MOVES)
    kinds = {
        Access.CALL: (code.id == x86.X86_INS_CALL) & (through == _CALL_THROUGH),
        Access.JUMP: (code.id == x86.X86_INS_JMP) & (through == _JUMP_THROUGH),
        Access.ADDRESS: code.opcode == LEA,
        Access.LOAD: is_load,
    }
    is_whole = slot % POINTER_SIZE == 0
    for access, rows in kinds.items():
        columns = (column[rows & is_whole].tolist() for column in (code.address, code.end, slot, code.operands_at))
        reads += [
            SlotRead(at, end - at, read, access, displacement=modrm + 1) for at, end, read, modrm in zip(*columns)
        ]
    is_odd = ~(np.logical_or.reduce(list(kinds.values())) & is_whole)
    # With an immediate after it, the displacement reaches up to four bytes further.
    guess = target[is_unknown] + IMMEDIATE_SIZES[-1] & -POINTER_SIZE
    is_exact = among(guess, slots) & np.isin(guess - target[is_unknown], IMMEDIATE_SIZES)
    odd_site = joined([code.address[is_odd], hit[is_unknown][is_exact]])
    odd_slot = joined([slot[is_odd] & -POINTER_SIZE, guess[is_exact]])
    return SlotReads(sorted(reads, key=lambda read: read.site), odd_site, odd_slot, descriptors)


def _instructions_at(image: Image, functions: Functions, hits: Ints) -> tuple[Instructions, Mask]:
    """The instructions whose displacement is one of the sorted hits, and the hits that may or may not be one."""
    owner = functions.index(hits)
    is_last = np.roll(run_starts(owner), -1)
    start, end = functions.start[owner[is_last]], np.minimum(hits + _LONGEST, functions.end[owner])[is_last]
    code = _decoded(image, start, end)
    parts = [code[code.is_rip_relative & among(code.operands_at + 1, hits)]]
    is_unknown, is_decoded = np.zeros(len(hits), bool), within(hits, code.address, code.end)
    # Data among the code stops the decoder or puts it out of step. From any start it soon falls into step again.
    for row in np.flatnonzero(~among(hits, parts[0].operands_at + 1)).tolist():
        hit, starts = int(hits[row]), hits[row] - _RUN_UP + np.arange(_LONGEST)
        starts = distinct(np.maximum(starts, functions.start[owner[row]]))
        tries = _decoded(image, starts[:0], starts[:0])
        for first in starts.tolist():
            code = _decoded(image, ints([first]), ints([min(hit + _LONGEST, int(functions.end[owner[row]]))]))
            tries = Instructions.joined([tries, code[(code.address <= hit) & (code.end > hit)]])
        agrees = tries.is_rip_relative & (tries.operands_at + 1 == hit)
        if len(agrees) and agrees.all() and not is_decoded[row] and len(distinct(tries.address)) == 1:
            parts.append(tries[ints([0])])
        else:
            is_unknown[row] = agrees.any() or not (is_decoded[row] or len(agrees))
    return Instructions.joined(parts), is_unknown


def _decoded(image: Image, starts: Ints, ends: Ints) -> Instructions:
    return disassemble(image.data, image.file_offsets(starts), starts, ends)


def called_starts(image: Image) -> Ints:
    """None: any bytes may look like a call, and decoding finds its step without them."""
    return ints()
