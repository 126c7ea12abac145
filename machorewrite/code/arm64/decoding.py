"""Reads all arm64 code at once: its references, jump tables and linker hints, and how each function ends."""

from dataclasses import replace

import numpy as np

from ...columns import Ints, Mask, among, distinct, expand, ints, joined, run_starts
from ...image.model import Image
from ..functions import Functions, is_movable
from ..instructions import NO_PARTNER, Decoded, Ending, References, Role
from ..pins import Pins, Reason
from . import encoding
from .encoding import NOP, PAGE_SHIFT, WORD, Form, rd, rm, rn
from .marking import Marked, Scanned, blocks_of, scan, words_at
from .noise import is_chance
from .pages import PageTracer

_PAGE = 1 << PAGE_SHIFT
# How far compilers' schedulers part the instructions of one idiom.
_IDIOM_LENGTH = 4
_SCHEDULING_WINDOW = 48


def decode(image: Image, functions: Functions, has_landing_pads: Mask, pins: Pins) -> Decoded:
    scanned = scan(image, blocks_of(image), functions)
    found, rest = scanned.references, scanned.rest
    odd, indirect = rest[rest.form >= Form.UNUSUAL], rest[rest.form == Form.REGISTER_BRANCH]
    used_end = _used_ends(image, functions)
    odd_owner = functions.index(odd.site)
    undecodable = functions.mask(odd_owner[odd.site < used_end[odd_owner]])

    jumps = indirect[encoding.JUMP_REGISTER(indirect.word)]
    sums = _sums_before(image, jumps, functions)
    dispatch, explained = _dispatches(image, found, sums, functions)
    found.role[dispatch] = Role.DISPATCH
    has_jump_table = functions.mask(functions.index(sums))
    computes_jumps = functions.mask(functions.index(sums[~among(sums, distinct(explained))]))

    find_hint_nops(image, found, scanned, has_jump_table, functions)
    pairs = _nearby_offsets(image, found)
    unallocated = odd.site[odd.form == Form.UNALLOCATED]
    is_noise = is_chance(image, functions, unallocated, found.site, found.source)
    noise = found.site[is_noise]
    exits = found[scanned.is_jump]
    found = _resolve_pages(image, scanned, functions, has_jump_table, has_landing_pads, is_noise, pins)
    if len(noise):
        found, exits = (_without_noise(references, noise, functions) for references in (found, exits))
    entries = np.bincount(odd_owner[encoding.is_table_entry(odd.word)], minlength=len(functions))
    is_table = _tables(found, functions, entries * WORD == functions.end - functions.start, computes_jumps)

    last = words_at(image, used_end - WORD)
    stops = encoding.JUMP(last) | encoding.BREAK(last) | encoding.JUMP_REGISTER(last)
    stops |= encoding.RETURN(last) | encoding.RETURN_SIGNED_PC(last)
    calls = encoding.CALL(last) | encoding.CALL_REGISTER(last)
    is_empty = used_end == functions.start
    return Decoded(
        references=found,
        ending=np.select([is_table, is_empty, stops, calls],
                         [Ending.STOPS, Ending.FALLS_THROUGH, Ending.STOPS, Ending.CALLS], Ending.FALLS_THROUGH),
        last_site=used_end - WORD,
        used_end=np.where(stops & ~is_table & ~is_empty, used_end, functions.end),
        returns=functions.mask(functions.index(indirect.site[~encoding.CALL_REGISTER(indirect.word)])),
        jumps_out=functions.mask(exits.source),
        undecodable=undecodable & ~is_table,
        is_table=is_table,
        has_table=is_table,
        computes_jumps=computes_jumps,
        addresses=joined([pairs, found.target[found.role == Role.ADDRESS]]),
    )  # fmt: skip


def _without_noise(found: References, noise: Ints, functions: Functions) -> References:
    return found[~among(found.site, noise) | (found.partner != NO_PARTNER) | among(found.target, functions.start)]


