"""Reads all arm64 code at once: its references, jump tables and linker hints, and how each function ends."""

import numpy as np

from ...code import NO_PARTNER, Functions, References, Role, Uses
from ...image.model import Image
from ...support.columns import Ints, Mask, among, blocks, distinct, expand, joined
from ..cpu import Decoded, Ending
from . import encoding
from .encoding import NOP, WORD, Form, rd, rm, rn
from .marking import Marked, Scanned, blocks_of, scan, words_at
from .noise import is_chance
from .page_pairs import resolve_pages

# How far compilers' schedulers part the instructions of one idiom.
IDIOM_LENGTH = 4
_SCHEDULING_WINDOW = 48
_FIRST_LOOK_BACK = 4 * WORD


def decode(image: Image, functions: Functions, has_landing_pads: Mask) -> Decoded:
    scanned = scan(image, blocks_of(image), functions)
    found, rest = scanned.references, scanned.rest
    odd, indirect = rest[rest.form >= Form.UNUSUAL], rest[rest.form == Form.REGISTER_BRANCH]
    used_end = _used_ends(image, functions)
    odd_owner = functions.index(odd.site)
    undecodable = functions.mask(odd_owner[odd.site < used_end[odd_owner]])

    jumps = indirect[encoding.JUMP_REGISTER(indirect.word)]
    sums = sums_before(image, jumps, functions)
    dispatch, explained = _dispatches(image, found, sums, functions)
    found.role[dispatch] = Role.DISPATCH
    has_jump_table = functions.mask(functions.index(sums))
    computes_jumps = functions.mask(functions.index(sums[~among(sums, distinct(explained))]))

    find_hint_nops(image, found, scanned, has_jump_table, functions)
    pages = np.flatnonzero(found.form == Form.ADRP)
    completed, offsets = nearby_offsets(image, found.site[pages])
    pairs = Uses(found.source[pages[completed]], found.target[pages[completed]] + offsets)
    unallocated = odd.site[odd.form == Form.UNALLOCATED]
    is_noise = is_chance(image, functions, unallocated, found.site, found.source)
    noise = found.site[is_noise]
    exits, enters_padding = found[scanned.is_jump], scanned.reaching(used_end, functions)
    unproved, unpatchable = resolve_pages(image, scanned, functions, has_jump_table, has_landing_pads, is_noise)
    if len(noise):
        _drop_noise(found, noise, functions)
        _drop_noise(exits, noise, functions)
    entries = np.bincount(odd_owner[encoding.is_table_entry(odd.word)], minlength=len(functions))
    is_table = _tables(found, functions, entries * WORD == functions.end - functions.start, computes_jumps)

    last = words_at(image, used_end - WORD)
    stops, calls = encoding.is_stop(last), encoding.is_call(last)
    strays, taken = functions.index(scanned.strays), found[found.role == Role.ADDRESS]
    is_empty = used_end == functions.start
    return Decoded(
        references=found,
        ending=np.select([is_table, is_empty, stops, calls],
                         [Ending.STOPS, Ending.FALLS_THROUGH, Ending.STOPS, Ending.CALLS], Ending.FALLS_THROUGH),
        code_end=used_end,
        enters_padding=enters_padding,
        has_strays=functions.mask(strays[scanned.strays < used_end[strays]]),
        jumps_indirectly=functions.holding(jumps.site),
        dispatches=has_jump_table,
        used_end=np.where(stops & ~is_table & ~is_empty, used_end, functions.end),
        returns=functions.mask(functions.index(indirect.site[~encoding.CALL_REGISTER(indirect.word)])),
        jumps_out=functions.mask(exits.source),
        undecodable=undecodable & ~is_table,
        is_table=is_table,
        has_table=is_table,
        computes_jumps=computes_jumps,
        addresses=Uses(joined([pairs.source, taken.source]), joined([pairs.target, taken.target])),
        summed=_summed(image, taken[(taken.target >= functions.start[0]) & (taken.target < functions.end[-1])]),
        unproved_pages=unproved,
        unpatchable=unpatchable,
    )  # fmt: skip


def _drop_noise(found: References, noise: Ints, functions: Functions) -> None:
    kept = ~among(found.site, noise) | (found.partner != NO_PARTNER)
    kept[~kept] = among(found.target[~kept], functions.start)
    found.keep(kept)


