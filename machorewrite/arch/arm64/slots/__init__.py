"""Finds the arm64 instructions that read pointer slots.

The low 12 bits of a slot's address are in the instruction that reads it, so those with other bits are out of the
question. Of the rest, each one that the slot's page may reach is listed, and one that is in doubt is marked so.
"""

import numpy as np

from ....code import Functions, References
from ....code.slot_reads import Access, SlotRead, SlotReads
from ....image.model import Image
from ....macho.commands import Section
from ....macho.fixups.table import POINTER_SIZE
from ....support.columns import Ints, Mask, among, distinct, expand, joined
from .. import encoding
from ..encoding import NOP, PAGE_OFFSET_MASK, WORD, Form, Pattern, rd, rn
from ..header import is_among_code
from ..marking import Scanned, blocks_of, scan, words_at
from ..registers import effect_bits
from .page_flow import JUMP_TO_X16, STACK_POINTER, PageFlow

_LOAD_POINTER, _LOAD_LITERAL_POINTER = Pattern(0xFFC00000, 0xF9400000), Pattern(0xFF000000, 0x58000000)
_STUB_SIZE, _STUB_REGISTER = 3 * WORD, 16
_LOOK_BACK, _NEAR, _THUNK_WORDS = 32, 6, 17
_THROUGH_X0 = Pattern(0xFFFFFFE0, 0xF9400000)


def stub_slots(image: Image, section: Section) -> tuple[Ints, Ints]:
    """The stubs of a section that only jump through a slot, and those slots."""
    stub = np.arange(section.addr, section.end - _STUB_SIZE + 1 if section.reserved2 == _STUB_SIZE else 0, _STUB_SIZE)
    first, load, jump = (words_at(image, stub + WORD * index) for index in range(3))
    is_paged = encoding.ADRP(first) & _LOAD_POINTER(load) & (rd(first) == _STUB_REGISTER) & (rn(load) == _STUB_REGISTER)
    is_literal = (first == NOP) & _LOAD_LITERAL_POINTER(load)
    paged = encoding.targets_of(first, np.full(len(stub), Form.ADRP), stub) + encoding.page_offsets(load)
    slot = np.where(is_paged, paged, encoding.targets_of(load, np.full(len(stub), Form.LITERAL), stub + WORD))
    is_plain = (is_paged | is_literal) & (rd(load) == _STUB_REGISTER) & (jump == JUMP_TO_X16)
    return stub[is_plain], slot[is_plain]


def slot_reads(image: Image, functions: Functions, has_landing_pads: Mask, slots: Ints) -> SlotReads:
    scanned = scan(image, blocks_of(image), functions)
    found = scanned.references
    direct = found[(found.form == Form.LITERAL) | (found.form == Form.ADR)]
    direct = direct[among(direct.target & -POINTER_SIZE, slots)]
    direct, is_vouched = _without_data(image, functions, direct)
    flow = PageFlow(image, functions, scanned, has_landing_pads)
    site, slot, is_certain = _through_pages(image, functions, scanned, flow, slots)

    site, slot = joined([direct.site, site]), joined([direct.target, slot])
    is_certain, word = np.append(is_vouched, is_certain), words_at(image, site)
    is_direct = np.arange(len(site)) < len(direct)
    is_load = _LOAD_POINTER(word) | _LOAD_LITERAL_POINTER(word)
    is_address = encoding.ADD_IMMEDIATE(word) | (encoding.forms_of(word) == Form.ADR)
    is_plain = (is_load | is_address) & (rd(word) != STACK_POINTER) & (slot % POINTER_SIZE == 0)
    is_plain &= is_certain | ~is_direct
    columns = (column[is_plain].tolist() for column in (site, slot, is_load, is_certain))
    reads = [
        SlotRead(at, WORD, read, Access.LOAD if loads else Access.ADDRESS, certain)
        for at, read, loads, certain in zip(*columns)
    ]
    descriptors = slot[is_load & is_certain & _calls_descriptor(image, site)]
    return SlotReads(sorted(reads, key=lambda read: (read.site, read.slot)), site[~is_plain],
                     slot[~is_plain] & -POINTER_SIZE, descriptors)  # fmt: skip


def _without_data(image: Image, functions: Functions, found: References) -> tuple[References, Mask]:
    """Only a linker makes an ADR or a literal load of a slot, and it leaves a NOP. Also returns which surely are."""
    is_vouched, is_possible = np.ones((2, len(found)), bool)
    for row in np.flatnonzero(words_at(image, found.site - WORD) != NOP).tolist():
        source = found.source[row]
        has_nop = (words_at(image, np.arange(functions.start[source], functions.end[source], WORD)) == NOP).any()
        is_code = is_among_code(image, int(found.site[row]))
        is_vouched[row], is_possible[row] = has_nop and is_code, has_nop or is_code
    is_possible &= is_vouched | (found.target % POINTER_SIZE == 0)
    return found[is_possible], is_vouched[is_possible]


