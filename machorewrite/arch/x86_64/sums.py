"""Finds x86_64 code that does arithmetic on an address of code."""

import numpy as np
from capstone import x86_const as x86

from ...image.model import Image
from ...support.columns import Column, Ints, Mask, covering
from .disassembly import Instructions, one_of
from .displacements import LEA

INDIRECT, _JMP_REGISTER, _MODRM_REGISTER_FORM = 0xFF, 0xE0, 0xF8
_SUMS_INTO_RM, _SUMS_INTO_REG = (0x01, 0x29), (0x03, 0x2B, LEA)
_MOVSXD, _MODRM_DISPLACEMENT, _MODRM_REGISTER, _SIB = 0x63, 0x40, 0xC0, 4
_MOV_TO_RM, _MOV_TO_REG, _MOV_IMMEDIATE, _XOR = 0x89, 0x8B, 0xB8, 0x31
_REX_B, _REX_X, _REX_R = 1, 2, 4
_SUMS = (x86.X86_INS_ADD, x86.X86_INS_SUB, x86.X86_INS_NEG)
_LEAVES = (x86.X86_INS_CALL, x86.X86_INS_JMP, x86.X86_INS_RET)
_SCHEDULING_WINDOW = 8


def _registers(code: Instructions) -> tuple[Column, Column]:
    """The two that a ModRM byte names, after an opcode of one byte."""
    return code.second & 7 | (code.rex & _REX_B) << 3, code.second >> 3 & 7 | (code.rex & _REX_R) << 1


def jumps_to_sums(code: Instructions, first: Ints) -> Ints:
    """The rows of jumps to a register that was just added to. `first` has the first row of each function."""
    jumps = np.flatnonzero((code.opcode == INDIRECT) & (code.second & _MODRM_REGISTER_FORM == _JMP_REGISTER))
    row = np.maximum(jumps - np.arange(1, _SCHEDULING_WINDOW + 1)[:, None], 0)
    earlier, register = code[row], _registers(code[jumps])[0]
    opcode, modrm, (rm, reg) = earlier.opcode, earlier.second, _registers(earlier)
    sums = one_of(opcode, _SUMS_INTO_RM) & (rm == register)
    sums |= one_of(opcode, _SUMS_INTO_REG) & (reg == register) & ~earlier.is_rip_relative
    # `movslq (%rax), %rcx` with no index reads a relative pointer, which the scan for those covers.
    is_relative = (opcode == _MOVSXD) & (reg == register) & (modrm < _MODRM_DISPLACEMENT) & (modrm & 7 != _SIB)
    return jumps[(sums & (row >= first[covering(first, jumps)])).any(axis=0) & ~is_relative.any(axis=0)]


def is_summed(image: Image, code: Instructions, leas: Ints) -> Mask:
    """Whether the register that each of these rows loads goes into a sum before it is used again."""
    register = _registers(code[leas])[1]
    later = code[np.minimum(leas + np.arange(1, _SCHEDULING_WINDOW + 1)[:, None], len(code.address) - 1)]
    modrm_and_sib = image.read(later.operands_at.ravel(), "<u2").reshape(later.id.shape)
    rm, reg = _registers(later)
    is_rm, is_reg = (rm == register) & (later.second >= _MODRM_REGISTER), reg == register
    sib, has_sib = modrm_and_sib >> 8, later.second & 7 == _SIB
    is_indexed = has_sib & (sib & 7 | (later.rex & _REX_B) << 3 == register)
    is_indexed |= has_sib & (sib >> 3 & 7 | (later.rex & _REX_X) << 2 == register)
    is_indexed |= ~has_sib & (rm == register) & ~later.is_rip_relative
    has_reg = one_of(later.opcode, _SUMS_INTO_RM + _SUMS_INTO_REG)
    sums = np.where(later.opcode == LEA, is_indexed, one_of(later.id, _SUMS) & (is_rm | (has_reg & is_reg)))
    is_written = is_reg & (one_of(later.opcode, (_MOV_TO_REG, _MOVSXD, LEA)))
    is_written |= is_rm & one_of(later.opcode, (_MOV_TO_RM, _XOR))
    is_written |= (later.opcode & ~np.uint8(7) == _MOV_IMMEDIATE) & (later.opcode & 7 == register & 7)
    # Instructions with longer opcodes name their registers elsewhere, and many of them write one.
    is_named = modrm_and_sib >> 3 & 7 | (later.rex & _REX_R) << 1 == register
    is_written |= one_of(later.id, (x86.X86_INS_MOVZX, x86.X86_INS_MOVSX)) & is_named
    is_dead = np.logical_or.accumulate(is_written | one_of(later.id, _LEAVES))
    sums[1:] &= ~is_dead[:-1]
    return sums.any(axis=0)