def _used_ends(image: Image, functions: Functions) -> Ints:
    end = functions.end & -WORD
    rows = np.flatnonzero(encoding.is_padding(words_at(image, end - WORD)))
    back = _FIRST_LOOK_BACK
    while len(rows):
        low = np.maximum(functions.start[rows], end[rows] - back)
        owner, index = expand((end[rows] - low) // WORD)
        sites = low[owner] + WORD * index
        is_code = ~encoding.is_padding(words_at(image, sites))
        end[rows] = low
        np.maximum.at(end, rows[owner[is_code]], sites[is_code] + WORD)
        rows, back = rows[(end[rows] == low) & (low > functions.start[rows])], 4 * back
    return end


def sums_before(image: Image, jumps: Marked, functions: Functions) -> Ints:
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
    summed, site = sums_after(image, found.site[rows], sums)
    return rows[summed], site


def sums_after(image: Image, site: Ints, only: Ints | None = None) -> tuple[Ints, Ints]:
    """The rows of the ADRs that a register is soon added to, and where. One that is read through is data's."""
    rows, base, summed, sums = np.arange(len(site)), rd(words_at(image, site)), [], []
    for _ in range(IDIOM_LENGTH):
        site = site + WORD
        word = words_at(image, site)
        adds = encoding.ADD_OR_SUBTRACT_REGISTER(word) if only is None else among(site, only)
        adds &= (rn(word) == base) | (rm(word) == base)
        summed.append(rows[adds])
        sums.append(site[adds])
        going = ~adds & ~(encoding.LOAD_STORE(word) & (rn(word) == base))
        rows, site, base = rows[going], site[going], base[going]
    return joined(summed), joined(sums)


def _tables(found: References, functions: Functions, is_candidate: Mask, computes_jumps: Mask) -> Mask:
    """Recent compilers put 32-bit jump tables after a function, under a function start of their own."""
    if not is_candidate.any():
        return is_candidate
    dispatches = functions.mask(found.source[found.role == Role.DISPATCH]) & ~computes_jumps
    is_near = np.append(is_candidate, False)
    found = found[np.concatenate([is_near[functions.index(found.target[rows])] for rows in blocks(len(found) + 1)])]
    reached, rows = functions.index(found.target), np.flatnonzero(found.role != Role.PAGE)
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


def nearby_offsets(image: Image, sites: Ints, with_loads: bool = False) -> tuple[Ints, Ints]:
    """The rows of the ADRPs that an ADD, or a load too if asked, soon follows, and what it adds."""
    completed, offsets = [], []
    for block in blocks(len(sites)):
        site = sites[block]
        rows, register = block.start + np.arange(len(site)), rd(words_at(image, site))
        for _ in range(_SCHEDULING_WINDOW):
            site = site + WORD
            word = words_at(image, site)
            uses = rn(word) == register
            adds = uses & (encoding.ADD_IMMEDIATE(word) | (with_loads & encoding.LOAD_STORE_OFFSET(word)))
            completed.append(rows[adds])
            offsets.append(encoding.page_offsets(word[adds]))
            going = np.flatnonzero(~(adds | (uses & encoding.LOAD_STORE_OFFSET(word))))
            if not len(going):
                break
            site, rows, register = site[going], rows[going], register[going]
    return joined(completed), joined(offsets)


def _summed(image: Image, taken: References) -> Uses:
    """The addresses that are an operand of an ADD, SUB or MADD before their register is used again."""
    site, rows = np.where(taken.form == Form.ADR, taken.site, taken.partner), np.arange(len(taken))
    register, summed = rd(words_at(image, site)), []
    for _ in range(_SCHEDULING_WINDOW // 4):
        site = site + WORD
        word = words_at(image, site)
        is_operand = (rn(word) == register) | (rm(word) == register)
        sums = encoding.ADD_OR_SUBTRACT_REGISTER(word) & is_operand
        sums |= encoding.ADD_IMMEDIATE(word) & (rn(word) == register)
        sums |= encoding.MULTIPLY_ADD(word) & (encoding.ra(word) == register)
        summed.append(rows[sums])
        is_written = encoding.may_write(word, register)
        going = ~(sums | is_written | encoding.is_stop(word) | encoding.is_call(word))
        site, rows, register = site[going], rows[going], register[going]
    rows = joined(summed)
    return Uses(taken.source[rows], taken.target[rows])
