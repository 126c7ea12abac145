"""Proves the search that an arm64 copy makes for its own cases, before it falls back on the old indirect jump.

The search is run with the loaded entry, or the jump's address, as an unknown. So it holds for whatever a table holds.
"""

from typing import NamedTuple

from ...decoding import arm64
from ...decoding.arm64 import Form
from ...readers.arrays import signed
from .steps import Arm64Steps, Does, Formed

_SUM, _JUMP = Form(0xFFE00000, 0x8B000000), Form(0xFFFFFC1F, 0xD61F0000)
# LDRB, LDRH, LDR and LDRSW by a register, and whether each extends its sign.
_LOAD, _LOADS = 0xFFE00C00, {0x38600800: False, 0x78600800: False, 0xB8600800: False, 0xB8A00800: True}
_ADD_OR_SUB, _SUBTRACTS, _IS_SHIFTED = Form(0xBF800000, 0x11000000), 1 << 30, 1 << 22
_IS_ZERO = Form(0xFE000000, 0x34000000)
_MOST_SHARED = 256
_WIDE_SUB, _WIDE_SUB_REGISTER, _WIDE_CBZ, _LOAD_SCALED_WORD = 0xD1000000, 0xCB000000, 0xB4000000, 0xB8A07800
_MOVZ, _MOVN = Form(0xFFE00000, 0xD2800000), Form(0xFFE00000, 0x92800000)
# `str Xt, [sp, #-144]!`, which is past the red zone, and `ldr Xt, [sp], #144`.
_SPILL, _RESTORE = Form(0xFFFFFFE0, 0xF8170FE0), 0xF84907E0


class Search(NamedTuple):
    places: list[int]
    """Of its instructions."""
    edges: list[tuple[int, int]]
    """Each way out, and the old place whose registers it has."""


def may_be_searched(meaning: object) -> bool:
    """Whether it is where a search, or what a search stands for, first differs by more than an address."""
    return isinstance(meaning, int) and bool(
        meaning & _LOAD in _LOADS
        or _JUMP.matches(meaning)
        or _SPILL.matches(meaning)
        or meaning & 0xFFE0FC00 == _WIDE_SUB_REGISTER
    )


def _skips_unless_zero(steps: Arm64Steps, at: int, register: int) -> int | None:
    """Where a CBNZ of the whole register leads."""
    step = steps.step(at)
    return step.onward if (step.does, step.meaning, step.target) == (Does.TEST, _WIDE_CBZ | register, at + 4) else None


def _load_of(steps: Arm64Steps, copy: int, load: int, scratch: int) -> int | None:
    """Where the copy has the load. Before it, the copy may set the entry itself, as a table among the code has it."""
    if steps.word(copy) == load:
        return copy
    entry, table, index, opening = load & 0x1F, load >> 5 & 0x1F, load >> 16 & 0x1F, steps.fused(copy)
    if not (
        load & 0xFFE0FC00 == _LOAD_SCALED_WORD
        and 31 not in (table, index)
        and isinstance(opening.meaning, Formed)
        and opening.meaning.operation == scratch
        and steps.word(opening.onward) == _WIDE_SUB_REGISTER | scratch << 16 | table << 5 | scratch
        and (last := _skips_unless_zero(steps, opening.onward + 4, scratch)) is not None
        and steps.word(last) == load
        and last in range(opening.onward + 8, last + 1, 16)
        and (text := steps.binary.section("__TEXT,__text"))
    ):
        return None
    for at in range(opening.onward + 8, last, 16):
        number, move = steps.word(at) >> 10 & 0xFFF, steps.word(at + 8)
        slot, value = opening.meaning.address + 4 * number, move >> 5 & 0xFFFF
        if not (
            steps.word(at) == _WIDE_SUB | number << 10 | index << 5 | scratch
            and _skips_unless_zero(steps, at + 4, scratch) == at + 16
            and (_MOVZ.matches(move) or _MOVN.matches(move))
            and move & 0x1F == entry
            and text.start <= slot <= text.end - 4
            and slot % 4 == 0
            and signed(steps.word(slot), 32) == (value if _MOVZ.matches(move) else ~value)
            and steps.step(at + 12) == (Does.NOTHING, None, last + 4, None)
        ):
            return None
    return last


