"""Hashes a function's instructions without the distances to what lies outside it.

Order files store these digests, so every step below is part of format 1 of their block comments.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from ...arch.arm64 import encoding
from ...arch.arm64.encoding import NOP, WORD, Form, Pattern, rd, rm, rn
from ...arch.arm64.marking import words_at
from ...arch.arm64.registers import effect_bits
from ...code import Functions
from ...image.model import Image
from ...inputs.block_comments import DIGEST_SIZE, Blocks, Ranges
from ...support.columns import Ints, Mask, distinct, expand, ints, joined, offsets_of

_MOVE = Pattern(0xFFE0FFE0, 0xAA0003E0)
_KEPT_BY_CALLS = 0x3FF80000
_BATCH_WORDS = 1 << 19


def ranges_that_ran(image: Image, functions: Functions, blocks: Sequence[Blocks | None]) -> list[Ranges | None]:
    """For each of `functions[rows]` and its `Line.blocks`: the ranges, or None if it must be taken whole."""
    result: list[Ranges | None] = [None] * len(blocks)
    recorded = {} if image.is_x86_64 else {row: each for row, each in enumerate(blocks) if each}
    for (row, each), digest in zip(recorded.items(), digests(image, functions[ints(list(recorded))])):
        if digest == each.digest and each.ranges[-1][1] <= functions.size[row]:
            result[row] = each.ranges
    return result


def digests(image: Image, functions: Functions) -> list[bytes]:
    """The functions may come in any order."""
    count = functions.size // WORD
    cuts = np.flatnonzero(np.diff(offsets_of(count) // _BATCH_WORDS)) + 1
    batches = np.split(np.arange(len(count)), cuts) if len(count) else []
    return [digest for rows in batches for digest in _digests(image, functions.start[rows], count[rows])]


def _digests(image: Image, start: Ints, count: Ints) -> list[bytes]:
    owner, index = expand(count)
    word = words_at(image, start[owner] + WORD * index)
    # Padding comes and goes with a function's place.
    used = np.zeros(len(count), np.int64)
    np.maximum.at(used, owner, (index + 1) * ~encoding.is_padding(word))
    owner, index, word = (column[index < used[owner]] for column in (owner, index, word))

    form = encoding.forms_of(word)
    form = form * (form <= Form.ADRP)
    distance = encoding.targets_of(word, form, WORD * index)
    is_outer = (form == Form.ADRP) | ((form != Form.OTHER) & ((distance < 0) | (distance >= WORD * used[owner])))
    is_inner_branch = ~is_outer & (form >= Form.BRANCH) & (form <= Form.COMPARE) & ~encoding.CALL(word)
    target = np.where(is_inner_branch, np.arange(len(word)) - index + distance // WORD, -1)
    # A distance of 0 would pass for a branch to itself.
    is_far_branch = is_outer & (form <= Form.COMPARE)
    word = np.where(is_outer, encoding.retargeted(word, form, 0 * word, 0 * word), word)
    _undo_hints(word, form * is_outer, index)
    users = _page_users(word, owner, index, target)
    word[users] = encoding.with_page_offsets(word[users], 0 * word[users])
    tokens = (word | ints(is_far_branch) << 32).astype("<u8")
    return [hashlib.sha256(part.tobytes()).digest()[:DIGEST_SIZE] for part in np.split(tokens, offsets_of(used)[1:])]


def _undo_hints(word: Ints, form: Ints, index: Ints) -> None:
    """Whether an address is `adr; nop` or `adrp; add` depends on how far away it is. So does `nop; ldr`."""
    rows = np.flatnonzero((form[:-1] == Form.ADR) & (word[1:] == NOP))
    register = rd(word[rows])
    word[rows], word[rows + 1] = encoding.ADRP.value | register, encoding.ADD_IMMEDIATE.value | register << 5 | register
    rows = np.flatnonzero((form == Form.LITERAL) & (np.roll(word, 1) == NOP) & (index > 0))
    rows = rows[encoding.as_offset_load(word[rows]) != 0]
    word[rows - 1], word[rows] = encoding.ADRP.value | rd(word[rows]), encoding.as_offset_load(word[rows])


def _page_users(word: Ints, owner: Ints, index: Ints, target: Ints) -> Mask:
    """The instructions that add an offset to a register that may hold a page. `target` has each branch's row."""
    kinds, kind = np.unique(word, return_inverse=True)
    kept = ~effect_bits(kinds)[1][kind] & np.where(encoding.is_call(word), _KEPT_BY_CALLS, -1)
    made = ints(encoding.ADRP(word)) << rd(word)
    is_move, stops = _MOVE(word), encoding.is_stop(word)
    goes_on = ~stops & (np.roll(index, -1) > 0)
    # A jump table may lead to any code that follows a stop, and an exception to any that no branch leads to.
    is_resumed = np.roll(stops, 1) & (index > 0)
    is_orphan = is_resumed.copy()
    is_orphan[target[target >= 0]] = False
    leaps = [(encoding.JUMP_REGISTER(word), is_resumed), (encoding.is_call(word), is_orphan)]

    held, rows = np.zeros(len(word), np.int64), np.flatnonzero(made)
    while len(rows):
        while len(rows):
            after = held[rows] & kept[rows] | made[rows]
            after |= (held[rows] >> rm(word[rows]) & is_move[rows]) << rd(word[rows])
            to = joined([np.where(goes_on[rows], rows + 1, -1), target[rows]])
            rows = _spread(held, to, joined([after, after]))
        for sources, places in leaps:
            carried = np.zeros(owner[-1] + 1, np.int64)
            np.bitwise_or.at(carried, owner[sources], held[sources] & kept[sources])
            rows = joined([rows, _spread(held, np.flatnonzero(places), carried[owner[places]])])
    return (encoding.LOAD_STORE_OFFSET(word) | encoding.ADD_IMMEDIATE(word)) & (held >> rn(word) & 1 != 0)


def _spread(held: Ints, rows: Ints, registers: Ints) -> Ints:
    """Returns the rows that gained a register."""
    is_new = (rows >= 0) & (registers & ~held[rows] != 0)
    np.bitwise_or.at(held, rows[is_new], registers[is_new])
    return distinct(rows[is_new])
