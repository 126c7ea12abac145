"""arm64 trampolines. They keep every register and flag, since outlined code and assembly follow no convention.

      stp  x16, x30, [sp, #-144]!     below the red zone
      adrp x16, counter
      ldr  w30, [x16, counter]
      cbnz w30, seen
      add  x16, x16, counter
      bl   record
seen: ldp  x16, x30, [sp], #144
      the displaced instruction, as up to three
      b    entry + 4
"""

import numpy as np

from ...analysis.survey import Analysis
from ...arch.arm64 import encoding, read_branches, write_branches
from ...arch.arm64.encoding import WORD, Form, Pattern, rd, rn
from ...arch.arm64.marking import words_at
from ...edit.code_space import write_bytes
from ...image.model import Image
from ...support import SelfCheckError
from ...support.columns import Ints, Mask, among, distinct, ints

_SAVE, _LOAD_COUNTER, _IF_SEEN, _RESTORE = 0xA9B77BF0, 0xB940021E, 0x3500007E, 0xA8C97BF0
_X16, _LINK = 16, 30
_WORDS, _DISPLACED = 11, 7
_BLR, _BR = Pattern(0xFFFFFC1F, 0xD63F0000), 0xD61F0000
_LOAD_EXCLUSIVE = Pattern(0x3FC00000, 0x08400000)
_STORE_EXCLUSIVE, _CLEAR_EXCLUSIVE = Pattern(0x3FC00000, 0x08000000), Pattern(0xFFFFF0FF, 0xD503305F)
_COMPARE_AND_SWAP_PAIR = Pattern(0xBFA00000, 0x08200000)
_LONGEST_EXCLUSIVE_SEQUENCE, _LONGEST_EXCLUSIVE_PATH = 16, 64
# The Objective-C runtime looks for `mov x29, x29` at its return address.
_CLAIMS_RETURN_VALUE = 0xAA1D03FD
_ADJUSTS_STACK, _INDEXES_PAIR, _INDEXES_ONE, _INDEXES_VECTORS = (
    Pattern(0xBFC0001F, 0x9100001F), Pattern(0x3A8003E0, 0x288003E0),
    Pattern(0x3B2007E0, 0x380007E0), Pattern(0xBE8003E0, 0x0C8003E0),
)  # fmt: skip
# PACIASPPC, PACIBSPPC and the PACM prefix sign the return address with their own position.
_SIGNS_WITH_PC = (0xDAC1A3FE, 0xDAC1A7FE, 0xD50324FF)
_ROUTINES_SIZE = 1 << 20


def obstacles(image: Image, analysis: Analysis) -> dict[str, Mask]:
    start = analysis.functions.start
    word = words_at(image, start)
    form = encoding.forms_of(word)
    is_fixed = _is_fixed(word)
    # A store between LDXR and STXR can make the pair fail for ever.
    labels = np.flatnonzero(np.roll(analysis.pins.glued, 1))
    before = words_at(image, (start[labels, None] - WORD * np.arange(1, _LONGEST_EXCLUSIVE_SEQUENCE)).ravel())
    is_exclusive = _LOAD_EXCLUSIVE(before).reshape(-1, _LONGEST_EXCLUSIVE_SEQUENCE - 1).any(axis=1)
    is_branch = (form != Form.OTHER) & (form < Form.LITERAL)
    farthest = np.maximum(start, encoding.targets_of(word, np.where(is_branch, form, Form.OTHER), start))
    return {
        "its first instruction cannot be displaced": is_fixed | analysis.functions.mask(labels[is_exclusive]),
        "it is out of a branch's reach": farthest - image.base > reach(ints([len(start)])),
    }


def reach(hooks: Ints) -> Ints:
    """How far past the Mach header code may lie, before it makes room for so many trampolines."""
    return encoding.REACH[Form.BRANCH] - _ROUTINES_SIZE - WORD * _WORDS * hooks


def _is_fixed(word: Ints) -> Mask:
    form, is_plain_literal = encoding.forms_of(word), encoding.as_offset_load(word) != 0
    is_fixed = (form >= Form.UNUSUAL) | ((form == Form.LITERAL) & ~is_plain_literal) | encoding.RETURN_SIGNED_PC(word)
    is_fixed |= encoding.CALL_REGISTER(word) & (~_BLR(word) | (rn(word) == _LINK))
    # As an ADD's operand, register 31 is the stack pointer.
    return is_fixed | ((form == Form.ADR) & (rd(word) == encoding.REGISTER_MASK)) | np.isin(word, _SIGNS_WITH_PC)


def can_hook(image: Image, sites: Ints, words: Ints) -> Mask:
    """For instructions anywhere in a function."""
    loads = sites[_LOAD_EXCLUSIVE(words) & ~_COMPARE_AND_SWAP_PAIR(words)]
    exclusive = distinct(ints([site for load in loads.tolist() for site in _until_stored(image, load)]))
    # PACM changes what the next instruction does.
    is_prefixed = np.isin(np.roll(words, 1), _SIGNS_WITH_PC[-1:])
    is_kept = (words == _CLAIMS_RETURN_VALUE) | (words == encoding.CALL.value | 1) | is_prefixed
    return ~(_is_fixed(words) | is_kept | among(sites, exclusive))