def _through_pages(
    image: Image, functions: Functions, scanned: Scanned, flow: PageFlow, slots: Ints
) -> tuple[Ints, Ints, Mask]:
    """Each instruction that may complete a slot's address, that address, and whether it always does."""
    found = scanned.references
    pages = found[found.form == Form.ADRP]
    flow.follow(pages[among(pages.target, distinct(slots & ~PAGE_OFFSET_MASK))])
    seen_site, seen_page = flow.users()
    lost_site, lost_page = _completers(image, functions, *flow.lost_in(), slots)
    site, page = joined([seen_site, lost_site]), joined([seen_page, lost_page])
    slot = page + encoding.page_offsets(words_at(image, site))
    rows = np.flatnonzero(among(slot & -POINTER_SIZE, slots))
    rows = rows[np.unique(np.stack([site[rows], slot[rows]]), axis=1, return_index=True)[1]]
    site, page, slot, was_seen = site[rows], page[rows], slot[rows], rows < len(seen_site)

    origin = _definitions(image, functions, scanned, site)
    word = words_at(image, origin)
    is_certain = encoding.ADRP(word) & (encoding.targets_of(word, np.full(len(site), Form.ADRP), origin) == page)
    # A page is only ever copied, stored and loaded. Whatever else sets a register gives it another kind of value.
    is_possible = is_certain | (origin < 0) | encoding.LOAD_STORE(word) | flow.is_copy(word)
    user = words_at(image, site)
    is_usual = (_LOAD_POINTER(user) | encoding.ADD_IMMEDIATE(user)) & (slot % POINTER_SIZE == 0)
    is_usual &= rd(user) != STACK_POINTER
    wanted = is_certain | (is_possible & (is_usual | (was_seen & flow.is_undisturbed(site))))
    return site[wanted], slot[wanted], is_certain[wanted]


def _completers(image: Image, functions: Functions, rows: Ints, pages: Ints, slots: Ints) -> tuple[Ints, Ints]:
    """The instructions of each function that would reach a slot if their base held the page that goes with it."""
    owner, index = expand(functions.size[rows] // WORD)
    site = functions.start[rows][owner] + WORD * index
    origin, moved = _in_helpers(image, functions, site)
    owner, site = joined([owner, owner[origin]]), joined([site, moved])
    word = words_at(image, site)
    fits = np.flatnonzero((_LOAD_POINTER(word) | encoding.ADD_IMMEDIATE(word)) & (rn(word) != STACK_POINTER))
    site, page = site[fits], pages[owner[fits]]
    hits = among(page + encoding.page_offsets(word[fits]), slots)
    return site[hits], page[hits]


def _in_helpers(image: Image, functions: Functions, sites: Ints) -> tuple[Ints, Ints]:
    """The instructions of the thunks that these sites jump to, and so on, each with the row of its site."""
    rows, found_rows, found = np.arange(len(sites) * functions.is_helper.any()), [], []
    at = sites[rows]
    while len(rows):
        word = words_at(image, at)
        rows, at, word = (each[encoding.JUMP(word)] for each in (rows, at, word))
        target = encoding.targets_of(word, encoding.forms_of(word), at)
        reached = functions.index(target)
        # A later thunk lies further on in its section, or in a lower one. A jump to anywhere else is a way back.
        is_onward = np.where(reached == functions.index(at), target > at, target < at)
        enters = (reached >= 0) & functions.is_helper[reached] & is_onward
        which, index = expand(np.minimum((functions.end[reached] - target)[enters] // WORD, _THUNK_WORDS))
        rows, at = rows[enters][which], target[enters][which] + WORD * index
        found_rows.append(rows)
        found.append(at)
    return joined(found_rows), joined(found)


def _definitions(image: Image, functions: Functions, scanned: Scanned, sites: Ints) -> Ints:
    """What sets each instruction's base register, where a straight line with no other way in leads from it. Else -1."""
    origin, rows, at = np.full(len(sites), -1), np.arange(len(sites)), sites
    register, floor = rn(words_at(image, sites)), functions.start[functions.index(sites)]
    for _ in range(_LOOK_BACK):
        going = ~scanned.is_branch_target(at) & (at > floor[rows])
        rows, at = rows[going], at[going] - WORD
        word = words_at(image, at)
        is_read, is_set = (bits >> register[rows] & 1 != 0 for bits in effect_bits(word))
        origin[rows[is_set]] = at[is_set]
        # Not every write is known as one, so any other mention of the register ends the search too.
        is_mentioned = is_read & ~encoding.LOAD_STORE_OFFSET(word) & ~encoding.ADD_IMMEDIATE(word)
        going = ~(is_set | is_mentioned | encoding.is_call(word) | encoding.is_stop(word))
        going &= encoding.forms_of(word) < Form.EXCEPTION
        rows, at = rows[going], at[going]
    return origin


def _calls_descriptor(image: Image, sites: Ints) -> Mask:
    """`ldr x0, slot; ldr xN, [x0]; blr xN` is how a thread-local variable is reached."""
    following = np.stack([words_at(image, sites + WORD * ahead) for ahead in range(1, _NEAR)])
    loads = _THROUGH_X0(following[:-1]) & (rd(following[:-1]) != 0)
    calls = encoding.CALL_REGISTER(following[1:]) & (rn(following[1:]) == rd(following[:-1]))
    keeps = np.stack([effect_bits(words)[1] & 1 == 0 for words in following[:-1]]) & ~encoding.is_call(following[:-1])
    return (rd(words_at(image, sites)) == 0) & (loads & calls & np.logical_and.accumulate(keeps)).any(axis=0)


def called_starts(image: Image) -> Ints:
    """Outlined code has no unwind record. A target counts only if the code before it cannot run on into it."""
    parts = []
    for block in blocks_of(image):
        marked = block.marked()
        marked = marked[encoding.CALL(marked.word)]
        parts.append(distinct(encoding.targets_of(marked.word, marked.form, marked.site)))
    target = distinct(joined(parts))
    before = words_at(image, target - WORD)
    return target[encoding.is_stop(before) | encoding.is_call(before) | (before == 0)]
