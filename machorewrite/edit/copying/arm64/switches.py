"""Finds the indirect jumps, and guesses where in their own functions they lead."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ....arch.arm64 import encoding
from ....arch.arm64.encoding import REGISTER_MASK, WORD, Form, Pattern, rd, rm, rn
from ....arch.arm64.jump_tables import address_in
from ....arch.arm64.registers import effect_bits
from ....support.columns import Ints, Mask, among, covering, distinct, expand, find, ints, joined, latest, signed
from .words import Words

LOAD, ADD = 1, 2
"""The distances from a dispatch's ADR, in words."""
_LOAD_NARROW, _LOAD_SIGNED_WORD = Pattern(0xBFE00C00, 0x38600800), Pattern(0xFFE00C00, 0xB8A00800)
_ADD_SCALED, _BRANCH_REGISTER = Pattern(0xFFE0F400, 0x8B000000), Pattern(0xFFFFFC1F, 0xD61F0000)
_MOST_ENTRIES, _MOST_GUESSES, _LARGEST_ENTRY, _MOST_SHARED, _MOST_TABLES = 1 << 14, 256, 1 << 23, 48, 16


@dataclass(frozen=True)
class Switches:
    adr: Ints
    """The row of each dispatch's first word. For a bare jump, whose sum is not understood, that is the jump."""
    jump: Ints
    """And of its last."""
    switch: Ints
    """For each case, ascending: a position in `adr`."""
    case: Ints
    """Its row."""
    table: Ints
    """The address of each dispatch's table, or -1."""
    length: Ints
    """How many of its entries lead into the function."""

    @classmethod
    def of(cls, words: Words, formed: Ints, is_named: Mask) -> Self:
        """The cases are guesses. A table ends before the next address that is `formed`."""
        adr, jump = _dispatches(words, is_named)
        base, load, owner = words.target[adr], words.word[adr + LOAD], words.owner[adr]
        width, shift = 1 << (load >> 30), shift_of(words.word[adr + ADD])
        table = address_in(words.image, words.site[adr + LOAD], rn(load), words.start[owner])
        is_known = words.image.file_offsets(table) >= 0
        bounds = distinct(joined([formed, table, ints([section.end for section in words.image.sections])]))
        switch, case = _cases(words, adr, table, bounds, np.ones(len(words), bool))
        length = np.bincount(switch, minlength=len(adr))

        # What no branch and no table leads to may be a case of a table that was not found.
        is_orphan = np.roll(words.stops, 1) & ~is_named
        is_orphan[joined([case, words.rows(words.target[words.is_branch & words.is_inner])])] = False
        orphans, lost = np.flatnonzero(is_orphan), np.flatnonzero(~is_known)
        low, high = (np.searchsorted(words.owner[orphans], owner[lost], side) for side in ("left", "right"))
        which, index = expand(np.minimum(high - low, _MOST_GUESSES))
        # So may the entries of any other table that the function has.
        is_block = np.roll(words.stops, 1) | among(words.site, distinct(words.target[words.is_branch]))
        pair, other = _formed_in(words, owner[lost])
        row, guess = _cases(words, adr[lost[pair]], other, bounds, is_block)
        switch, case = (
            joined([switch, lost[which], lost[pair[row]]]),
            joined([case, orphans[low[which] + index], guess]),
        )
        pairs = distinct(switch * len(words) + case)
        switch, case = np.divmod(pairs, len(words))
        entry = words.site[case] - base[switch] >> shift[switch]
        fits = np.where(width[switch] < WORD, entry >> 8 * width[switch] == 0, np.abs(entry) < _LARGEST_ENTRY)
        fits &= case != adr[switch]
        switch, case = switch[fits], case[fits]

        is_placed = is_named.copy()
        is_placed[case] = True
        bare, which, guess = _bare_jumps(words, jump, is_named, is_placed)
        none = np.full(len(bare), -1)
        return cls(joined([adr, bare]), joined([jump, bare]), joined([switch, len(adr) + which]),
                   joined([case, guess]), joined([table, none]), joined([length, none]))  # fmt: skip

    @property
    def loads(self) -> Ints:
        """The rows that come before their ADR in a copy, so that control cannot enter there."""
        return self.adr[self.adr != self.jump] + LOAD

    def among(self, is_copied: Mask, can_enter: Mask) -> "Switches":
        """Those that are copied whole, and have a case to look for."""
        is_whole = latest(~is_copied)[self.jump] < self.adr
        rows = np.flatnonzero(is_whole[self.switch] & can_enter[self.case])
        kept = distinct(self.switch[rows])
        return Switches(self.adr[kept], self.jump[kept], find(kept, self.switch[rows]), self.case[rows],
                        self.table[kept], self.length[kept])  # fmt: skip


