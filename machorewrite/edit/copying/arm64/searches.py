"""Writes the searches by which an indirect jump stays in the copy. docs/copies.md shows them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....arch.arm64 import encoding
from ....arch.arm64.encoding import REGISTER_MASK, WORD, Pattern, rd, rm, rn
from ....support.columns import Ints, among
from .switches import ADD, LOAD, Switches, shift_of
from .words import Words

_SUB, _ADD, _SHIFTED, _CBNZ, _TBNZ_SIGN, _ADR = 0x51000000, 0x11000000, 1 << 22, 0x35000000, 0x37F80000, 0x10000000
_WIDE, _SUB_REGISTER, _MOVZ, _MOVN = 1 << 31, 0xCB000000, 0xD2800000, 0x92800000
_SPILL, _RESTORE = 0xF8170FE0, 0xF84907E0
"""`str Xt, [sp, #-144]!` and its reverse, which step over the red zone."""
_LOAD_SCALED_WORD = Pattern(0xFFE0FC00, 0xB8A07800)
_LONGEST_CHAIN, _MOST_KNOWN_ENTRIES, _LARGEST_MOVE, _LARGEST_IMMEDIATE = 8, 16, 0xFFFF, 0xFFF
_JUMP, _CBZ = encoding.JUMP.value, 0x34000000


class Step(NamedTuple):
    word: int
    target: int = -1
    """An old address: the one to form, or the one whose copy to go to."""
    node: int = -1
    """Or the step to go to."""
    repeats: int = -1
    """The row of the word that it is a further copy of."""
    follows: int = -1
    """The row that it is laid after, if that is not in the search."""


def searches(words: Words, switches: Switches, slots: dict[int, int]) -> list[list[Step]]:
    """For each switch, what stands for its words up to the ADD, or for its bare jump.

    `slots` has the cases that nothing runs on into, each with the row before it. Those that get used are removed.
    """
    cases = np.split(words.site[switches.case], np.searchsorted(switches.switch, np.arange(1, len(switches.adr))))
    columns = (column.tolist() for column in (switches.adr, switches.jump, switches.table, switches.length))
    return [
        _for_address(words, jump, sites)
        if adr == jump
        else _for_entry(words, adr, jump, sites, _load(words, adr, table, length, sites), slots)
        for adr, jump, table, length, sites in zip(*columns, cases)
    ]


def _load(words: Words, adr: int, table: int, length: int, cases: Ints) -> list[Step]:
    """To read a table among the code would touch the old body's page. So the copy knows the entries that it needs."""
    word, base, text = int(words.word[adr + LOAD]), int(words.target[adr]), words.image.section("__text")
    load, scratch = Step(word, repeats=adr + LOAD), rd(int(words.word[adr]))
    is_among_code = text and text.addr <= table <= text.end - WORD * length and table != base and table % WORD == 0
    if not (is_among_code and _LOAD_SCALED_WORD(word) and REGISTER_MASK not in (rn(word), rm(word))):
        return [load]
    entries = words.image.read(table + WORD * np.arange(min(length, _LARGEST_IMMEDIATE)), "<i4")
    is_wanted = among(base + (entries << shift_of(words.word[adr + ADD])), cases) & (np.abs(entries) <= _LARGEST_MOVE)
    indexes = np.flatnonzero(is_wanted).tolist()
    if not 0 < len(indexes) <= _MOST_KNOWN_ENTRIES:
        return [load]
    last = 3 + 4 * len(indexes)
    steps = [Step(_ADR | scratch, table), _distance(scratch, rn(word)), Step(_WIDE | _CBNZ | scratch, node=last)]
    for index, entry in zip(indexes, entries[indexes].tolist()):
        steps += [
            Step(_WIDE | _SUB | index << 10 | rm(word) << 5 | scratch),
            Step(_WIDE | _CBNZ | scratch, node=len(steps) + 4),
            Step((_MOVN | ~entry << 5 if entry < 0 else _MOVZ | entry << 5) | rd(word)),
            Step(_JUMP, node=last + 1),
        ]
    return [*steps, load]


def _distance(scratch: int, register: int) -> Step:
    return Step(_SUB_REGISTER | scratch << 16 | register << 5 | scratch)


def _for_entry(words: Words, adr: int, jump: int, cases: Ints, steps: list[Step], slots: dict[int, int]) -> list[Step]:
    base, scratch, entry = int(words.target[adr]), rd(int(words.word[adr])), rd(int(words.word[adr + LOAD]))
    shift = int(shift_of(words.word[adr + ADD]))
    shared = [Step(int(words.word[row]), int(words.target[row]), repeats=row) for row in range(adr + ADD + 1, jump)]

    def subtract(case: int, previous: int | None) -> list[Step]:
        value, source = case - (base if previous is None else previous) >> shift, entry if previous is None else scratch
        (high, low), kind = divmod(abs(value), 1 << 12), _ADD if value < 0 else _SUB
        first = [Step(kind | _SHIFTED | high << 10 | source << 5 | scratch)] * bool(high)
        return [*first, Step(kind | low << 10 | (scratch if high else source) << 5 | scratch)]

    def arrive(case: int, may_lie_apart: bool) -> list[Step]:
        slot = slots.pop(case, -1) if may_lie_apart and case > words.site[jump] else -1
        return [step._replace(follows=slot) for step in (Step(_ADR | scratch, case), *shared)]

    _add_tree(steps, cases.tolist(), scratch, subtract, arrive)
    return [*steps, Step(_ADR | scratch, base)]


def _for_address(words: Words, jump: int, cases: Ints) -> list[Step]:
    word = int(words.word[jump])
    scratch = 17 if rn(word) == 16 else 16
    steps, restore = [Step(_SPILL | scratch)], Step(_RESTORE | scratch)

    def subtract(case: int, _previous: int | None) -> list[Step]:
        return [Step(_ADR | scratch, case), _distance(scratch, rn(word))]

    _add_tree(steps, cases.tolist(), _WIDE | scratch, subtract, lambda *_: [restore])
    return [*steps, restore, Step(word, repeats=jump)]


def _add_tree(
    steps: list[Step], cases: list[int], tested: int, subtract: Callable[[int, int | None], list[Step]],
    arrive: Callable[[int, bool], list[Step]],
) -> None:  # fmt: skip
    """`tested` has the bits that name the register of the difference, and its width. A miss runs on past the end."""
    misses = list[int]()

    def come_from(step: int) -> None:
        steps[step] = steps[step]._replace(node=len(steps))

    def look_for(sites: list[int], previous: int | None) -> None:
        is_split = len(sites) > _LONGEST_CHAIN
        middle = len(sites) // 2 * is_split
        steps.extend(subtract(sites[middle], previous))
        split, mismatch = len(steps), len(steps) + is_split
        steps.extend([Step(_TBNZ_SIGN | tested)] * is_split)
        higher = sites[middle + 1 :]
        if (arrival := arrive(sites[middle], bool(higher)))[0].follows >= 0:
            steps.extend([Step(_CBZ | tested, node=len(steps) + 1), *arrival])
        else:
            steps.extend([Step(_CBNZ | tested), *arrival, Step(_JUMP, sites[middle])])
            come_from(mismatch)
        if higher:
            look_for(higher, sites[middle])
        else:
            misses.append(mismatch)
        if is_split:
            come_from(split)
            look_for(sites[:middle], sites[middle])

    look_for(cases, None)
    for step in misses:
        come_from(step)
