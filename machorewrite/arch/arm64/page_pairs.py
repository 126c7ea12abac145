"""Gives each ADRP to a page with movable code its exact target."""

from dataclasses import replace

import numpy as np

from ...code import Functions, Role, Uses
from ...image.model import Image
from ...support.columns import Ints, Mask, among, distinct, ints, joined, run_starts
from . import encoding
from .encoding import PAGE_SHIFT, WORD, Form, rd, rn
from .marking import Scanned, words_at
from .pages import PageTracer

_PAGE = 1 << PAGE_SHIFT


def is_closed(image: Image, sites: Ints, scanned: Scanned) -> Mask:
    """`adrp xN; add xN, xN, #low`, with no branch to the ADD."""
    register, following = rd(words_at(image, sites)), words_at(image, sites + WORD)
    pairs = encoding.ADD_IMMEDIATE(following) & (rn(following) == register) & (rd(following) == register)
    return pairs & ~scanned.is_branch_target(sites + WORD)


def resolve_pages(image: Image, scanned: Scanned, functions: Functions, has_jump_table: Mask,
                  has_landing_pads: Mask, is_noise: Mask) -> tuple[Uses, Uses]:  # fmt: skip
    """Edits the references. Returns the pages whose users are not all known, and the targets whose ADRP must stay."""
    found = scanned.references
    rows = np.flatnonzero(found.form == Form.ADRP)
    page = found.target[rows]
    on_code = [(page > s.addr - _PAGE) & (page < s.end) for s in functions.movable_sections]
    rows = rows[np.logical_or.reduce([np.zeros(len(rows), bool), *on_code])]
    closed = is_closed(image, found.site[rows], scanned)
    owners, users, patchable = [rows[closed]], [found.site[rows[closed]] + WORD], [np.ones(closed.sum(), bool)]

    tracer, unproved = PageTracer(image), []
    for row in rows[~closed & ~is_noise[rows]].tolist():
        source = found.source[row]
        traced = tracer.users(int(found.site[row]), has_jump_table[source], has_landing_pads[source])
        sites = distinct(ints(traced.sites))
        if traced.is_complete:
            owners.append(np.full(len(sites), row))
            users.append(sites)
            patchable.append(np.full(len(sites), traced.patchable))
        elif not (
            tracer.serves_one_section(traced, int(functions.start[source]), int(functions.end[source]))
            and (functions.index(found.target[row] + encoding.page_offsets(words_at(image, sites))) < 0).all()
        ):
            unproved.append(row)

    owner, user = joined(owners), joined(users)
    word = words_at(image, user)
    target = found.target[owner] + encoding.page_offsets(word)
    is_add = encoding.ADD_IMMEDIATE(word)
    stuck = ~np.concatenate(patchable) | ~is_add | _disagree(owner, target) | _disagree(user, target)
    stuck = among(owner, distinct(owner[stuck]))
    reached = functions.index(target)
    in_code = functions.movable[reached] & (reached >= 0)

    # A pair that stays as it is still tells the analysis what is read or has its address taken.
    exact = replace(found[owner], target=target, role=np.where(is_add, Role.ADDRESS, Role.LOAD).astype(np.uint8),
                    form=np.where(stuck, Form.OTHER, Form.ADRP).astype(np.uint8), partner=user)[in_code]  # fmt: skip
    untouched = np.ones(len(found), bool)
    untouched[owner[in_code & ~stuck]] = False
    pages = Uses(found.source[ints(unproved)], found.target[ints(unproved)])
    unpatchable = Uses(found.source[owner[stuck & in_code]], target[stuck & in_code])
    if len(exact):
        found.keep(untouched, exact)
    return pages, unpatchable


def _disagree(keys: Ints, values: Ints) -> Mask:
    """Whether a row shares its key with one that has another value."""
    order = np.lexsort((values, keys))
    keys_in_order = keys[order]
    return among(keys, keys_in_order[run_starts(values[order]) & ~run_starts(keys_in_order)])