def _cases(words: Words, adr: Ints, table: Ints, bounds: Ints, is_block: Mask) -> tuple[Ints, Ints]:
    """Pairs of a position in `adr` and the row that an entry leads to. A byte counts only if that `is_block`."""
    width, shift = 1 << (words.word[adr + LOAD] >> 30), shift_of(words.word[adr + ADD])
    length = (bounds.take(covering(bounds, table) + 1, mode="clip") - table) // width
    switch, index = expand(np.clip(length, 0, _MOST_ENTRIES) * (words.image.file_offsets(table) >= 0))
    entry = words.image.read(table[switch] + index * width[switch], "<u4") & (1 << 8 * width[switch]) - 1
    case = words.rows(words.target[adr[switch]] + (signed(entry, 32) << shift[switch]))
    strays = (case < 0) | (words.owner[case] != words.owner[adr[switch]]) | (~is_block[case] & (width[switch] == 1))
    is_entry = latest(strays) < np.arange(len(case)) - index
    return switch[is_entry], case[is_entry]


def _formed_in(words: Words, owners: Ints) -> tuple[Ints, Ints]:
    """Pairs of a position in `owners` and an address that its function forms with an ADRP and an ADD."""
    adds = np.flatnonzero(encoding.ADD_IMMEDIATE(words.word) & np.roll(words.form == Form.ADRP, 1))
    low, high = (np.searchsorted(words.owner[adds], owners, side) for side in ("left", "right"))
    which, index = expand(np.minimum(high - low, _MOST_TABLES))
    rows = adds[low[which] + index]
    return which, words.target[rows - 1] + encoding.page_offsets(words.word[rows])


def _bare_jumps(words: Words, known: Ints, is_named: Mask, is_placed: Mask) -> tuple[Ints, Ints, Ints]:
    """Their rows, and pairs of a position among them and a block that nothing before it leads to.

    A later branch may: assembly often opens a case with a loop.
    """
    is_bare = _BRANCH_REGISTER(words.word) & (rn(words.word) != REGISTER_MASK) & ~is_named
    is_bare[known] = False
    bare, is_padding = np.flatnonzero(is_bare), encoding.is_padding(words.word)
    previous = np.append(-1, latest(~is_padding)[:-1])
    is_led_to = is_placed.copy()
    is_led_to[words.rows(words.target[words.is_branch & words.is_inner & (words.target > words.site)])] = True
    is_guess = words.stops[previous] & (latest(is_led_to) <= previous) & ~is_padding & ~encoding.is_trap(words.word)
    guesses = np.flatnonzero(is_guess & ~words.is_no_code)
    low, high = (np.searchsorted(words.owner[guesses], words.owner[bare], side) for side in ("left", "right"))
    # Each jump gets a search of its own, so they share the function's allowance.
    jumps = np.bincount(words.owner[bare])[words.owner[bare]]
    which, index = expand(np.minimum(high - low, _MOST_GUESSES // jumps))
    return bare, which, guesses[low[which] + index]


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


def shift_of(add: Ints) -> Ints:
    return add >> 10 & 3