def _until_stored(image: Image, load: int) -> set[int]:
    """The instructions on any path from after a load-exclusive to its store. A hook there could fail it for ever."""
    sources: dict[int, list[int]] = {}
    pending, stores = [(load, load + WORD)], []
    while pending and len(sources) < _LONGEST_EXCLUSIVE_PATH:
        source, site = pending.pop(0)
        sources.setdefault(site, []).append(source)
        if len(sources[site]) > 1:
            continue
        word = int(words_at(image, ints([site]))[0])
        form = encoding.FORM_BY_TOP_BYTE[word >> 24]
        if _STORE_EXCLUSIVE(word) and not _COMPARE_AND_SWAP_PAIR(word):
            stores.append(site)
        elif not (_LOAD_EXCLUSIVE(word) or _CLEAR_EXCLUSIVE(word) or encoding.CALL(word) or form > Form.ADRP):
            pending += [(site, site + WORD)] * (form != Form.BRANCH)
            if Form.BRANCH <= form <= Form.COMPARE:
                pending.append((site, encoding.branch_target(word, form, site)))
    found = {load}
    while stores:
        if (site := stores.pop()) not in found:
            found.add(site)
            stores += sources[site]
    return found - {load}


def may_misalign_stack(words: Ints) -> Mask:
    """Assembly may move the stack pointer by less than 16 bytes, and then a trampoline's first store would fault."""
    pair_shift = np.where(words & encoding.SIMD_BIT, 2 + (words >> 30), 2 + (words >> 31))
    steps = [words >> 10, words >> 15 << pair_shift, words >> 12]
    forms = [_ADJUSTS_STACK(words), _INDEXES_PAIR(words), _INDEXES_ONE(words)]
    return (np.select(forms, steps) % 16 != 0) | _INDEXES_VECTORS(words)


def size(image: Image, entries: Ints) -> int:
    return WORD * _WORDS * len(entries)


def write(image: Image, entries: Ints, address: int, counters: Ints, record: int) -> None:
    start = address + WORD * _WORDS * np.arange(len(entries))
    code = np.zeros((len(entries), _WORDS), np.int64)
    page, add = _address_in(_X16, start + WORD, counters)
    call = _branch(encoding.CALL.value, start + 5 * WORD, np.full(len(start), record))
    load = encoding.with_page_offsets(np.full(len(start), _LOAD_COUNTER), counters)
    code[:, :_DISPLACED] = np.column_stack(np.broadcast_arrays(_SAVE, page, load, _IF_SEEN, add, call, _RESTORE))
    code[:, _DISPLACED:] = _displaced(words_at(image, entries), entries, start + WORD * _DISPLACED)
    write_bytes(image, address, code.astype("<u4").tobytes())
    write_branches(image, entries, start)
    if (read_branches(image, entries) != start).any():
        raise SelfCheckError("a function does not reach its trampoline")


def _displaced(word: Ints, entry: Ints, site: Ints) -> Ints:
    """Four words that do what the word did at the entry, and go on after it."""
    form = encoding.forms_of(word)
    relative = np.where(form <= Form.ADRP, form, Form.OTHER)
    target, after = encoding.targets_of(word, relative, entry), entry + WORD

    def jump(position: int, to: Ints) -> Ints:
        return _branch(encoding.JUMP.value, site + WORD * position, to)

    # A call returns to the function itself, where the unwinder has a record.
    link, address = _address_in(_LINK, site, after), _address_in(rd(word), site, target)
    over_one_word = encoding.retargeted(word, relative, site, site + 2 * WORD)
    cases = [
        (encoding.CALL(word), [*link, jump(2, target)]),
        (_BLR(word), [*link, _BR | rn(word) << 5]),
        (encoding.JUMP(word), [jump(0, target)]),
        (form == Form.ADRP, [address[0], jump(1, after)]),
        (form == Form.ADR, [*address, jump(2, after)]),
        (form == Form.LITERAL, [*address, encoding.as_offset_load(word), jump(3, after)]),
        (relative != Form.OTHER, [over_one_word, jump(1, after), jump(2, target)]),
        (np.ones(len(word), bool), [word, jump(1, after)]),
    ]  # fmt: skip
    conditions = [condition for condition, _ in cases]
    columns = [[words[column] if column < len(words) else 0 for _, words in cases] for column in range(4)]
    return np.column_stack([np.select(conditions, choices) for choices in columns])


def _address_in(register: Ints | int, site: Ints, target: Ints) -> tuple[Ints, Ints]:
    registers = np.broadcast_to(register, len(site))
    page = encoding.retargeted(encoding.ADRP.value | registers, np.full(len(site), Form.ADRP), site, target)
    return page, encoding.with_page_offsets(encoding.ADD_IMMEDIATE.value | registers << 5 | registers, target)


def _branch(opcode: int, site: Ints, target: Ints) -> Ints:
    return encoding.retargeted(np.full(len(site), opcode), np.full(len(site), Form.BRANCH), site, target)
