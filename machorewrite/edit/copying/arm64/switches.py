"""Leads a jump table's cases into the copy, by a search for the entries that were copied. docs/copies.md shows it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ....arch.arm64 import encoding
from ....arch.arm64.encoding import REGISTER_MASK, WORD, Form, Pattern, rd, rm, rn
from ....arch.arm64.jump_tables import address_in
from ....arch.arm64.registers import effect_bits
from ....support.columns import Ints, Mask, covering, distinct, expand, find, ints, joined, latest, signed
from .words import Words

LOAD, ADD = 1, 2
"""The distances from a dispatch's ADR, in words."""
_LOAD_NARROW, _LOAD_SIGNED_WORD = Pattern(0xBFE00C00, 0x38600800), Pattern(0xFFE00C00, 0xB8A00800)
_ADD_SCALED, _BRANCH_REGISTER = Pattern(0xFFE0F400, 0x8B000000), Pattern(0xFFFFFC1F, 0xD61F0000)
_SUB, _ADD, _SHIFTED, _CBNZ, _TBNZ_SIGN, _ADR = 0x51000000, 0x11000000, 1 << 22, 0x35000000, 0x37F80000, 0x10000000
_MOST_ENTRIES, _MOST_GUESSES, _LARGEST_ENTRY, _LONGEST_CHAIN, _MOST_SHARED = 1 << 14, 256, 1 << 24, 4, 48


@dataclass(frozen=True)
class Switches:
    adr: Ints
    """The row of each dispatch's first word."""
    jump: Ints
    """And of its last."""
    switch: Ints
    """For each case, ascending: a position in `adr`."""
    case: Ints
    """Its row."""

    @classmethod
    def of(cls, words: Words, formed: Ints, is_named: Mask) -> Self:
        """The cases are guesses. A table ends before the next address that is `formed`."""
        adr, jump = _dispatches(words, is_named)
        base, load, owner = words.target[adr], words.word[adr + LOAD], words.owner[adr]
        width, shift = 1 << (load >> 30), _shift(words.word[adr + ADD])
        table = address_in(words.image, words.site[adr + LOAD], rn(load), words.start[owner])
        is_known = words.image.file_offsets(table) >= 0
        bounds = distinct(joined([formed, table, ints([section.end for section in words.image.sections])]))
        length = (bounds.take(covering(bounds, table) + 1, mode="clip") - table) // width
        switch, index = expand(np.clip(length, 0, _MOST_ENTRIES) * is_known)
        entry = words.image.read(table[switch] + index * width[switch], "<u4") & (1 << 8 * width[switch]) - 1
        case = words.rows(base[switch] + (signed(entry, 32) << shift[switch]))
        is_entry = latest((case < 0) | (words.owner[case] != owner[switch])) < np.arange(len(case)) - index
        switch, case = switch[is_entry], case[is_entry]

        # What no branch and no table leads to may be a case of a table that was not found.
        is_orphan = np.roll(words.stops, 1) & ~is_named
        is_orphan[joined([case, words.rows(words.target[words.is_branch & words.is_inner])])] = False
        orphans, lost = np.flatnonzero(is_orphan), np.flatnonzero(~is_known)
        low, high = (np.searchsorted(words.owner[orphans], owner[lost], side) for side in ("left", "right"))
        which, index = expand(np.minimum(high - low, _MOST_GUESSES))
        pairs = distinct(joined([switch, lost[which]]) * len(words) + joined([case, orphans[low[which] + index]]))
        switch, case = np.divmod(pairs, len(words))
        entry = words.site[case] - base[switch] >> shift[switch]
        fits = np.where(width[switch] < WORD, entry >> 8 * width[switch] == 0, np.abs(entry) < _LARGEST_ENTRY)
        return cls(adr, jump, switch[fits], case[fits])

    def among(self, is_copied: Mask, can_enter: Mask) -> "Switches":
        """Those that are copied whole, and have a case to look for."""
        is_whole = latest(~is_copied)[self.jump] < self.adr
        rows = np.flatnonzero(is_whole[self.switch] & can_enter[self.case])
        kept = distinct(self.switch[rows])
        return Switches(self.adr[kept], self.jump[kept], find(kept, self.switch[rows]), self.case[rows])


