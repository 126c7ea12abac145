"""The x86_64 instructions that depend on their position: decoded, or guessed at in bytes that do not decode."""

import numpy as np

from ...code import NO_PARTNER, Functions, References, Role
from ...image.model import Image
from ...support.columns import Column, Ints, Mask, expand
from .disassembly import MODRM_BASE_MASK, MODRM_RIP, Instructions

REL8, REL32 = 1, 4
_BATCH_BYTES = 1 << 19
IMMEDIATE_SIZES = (0, 1, 2, 4)
CALL_REL32, JMP_REL32, LEA = 0xE8, 0xE9, 0x8D
_ESCAPE, _JCC_MASK, _JCC_REL32, _XBEGIN = 0x0F, 0xF0, 0x80, (0xC7, 0xF8)
_JMP_REL8, _JCC_REL8, _LOOP_MASK, _LOOP = 0xEB, 0x70, 0xFC, 0xE0


def branches(code: Instructions) -> tuple[Mask, Mask]:
    """Those with a long displacement, and those with a short one."""
    is_xbegin = (code.opcode == _XBEGIN[0]) & (code.second == _XBEGIN[1])
    return _is_call_or_jump(code.opcode) | _is_conditional(code.opcode, code.second) | is_xbegin, _is_short(code.opcode)


def sites_of(code: Instructions) -> Ints:
    """The displacements of instructions that have one."""
    return code.operands_at + (code.is_rip_relative | (code.opcode == _XBEGIN[0]))


def decoded_references(image: Image, code: Instructions, owner: Ints) -> References:
    """Branches within a function are included."""
    is_long, is_short = branches(code)
    rows = np.flatnonzero(is_long | is_short | code.is_rip_relative)
    code, owner, is_long, is_short = code[rows], owner[rows], is_long[rows], is_short[rows]
    site = sites_of(code)
    role = np.select([is_long, is_short, code.opcode == LEA], [Role.BRANCH, Role.SHORT_BRANCH, Role.ADDRESS], Role.LOAD)
    target = code.end + np.where(is_short, image.read(site, "i1"), image.read(site, "<i4"))
    return references_of(site, target, role, code.end - site, owner)


def possible_references(image: Image, functions: Functions, which: Mask) -> References:
    """Whatever would reach other code if an instruction's displacement started at any byte of these functions."""
    found = _guesses(image, functions, which)
    reached = functions.index(found.target)
    return found[(reached >= 0) & ((reached != found.source) | (found.role > Role.SHORT_BRANCH))]


def possible_addresses(image: Image, functions: Functions, which: Mask) -> References:
    """The same for LEA, wherever it points: that may be a table of offsets."""
    found = _guesses(image, functions, which)
    return found[found.role == Role.ADDRESS]


def _guesses(image: Image, functions: Functions, which: Mask) -> References:
    rows = np.flatnonzero(which)
    batches = [rows[batch] for batch in functions[rows].batches(_BATCH_BYTES)]
    return References.joined([guesses(image, functions.start[batch], functions.end[batch], batch) for batch in batches])


def guesses(image: Image, starts: Ints, ends: Ints, owners: Ints) -> References:
    piece, index = expand(ends - starts)
    site = starts[piece] + index
    last, earlier = image.read(site - 1, "u1"), image.read(site - 2, "u1")
    is_long = _is_call_or_jump(last) | _is_conditional(earlier, last) | ((earlier == _XBEGIN[0]) & (last == _XBEGIN[1]))
    is_short = _is_short(last)
    keep = (is_long | is_short | (last & MODRM_BASE_MASK == MODRM_RIP)) & (index > 0)
    site, piece, is_long, is_short, earlier = (column[keep] for column in (site, piece, is_long, is_short, earlier))
    role = np.select([is_long, is_short, earlier == LEA], [Role.BRANCH, Role.SHORT_BRANCH, Role.ADDRESS], Role.LOAD)
    form = np.where(is_short, REL8, REL32)
    target = site + form + np.where(is_short, image.read(site, "i1"), image.read(site, "<i4"))
    return references_of(site, target, role, form, owners[piece])


def _is_short(opcode: Column) -> Mask:
    return (opcode == _JMP_REL8) | (opcode & _JCC_MASK == _JCC_REL8) | (opcode & _LOOP_MASK == _LOOP)


def _is_call_or_jump(opcode: Column) -> Mask:
    return (opcode == CALL_REL32) | (opcode == JMP_REL32)


def _is_conditional(first: Column, second: Column) -> Mask:
    return (first == _ESCAPE) & (second & _JCC_MASK == _JCC_REL32)


def references_of(site: Ints, target: Ints, role: Column, form: Column, owner: Ints) -> References:
    return References(site, target, role.astype(np.uint8), form.astype(np.uint8), np.full(len(site), NO_PARTNER), owner)