def _search_for_address(steps: Arm64Steps, copy: int, old: int, end: int) -> Search | None:
    """`old` is an indirect jump. The copy borrows a register to compare its address with some that it has copied."""
    jump, scratch = steps.word(old), steps.word(copy) & 0x1F
    register = jump >> 5 & 0x1F
    if not _SPILL.matches(steps.word(copy)) or len({scratch, register, 31}) < 3:
        return None
    # A place, the address that the scratch register holds the distance from, and the jump's, where those are known.
    pending: list[tuple[int, int | None, int | None]] = [(copy + 4, None, None)]
    found, following, seen = Search([copy], []), pending[:0], set()
    while pending:
        if (state := pending.pop()) in seen:
            continue
        seen.add(state)
        at, origin, known = state
        step = steps.fused(at)
        found.places.append(at)
        if step.meaning == _RESTORE | scratch:
            if known is None and steps.word(at + 4) != jump:
                return None
            found.edges.append((at + 4, old if steps.word(at + 4) == jump or known is None else known))
            continue
        if isinstance(step.meaning, Formed) and step.meaning.operation == scratch:
            if steps.word(step.onward) != _WIDE_SUB_REGISTER | scratch << 16 | register << 5 | scratch:
                return None
            found.places.extend((step.onward - 4, step.onward))
            following = [(step.onward + 4, step.meaning.address, known)]
        elif step.does is Does.TEST and step.target is not None:
            is_equal = step.meaning == _WIDE_CBZ | scratch and origin is not None
            following = [(step.onward, origin, known), (step.target, origin, origin if is_equal else known)]
        else:
            return None
        if not all(at < place < end for place, _, _ in following):  # So it ends.
            return None
        pending += following
    return found


def _before_the_jump(steps: Arm64Steps, start: int, base: int) -> list[object] | None:
    """What the instructions between a dispatch's sum and its jump do. None if they may change where it leads."""
    shared: list[object] = []
    for at in range(start, start + _MOST_SHARED, 4):
        step, word = steps.step(at), steps.word(at)
        if word == _JUMP.value | base << 5:
            return shared
        if step.does is not Does.WORK or base in arm64.effect_of(word).writes:
            return None
        shared.append(step.meaning)
    return None


def search_at(steps: Arm64Steps, copy: int, old: int, end: int) -> Search | None:
    """`old` is an indirect jump or the ADR that opens a dispatch, and `end` the end of all copies."""
    if _JUMP.matches(steps.word(old)):
        return _search_for_address(steps, copy, old, end)
    opening, (load, total) = steps.step(old).meaning, (steps.word(old + 4 * index) for index in (1, 2))
    base, entry, shift = steps.word(old) & 0x1F, load & 0x1F, total >> 10 & 0x3F
    if not (
        isinstance(opening, Formed)
        and arm64.ADR.matches(steps.word(old))
        and load & _LOAD in _LOADS
        and base not in (31, entry, load >> 5 & 0x1F, load >> 16 & 0x1F)
        and entry != 31
        and (loaded := _load_of(steps, copy, load, base)) is not None
        and total == _SUM.value | entry << 16 | shift << 10 | base << 5 | base
        and (shared := _before_the_jump(steps, old + 12, base)) is not None
    ):
        return None
    found = Search(list(range(copy, loaded + 4, 4)), [])
    # A place, how much more than the entry the scratch register holds, and the entry, where those are known.
    pending: list[tuple[int, int | None, int | None]] = [(loaded + 4, None, None)]
    following, seen = pending[:0], set()
    while pending:
        if (state := pending.pop()) in seen:
            continue
        seen.add(state)
        at, more, known = state
        step, word = steps.fused(at), steps.word(at)
        found.places.append(at)
        if isinstance(step.meaning, Formed):
            case = opening.address + ((known or 0) << shift)
            if step.meaning != (base, case):
                return None
            found.places.append(step.onward - 4)
            at = step.onward
            for meaning in () if known is None else shared:
                if steps.step(at).does is not Does.WORK or steps.step(at).meaning != meaning:
                    return None
                found.places.append(at)
                at += 4
            found.edges.append((at, old + 8 if known is None else case))
            continue
        if _ADD_OR_SUB.matches(word) and word & 0x1F == base:
            if (before := {entry: 0, base: more}.get(word >> 5 & 0x1F)) is None:
                return None
            amount = (word >> 10 & 0xFFF) << (12 if word & _IS_SHIFTED else 0)
            following = [(step.onward, before + (-amount if word & _SUBTRACTS else amount), known)]
        elif step.does is Does.TEST and step.target is not None:
            if_zero = known
            if _IS_ZERO.matches(word) and (tested := {entry: 0, base: more}.get(word & 0x1F)) is not None:
                if_zero = signed(-tested, 32) if _LOADS[load & _LOAD] else -tested % 2**32
            following = [(step.onward, more, known), (step.target, more, if_zero)]
        else:
            return None
        for place, more, known in following:
            if (island := steps.step(place)).does is Does.NOTHING:
                found.places.append(place)
                place = island.onward
            if not at < place < end:  # So it ends.
                return None
            pending.append((place, more, known))
    return found