def _dispatches(words: Words, is_named: Mask) -> tuple[Ints, Ints]:
    adr = np.flatnonzero((words.form == Form.ADR) & words.is_inner & (words.target % WORD == 0))
    adr = adr[words.site[adr] + WORD * (ADD + 1) < words.end[words.owner[adr]]]
    load, add = words.word[adr + LOAD], words.word[adr + ADD]
    base, entry = rd(words.word[adr]), rd(load)
    matches = (_LOAD_NARROW(load) | _LOAD_SIGNED_WORD(load)) & _ADD_SCALED(add) & ~is_named[adr] & ~is_named[adr + LOAD]
    matches &= (rd(add) == base) & (rn(add) == base) & (rm(add) == entry)
    matches &= (base != entry) & (base != rn(load)) & (base != rm(load)) & (entry != rn(load))
    adr = adr[matches & (base != REGISTER_MASK) & (entry != REGISTER_MASK)]
    # Compilers put the moves and spills that all the cases share before the jump.
    jump, base, going = adr + ADD + 1, rd(words.word[adr]), np.arange(len(adr))
    for _ in range(_MOST_SHARED):
        at = jump[going]
        read, written = effect_bits(words.word[at])
        is_plain = (words.form[at] == Form.OTHER) | (words.form[at] == Form.ADRP)
        going = going[is_plain & words.has_next[at] & ((read | written) >> base[going] & 1 == 0)]
        jump[going] += 1
    matches = _BRANCH_REGISTER(words.word[jump]) & (rn(words.word[jump]) == base)
    return adr[matches], jump[matches]


def _shift(add: Ints) -> Ints:
    return add >> 10 & 3


class Step(NamedTuple):
    word: int
    target: int = -1
    """An old address: the one to form, or the one whose copy to go to."""
    node: int = -1
    """Or the step to go to."""
    repeats: int = -1
    """The row of the word that it is a further copy of."""


def search(words: Words, adr: int, jump: int, cases: Ints) -> list[Step]:
    """What goes between a dispatch's load and its ADD."""
    base, scratch, entry = int(words.target[adr]), rd(int(words.word[adr])), rd(int(words.word[adr + LOAD]))
    shift, steps, misses = int(_shift(words.word[adr + ADD])), list[Step](), list[int]()

    shared = [Step(int(words.word[row]), int(words.target[row]), repeats=row) for row in range(adr + ADD + 1, jump)]

    def subtract(case: int) -> None:
        value = case - base >> shift
        (high, low), source, kind = divmod(abs(value), 1 << 12), entry, _ADD if value < 0 else _SUB
        if high:
            steps.append(Step(kind | _SHIFTED | high << 10 | source << 5 | scratch))
            source = scratch
        steps.append(Step(kind | low << 10 | source << 5 | scratch))

    def test(case: int) -> int:
        """Returns the step that a mismatch branches from."""
        steps.extend([Step(_CBNZ | scratch), Step(_ADR | scratch, case), *shared, Step(encoding.JUMP.value, case)])
        return len(steps) - len(shared) - 3

    def come_from(step: int) -> None:
        steps[step] = steps[step]._replace(node=len(steps))

    def look_for(sites: list[int]) -> None:
        is_split = len(sites) > _LONGEST_CHAIN
        middle = len(sites) // 2 * is_split
        subtract(sites[middle])
        split = len(steps)
        steps.extend([Step(_TBNZ_SIGN | scratch)] * is_split)
        mismatch = test(sites[middle])
        if higher := sites[middle + 1 :]:
            come_from(mismatch)
            look_for(higher)
        else:
            misses.append(mismatch)
        if is_split:
            come_from(split)
            look_for(sites[:middle])

    look_for(words.site[cases].tolist())
    for step in misses:
        come_from(step)
    return [*steps, Step(_ADR | scratch, base)]
