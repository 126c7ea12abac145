"""Proves the search that an arm64 copy makes for its own cases, before it falls back on the old jump table.

The search is run with the loaded entry as an unknown, so the proof holds for whatever the table holds.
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


class Search(NamedTuple):
    places: list[int]
    """Of its instructions."""
    edges: list[tuple[int, int]]
    """Each way out, and the old place whose registers it has."""


def loads_an_entry(meaning: object) -> bool:
    return isinstance(meaning, int) and meaning & _LOAD in _LOADS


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
    """`old` is the ADR that opens a dispatch, `copy` the load that opens its copy, and `end` the end of all copies."""
    opening, (load, total) = steps.step(old).meaning, (steps.word(old + 4 * index) for index in (1, 2))
    base, entry, shift = steps.word(old) & 0x1F, load & 0x1F, total >> 10 & 0x3F
    if not (
        isinstance(opening, Formed)
        and arm64.ADR.matches(steps.word(old))
        and loads_an_entry(load)
        and steps.word(copy) == load
        and base not in (31, entry, load >> 5 & 0x1F, load >> 16 & 0x1F)
        and entry != 31
        and total == _SUM.value | entry << 16 | shift << 10 | base << 5 | base
        and (shared := _before_the_jump(steps, old + 12, base)) is not None
    ):
        return None
    found = Search([copy], [])
    # A place, how much more than the entry the scratch register holds, and the entry, where those are known.
    pending: list[tuple[int, int | None, int | None]] = [(copy + 4, None, None)]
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
