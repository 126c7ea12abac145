"""Reads the jump tables whose entries count from an instruction, for the cases that lie under another function start.

    adr  base, first case            or itself, for entries of 32 bits
    ldrb entry, [table, index]       or ldrh, ldrsw
    add  base, base, entry, lsl #2
    br   base

Nothing gives a table's length. It is read up to the next address that the program forms, or to an entry that leads
out of the room that its function may fill.
"""

import numpy as np

from ...code import Functions, Role, Uses
from ...image.model import Image
from ...support.columns import Ints, covering, distinct, expand, ints, joined, latest, signed
from ..cpu import Decoded, Room
from . import encoding
from .decoding import IDIOM_LENGTH, sums_after
from .encoding import WORD, Form, rd, rm, rn
from .marking import words_at

_FARTHEST_HOISTED, _MOST_ENTRIES = 1024, 1 << 14
_SIZE_SHIFT, _IS_SIGNED = 30, 1 << 23
_IS_EXTENDED, _EXTENDS_SIGN, _AMOUNT_SHIFT, _AMOUNT_MASK = 1 << 21, 1 << 15, 10, 7
_SUBTRACTS = 1 << 30


def table_targets(image: Image, functions: Functions, decoded: Decoded, room: Room) -> Uses:
    found = decoded.references
    has_room = (room.low < functions.start) | (room.high > functions.end) | room.by_hand
    found = found[np.flatnonzero((found.form == Form.ADR) & (decoded.dispatches & has_room)[found.source])]
    found = found[(found.role == Role.DISPATCH) | (functions.index(found.target) >= 0)]
    rows, total = sums_after(image, found.site)
    source, base = found.source[rows], found.target[rows]
    add = words_at(image, total)
    is_base_first = rn(add) == rd(words_at(image, found.site[rows]))
    loaded = _last_write(image, total, np.where(is_base_first, rm(add), rn(add)), room.low[source], 4 * IDIOM_LENGTH)
    load = words_at(image, loaded)
    table = np.where(encoding.LOAD_INDEXED(load), address_in(image, loaded, rn(load), room.low[source]), -1)

    # Where the table cannot be found, any entry is possible.
    is_read = image.file_offsets(table) >= 0
    bits, scale = 8 << (load >> _SIZE_SHIFT), add >> _AMOUNT_SHIFT & _AMOUNT_MASK
    is_signed = (load & _IS_SIGNED != 0) | (add & (_IS_EXTENDED | _EXTENDS_SIGN) == _IS_EXTENDED | _EXTENDS_SIGN)
    is_signed |= ~encoding.LOAD_INDEXED(load) | (add & _SUBTRACTS != 0)
    span = np.where(encoding.LOAD_INDEXED(load), 1 << np.minimum(bits, 32) + scale, 1 << 32)
    bounds = room.low[source], room.high[source] - WORD
    lowest, highest = (np.clip(limit, *bounds)[~is_read] for limit in (base - span * is_signed, base + span - WORD))

    rows = np.flatnonzero(is_read)
    known = distinct(joined([decoded.addresses.target, table[rows], ints([s.end for s in image.sections])]))
    limit = known.take(covering(known, table[rows]) + 1, mode="clip")
    which, index = expand(np.clip((limit - table[rows]) * 8 // bits[rows], 0, _MOST_ENTRIES))
    row = rows[which]
    entry = image.read(table[row] + index * bits[row] // 8, "<u4") & (1 << np.minimum(bits[row], 32)) - 1
    entry = np.where(is_signed[row], signed(entry, np.minimum(bits[row], 32)), entry) << scale[row]
    target = np.where(add[row] & _SUBTRACTS, base[row] - entry, base[row] + entry)
    strays = (target < room.low[source[row]]) | (target >= room.high[source[row]])
    strays = (strays & ~(room.by_hand[source[row]] & functions.starts_at(target))) | (target % WORD != 0)
    is_entry = latest(strays) < np.arange(len(row)) - index
    is_near = (base >= room.low[source]) & (base < room.high[source])
    return Uses(
        joined([source[is_near | is_read], source[~is_read], source[~is_read], source[row[is_entry]]]),
        joined([base[is_near | is_read], lowest, highest, target[is_entry]]),
    )


def _last_write(image: Image, site: Ints, register: Ints, floor: Ints, most: int) -> Ints:
    """The nearest instruction before each site that may set the register, or -1. It does not follow branches."""
    found, rows = np.full(len(site), -1), np.arange(len(site))
    looked = 0
    while looked < most and len(rows):
        # Most are found at once, so the steps start short.
        back = WORD * np.arange(looked, looked := min(4 * looked + 4, most))
        at = site[rows, None] - back - WORD
        writes = encoding.may_write(words_at(image, at.ravel()), np.repeat(register[rows], len(back))).reshape(at.shape)
        writes &= at + WORD > floor[rows, None]
        is_found = writes.any(axis=1)
        found[rows[is_found]] = at[is_found, writes[is_found].argmax(axis=1)]
        rows = rows[~is_found & (at[:, -1] > floor[rows])]
    return found


def address_in(image: Image, site: Ints, register: Ints, floor: Ints) -> Ints:
    """What an ADR, or an ADRP and an ADD, last put in each register, or -1."""
    last = _last_write(image, site, register, floor, _FARTHEST_HOISTED)
    word = words_at(image, last)
    adds = encoding.ADD_IMMEDIATE(word)
    first = last.copy()
    first[adds] = _last_write(image, last[adds], rn(word[adds]), floor[adds], _FARTHEST_HOISTED)
    form = encoding.forms_of(words_at(image, first))
    is_known = form == np.where(adds, Form.ADRP, Form.ADR)
    start = encoding.targets_of(words_at(image, first), form * is_known, first)
    return np.where(is_known, start + adds * encoding.page_offsets(word), -1)
