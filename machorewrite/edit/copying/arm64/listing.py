"""Lists the instructions of the copies in their order, with what each refers to. They have no addresses yet."""

from dataclasses import dataclass

import numpy as np

from ....arch.arm64 import encoding
from ....arch.arm64.encoding import WORD, Form
from ....support.columns import Column, Ints, Mask, among, distinct, ints, joined
from .searches import Step, searches
from .switches import ADD, Switches
from .words import CONDITION, Words

NONE = -1
_INVERTS_TEST = 1 << 24


@dataclass(frozen=True)
class Listing:
    """A row for each instruction."""

    copy: Ints
    old: Ints
    is_added: Mask
    is_new: Mask
    """Is added, and does not repeat the word at `old`."""
    is_left_out: Mask
    """It takes no room, and a branch to it reaches the next."""
    word: Ints
    form: Column
    link: Ints
    """The row that it refers to, or NONE."""
    target: Ints
    """The old address that it refers to."""
    place: Ints
    """For each row of the words: the row here at which control may enter in its stead, or NONE."""


def inverted(words: Ints) -> Ints:
    return words ^ np.where(CONDITION(words), 1, _INVERTS_TEST)


def list_copies(words: Words, rank: Ints, is_copied: Mask, switches: Switches, takers: Mask, is_named: Mask) -> Listing:
    """`rank` orders the functions. `takers` are the ADRs that must form the address of a copy.

    A word `is_named` if a table outside the code may lead to it, so that it needs an address of its own.
    """
    can_enter = is_copied.copy()
    can_enter[switches.loads] = False
    rows = np.flatnonzero(is_copied)
    site, word, form, target = words.site[rows], words.word[rows], words.form[rows], words.target[rows]
    following = np.roll(rows, -1)
    is_next = (words.owner[following] == words.owner[rows]) & (following > rows)
    leads_to_next = is_next & (words.site[following] == target) & can_enter[following]
    breaks_off = ~words.stops[rows] & ~(is_next & (following == rows + 1))
    inverts = breaks_off & leads_to_next & ((form == Form.CONDITIONAL) | (form == Form.TEST))
    word, target = np.where(inverts, inverted(word), word), np.where(inverts, site + WORD, target)
    is_left_out = leads_to_next & encoding.JUMP(word) & ~is_named[rows]
    is_left_out[np.searchsorted(rows, joined([switches.adr, switches.loads]))] = True

    back = rows[breaks_off & ~inverts]
    is_slot = is_next & ~leads_to_next & (words.stops[rows] | breaks_off) & among(following, distinct(switches.case))
    found = searches(words, switches, dict(zip(words.site[following[is_slot]].tolist(), rows[is_slot].tolist())))
    lengths = ints([len(each) for each in found])
    step_word, step_target, node, repeats, follows = (
        ints([step for each in found for step in each]).reshape(-1, len(Step._fields)).T
    )
    adr, total, first_step = (
        np.repeat(column, lengths)
        for column in (switches.adr, np.minimum(switches.adr + ADD, switches.jump), np.cumsum(lengths) - lengths)
    )

    # What is added goes after the word of the `anchor` row.
    anchor, added = joined([rows, back, np.where(follows >= 0, follows, adr)]), len(back) + len(adr)
    is_last = np.append(np.zeros(len(rows) + len(back), bool), follows >= 0)
    order = np.argsort(2 * (rank[words.owner[anchor]] * len(words) + anchor) + is_last, kind="stable")
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    place = np.full(len(words) + 1, NONE)
    place[rows] = np.where(can_enter[rows], position[: len(rows)], NONE)

    # A branch back has the frame of the word that it leads to, unless that is another function's.
    old = words.site[joined([rows, back + words.has_next[back], np.where(repeats >= 0, repeats, total)])]
    firsts = np.sort(joined([switches.loads, switches.jump[switches.jump == switches.adr]]))
    is_new = np.concatenate([np.zeros(len(rows), bool), np.ones(len(back), bool), repeats < 0])
    is_added = np.concatenate([np.zeros(len(rows), bool), np.ones(len(back), bool), ~among(repeats, firsts)])
    word = joined([word, np.full(len(back), encoding.JUMP.value), step_word])
    target, form = joined([target, words.site[back] + WORD, step_target]), encoding.forms_of(word)
    is_taker, is_left_out = (np.append(column, np.zeros(added, bool)) for column in (takers[rows], is_left_out))
    aims = np.flatnonzero(((form >= Form.BRANCH) & (form <= Form.TEST)) | is_taker)
    reached = words.rows(target[aims])
    is_open = (words.owner[reached] == words.owner[anchor[aims]]) | (words.first[words.owner[reached]] == reached)
    is_open |= ~encoding.is_call(word[aims]) & ~is_taker[aims]
    link = np.full(len(word), NONE)
    link[aims] = np.where(is_open, place[reached], NONE)
    steps = len(rows) + len(back)
    link[steps + np.flatnonzero(node >= 0)] = position[steps + (first_step + node)[node >= 0]]
    return Listing(rank[words.owner[anchor[order]]], old[order], is_added[order], is_new[order], is_left_out[order],
                   word[order], (form * (form <= Form.ADRP))[order], link[order], target[order],
                   place[:-1])  # fmt: skip