def _used_ends(image: Image, functions: Functions) -> Ints:
    end = functions.end & -WORD
    rows = np.flatnonzero(encoding.is_padding(words_at(image, end - WORD)))
    owner, index = expand((end[rows] - functions.start[rows]) // WORD)
    sites = functions.start[rows][owner] + WORD * index
    is_code = ~encoding.is_padding(words_at(image, sites))
    end[rows] = functions.start[rows]
    np.maximum.at(end, rows[owner[is_code]], sites[is_code] + WORD)
    return end


def _sums_before(image: Image, jumps: Marked, functions: Functions) -> Ints:
    """The ADD or SUB of two registers that each indirect jump takes its target from, where there is one."""
    site, register, floor = jumps.site, rn(jumps.word), functions.start[functions.index(jumps.site)]
    sums = []
    for _ in range(_SCHEDULING_WINDOW):
        site = site - WORD
        word = words_at(image, site)
        form = encoding.forms_of(word)
        is_sum = encoding.ADD_OR_SUBTRACT_REGISTER(word) & (rd(word) == register) & (site >= floor)
        sums.append(site[is_sum])
        loads = encoding.LOAD_STORE(word) & (word & encoding.SIMD_BIT == 0) & (rd(word) == register)
        going = ~is_sum & ~loads & (site > floor) & (form != Form.BRANCH) & (form != Form.REGISTER_BRANCH)
        site, register, floor = site[going], register[going], floor[going]
    found = distinct(joined(sums))
    return found[~_resolves_relative_pointer(image, found)]


def _resolves_relative_pointer(image: Image, sums: Ints) -> Mask:
    """Adds a word to the address that it was loaded from, as Swift does. The scan for relative pointers covers that."""
    word = words_at(image, sums)
    one, other, resolves = rn(word), rm(word), np.zeros(len(sums), bool)
    for back in range(1, _SCHEDULING_WINDOW // 4):
        load = words_at(image, sums - WORD * back)
        pairs = ((rn(load) == one) & (rd(load) == other)) | ((rn(load) == other) & (rd(load) == one))
        resolves |= pairs & (encoding.LOAD_FIRST_WORD(load) | encoding.LOAD_FIRST_PAIR(load))
    return resolves & encoding.ADD_UNSCALED(word)


def _dispatches(image: Image, found: References, sums: Ints, functions: Functions) -> tuple[Ints, Ints]:
    """The ADRs that compilers add a jump table's entry to, and those additions."""
    rows = np.flatnonzero(found.form == Form.ADR)
    rows = rows[functions.index(found.target[rows]) == found.source[rows]]
    site = found.site[rows]
    base = rd(words_at(image, site))
    dispatches, explained = [], []
    for _ in range(_IDIOM_LENGTH):
        site = site + WORD
        word = words_at(image, site)
        adds = among(site, sums) & ((rn(word) == base) | (rm(word) == base))
        dispatches.append(rows[adds])
        explained.append(site[adds])
        # Reading through the ADR makes it the address of data.
        going = ~adds & ~(encoding.LOAD_STORE(word) & (rn(word) == base))
        rows, site, base = rows[going], site[going], base[going]
    return joined(dispatches), joined(explained)


def _tables(found: References, functions: Functions, is_candidate: Mask, computes_jumps: Mask) -> Mask:
    """Recent compilers put 32-bit jump tables after a function, under a function start of their own."""
    if not is_candidate.any():
        return is_candidate
    reached = functions.index(found.target)
    rows = np.flatnonzero(is_candidate[reached] & (reached >= 0) & (found.role != Role.PAGE))
    dispatches = functions.mask(found.source[found.role == Role.DISPATCH]) & ~computes_jumps
    is_dispatcher = dispatches[found.source[rows]] & (found.role[rows] == Role.ADDRESS)
    return functions.mask(reached[rows[is_dispatcher]]) & ~functions.mask(reached[rows[~is_dispatcher]])


def find_hint_nops(
    image: Image, found: References, scanned: Scanned, has_jump_table: Mask, functions: Functions
) -> None:
    """Linkers shorten ADRP pairs to `adr; nop` or `nop; ldr`. Where the NOP is adjacent, that can be undone."""
    adr = np.flatnonzero((found.form == Form.ADR) & (found.role == Role.ADDRESS))
    nop = found.site[adr] + WORD
    usable = (words_at(image, nop) == NOP) & ~scanned.is_branch_target(nop) & (nop < functions.end[found.source[adr]])
    found.partner[adr[usable]] = taken = nop[usable]

    literal = np.flatnonzero(found.form == Form.LITERAL)
    site, source = found.site[literal], found.source[literal]
    load = encoding.as_offset_load(words_at(image, site))
    usable = (load != 0) & (found.target[literal] & (1 << encoding.access_shift(load)) - 1 == 0)
    usable &= (words_at(image, site - WORD) == NOP) & ~among(site - WORD, taken) & (site > functions.start[source])
    usable &= ~scanned.is_branch_target(site) & ~has_jump_table[source]
    found.partner[literal[usable]] = site[usable] - WORD


def _nearby_offsets(image: Image, found: References) -> Ints:
    """The address that each ADRP forms with the first ADD that follows it."""
    rows = np.flatnonzero(found.form == Form.ADRP)
    site, page = found.site[rows], found.target[rows]
    register = rd(words_at(image, site))
    addresses = []
    for _ in range(_SCHEDULING_WINDOW):
        site = site + WORD
        word = words_at(image, site)
        uses = rn(word) == register
        adds = uses & encoding.ADD_IMMEDIATE(word)
        addresses.append(page[adds] + encoding.page_offsets(word[adds]))
        going = ~(adds | (uses & encoding.LOAD_STORE_OFFSET(word)))
        site, page, register = site[going], page[going], register[going]
    return joined(addresses)


def is_closed(image: Image, sites: Ints, scanned: Scanned) -> Mask:
    """`adrp xN; add xN, xN, #low`, with no branch to the ADD."""
    register, following = rd(words_at(image, sites)), words_at(image, sites + WORD)
    pairs = encoding.ADD_IMMEDIATE(following) & (rn(following) == register) & (rd(following) == register)
    return pairs & ~scanned.is_branch_target(sites + WORD)


def _resolve_pages(image: Image, scanned: Scanned, functions: Functions, has_jump_table: Mask,
                   has_landing_pads: Mask, is_noise: Mask, pins: Pins) -> References:  # fmt: skip
    """Gives each ADRP to a page with movable code its exact target, or pins what it may reach."""
    found = scanned.references
    rows = np.flatnonzero(found.form == Form.ADRP)
    page = found.target[rows]
    on_code = [(page > s.addr - _PAGE) & (page < s.end) for s in functions.sections if is_movable(s)]
    rows = rows[np.logical_or.reduce([np.zeros(len(rows), bool), *on_code])]
    closed = is_closed(image, found.site[rows], scanned)
    owners, users, patchable = [rows[closed]], [found.site[rows[closed]] + WORD], [np.ones(closed.sum(), bool)]

    tracer, unproved = PageTracer(image), set()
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
            unproved.add(int(found.target[row]))
    pins.pin_ranges(ints(list(unproved)), ints(list(unproved)) + _PAGE, Reason.PAGE)

    owner, user = joined(owners), joined(users)
    word = words_at(image, user)
    target = found.target[owner] + encoding.page_offsets(word)
    is_add = encoding.ADD_IMMEDIATE(word)
    stuck = ~np.concatenate(patchable) | ~is_add | _disagree(owner, target) | _disagree(user, target)
    stuck = among(owner, distinct(owner[stuck]))
    reached = functions.index(target)
    in_code = functions.movable[reached] & (reached >= 0)
    pins.hold(target[stuck & in_code], Reason.SHARED_ADRP)

    # A pair that stays as it is still tells the analysis what is read or has its address taken.
    exact = replace(found[owner], target=target, role=np.where(is_add, Role.ADDRESS, Role.LOAD).astype(np.uint8),
                    form=np.where(stuck, Form.OTHER, Form.ADRP).astype(np.uint8), partner=user)[in_code]  # fmt: skip
    untouched = np.ones(len(found), bool)
    untouched[owner[in_code & ~stuck]] = False
    return References.joined([found[untouched], exact]) if len(exact) else found


def _disagree(keys: Ints, values: Ints) -> Mask:
    """Whether a row shares its key with one that has another value."""
    order = np.lexsort((values, keys))
    keys_in_order = keys[order]
    return among(keys, keys_in_order[run_starts(values[order]) & ~run_starts(keys_in_order)])
