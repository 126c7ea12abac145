"""Runs an FDE's program to find the rules at each place, and writes a program that gives them at other places."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from ...macho.eh_frame import Description, instructions
from ...macho.leb import read_uleb, uleb
from ...support import RewriteError
from ...support.columns import Ints, ints

# fmt: off
(DW_CFA_nop, _, DW_CFA_advance_loc1, DW_CFA_advance_loc2, DW_CFA_advance_loc4, DW_CFA_offset_extended,
 DW_CFA_restore_extended, DW_CFA_undefined, DW_CFA_same_value, DW_CFA_register, DW_CFA_remember_state,
 DW_CFA_restore_state, DW_CFA_def_cfa, DW_CFA_def_cfa_register, DW_CFA_def_cfa_offset, DW_CFA_def_cfa_expression,
 DW_CFA_expression, DW_CFA_offset_extended_sf, DW_CFA_def_cfa_sf, DW_CFA_def_cfa_offset_sf, DW_CFA_val_offset,
 DW_CFA_val_offset_sf, DW_CFA_val_expression) = range(0x17)
DW_CFA_AARCH64_negate_ra_state, DW_CFA_GNU_args_size, DW_CFA_GNU_negative_offset_extended = 0x2D, 0x2E, 0x2F
DW_CFA_advance_loc, DW_CFA_offset, DW_CFA_restore, _OPERAND = 0x40, 0x80, 0xC0, 0x3F
_ADVANCES = {DW_CFA_advance_loc1: 1, DW_CFA_advance_loc2: 2, DW_CFA_advance_loc4: 4}
_REGISTER_RULES = (DW_CFA_offset_extended, DW_CFA_undefined, DW_CFA_same_value, DW_CFA_register, DW_CFA_expression,
                   DW_CFA_offset_extended_sf, DW_CFA_val_offset, DW_CFA_val_offset_sf, DW_CFA_val_expression,
                   DW_CFA_GNU_negative_offset_extended)
# fmt: on
_FRAME_ADDRESS, _ARGUMENTS, _IS_SIGNED = -1, -2, -3

Rules: TypeAlias = dict[int, bytes]
"""By register, or one of the three above, the instruction that sets its rule."""


class FrameRules(NamedTuple):
    initial: Rules
    offset: Ints
    """Ascending from 0. Each row of `rules` holds from its offset in the function."""
    rules: list[Rules]


def read_rules(description: Description) -> FrameRules | None:
    """None if they are not understood, or depend on the address of the code."""
    try:
        [(_, initial)] = _rows(description.initial_program, {}, description.code_alignment)
        offsets, rules = zip(*_rows(description.program, initial, description.code_alignment))
    except (RewriteError, IndexError, KeyError, ValueError):
        return None
    return FrameRules(initial, ints(offsets), list(rules)) if all(_FRAME_ADDRESS in row for row in rules) else None


def write_rules(rows: Iterable[tuple[int, Rules]], initial: Rules, code_alignment: int) -> bytes:
    out, location, current = bytearray(), 0, initial
    for offset, rules in rows:
        if rules == current:
            continue
        out += _advance((offset - location) // code_alignment)
        for key in sorted(rules.keys() | current.keys()):
            if rules.get(key) != current.get(key):
                out += rules.get(key) or _undoing(key)
        location, current = offset, rules
    return bytes(out)


def _rows(program: bytes, initial: Rules, code_alignment: int) -> Iterator[tuple[int, Rules]]:
    rules, remembered, location = dict(initial), list[Rules](), 0
    for instruction in instructions(program):
        opcode, operand = instruction[0], instruction[0] & _OPERAND
        if opcode > _OPERAND:
            opcode -= operand
        elif opcode in _ADVANCES:
            opcode, operand = DW_CFA_advance_loc, int.from_bytes(instruction[1:], "little")
        elif opcode in (*_REGISTER_RULES, DW_CFA_restore_extended):
            operand = read_uleb(instruction, 1)[0]

        if opcode == DW_CFA_advance_loc:
            if operand:
                yield location, dict(rules)
                location += operand * code_alignment
        elif opcode == DW_CFA_offset or opcode in _REGISTER_RULES:
            rules[operand] = instruction
        elif opcode in (DW_CFA_restore, DW_CFA_restore_extended):
            rules.pop(operand, None)
            rules |= {operand: initial[operand]} if operand in initial else {}
        elif opcode == DW_CFA_remember_state:
            remembered.append(dict(rules))
        elif opcode == DW_CFA_restore_state:
            rules = remembered.pop()
        elif opcode == DW_CFA_GNU_args_size:
            rules[_ARGUMENTS] = instruction
        elif opcode == DW_CFA_AARCH64_negate_ra_state:
            if not rules.pop(_IS_SIGNED, None):
                rules[_IS_SIGNED] = instruction
        elif opcode != DW_CFA_nop:
            rules[_FRAME_ADDRESS] = _frame_address(instruction, rules)
    yield location, rules


def _frame_address(instruction: bytes, rules: Rules) -> bytes:
    """The whole rule, after an instruction that may change half of it."""
    opcode, operand = instruction[0], instruction[1:]
    if opcode in (DW_CFA_def_cfa, DW_CFA_def_cfa_sf, DW_CFA_def_cfa_expression):
        return instruction
    whole = rules[_FRAME_ADDRESS]
    if whole[0] == DW_CFA_def_cfa_expression:
        raise ValueError("an expression has no halves")
    offset_at = read_uleb(whole, 1)[1]
    if opcode == DW_CFA_def_cfa_register:
        return whole[:1] + operand + whole[offset_at:]
    kind = {DW_CFA_def_cfa_offset: DW_CFA_def_cfa, DW_CFA_def_cfa_offset_sf: DW_CFA_def_cfa_sf}[opcode]
    return bytes([kind]) + whole[1:offset_at] + operand


def _undoing(key: int) -> bytes:
    if key == _IS_SIGNED:
        return bytes([DW_CFA_AARCH64_negate_ra_state])
    if key == _ARGUMENTS:
        return bytes([DW_CFA_GNU_args_size, 0])
    return bytes([DW_CFA_restore | key]) if key <= _OPERAND else bytes([DW_CFA_restore_extended]) + uleb(key)


def _advance(steps: int) -> bytes:
    if steps <= _OPERAND:
        return bytes([DW_CFA_advance_loc | steps]) if steps else b""
    opcode, width = next(item for item in _ADVANCES.items() if not steps >> 8 * item[1])
    return bytes([opcode]) + steps.to_bytes(width, "little")
