"""The words of the functions to copy: which are wanted, which must stay together, and which cannot be copied."""

from functools import cached_property

import numpy as np

from ....arch.arm64 import encoding
from ....arch.arm64.encoding import NOP, WORD, Form, Pattern, rd, rm, rn
from ....arch.arm64.marking import words_at
from ....arch.arm64.registers import effect_bits
from ....image.model import Image
from ....image.sections import in_sections
from ....inputs.block_comments import Ranges
from ....support.columns import Ints, Mask, among, distinct, expand, find, ints, joined, latest, offsets_of, spans

CONDITION = Pattern(0xFF000000, 0x54000000)
_ALWAYS = Pattern(0xFF00000E, 0x5400000E)
_UNDEFINED = Pattern(0xFFFF0000, 0)
_LOAD_EXCLUSIVE, _STORE_EXCLUSIVE = Pattern(0x3FC00000, 0x08400000), Pattern(0x3FC00000, 0x08000000)
_LONGEST_EXCLUSIVE, _LONGEST_OPENING = 32, 16
_MOVE, _ADD_OR_SUBTRACT_IMMEDIATE = Pattern(0xFFE0FFE0, 0xAA0003E0), Pattern(0xBF800000, 0x91000000)
_LINK_REGISTER = 30
_RETAIN_MARK = 0xAA1D03FD
"""`mov x29, x29`, which Objective-C's runtime looks for at a return address."""
# PACM, PACI[AB]SPPC, PACNBI[AB]SPPC, AUTI[AB]SPPC and RETA[AB]SPPC: the signature depends on where it was made.
_SIGNS_WITH_PC = [Pattern(0xFFFFFFFF, 0xD50324FF), Pattern(0xFFFFDBFF, 0xDAC183FE), Pattern(0xFFC0001F, 0xF380001F),
                  encoding.RETURN_SIGNED_PC]  # fmt: skip


class Words:
    """A row for each word of some functions, which ascend."""

    def __init__(self, image: Image, start: Ints, end: Ints) -> None:
        self.image, self.start, self.end = image, start, end
        count = (end - start) // WORD
        self.first = offsets_of(count)
        self.owner, index = expand(count)
        self.site = start[self.owner] + WORD * index
        self.word = words_at(image, self.site)
        self.form = encoding.forms_of(self.word)
        self.target = encoding.targets_of(self.word, self.form * (self.form <= Form.ADRP), self.site)
        self.is_branch = (self.form >= Form.BRANCH) & (self.form <= Form.COMPARE)
        self.is_call, self.stops = encoding.is_call(self.word), encoding.is_stop(self.word)
        self.is_inner = (self.target >= start[self.owner]) & (self.target < end[self.owner])
        self.has_next = self.site + WORD < end[self.owner]

    def __len__(self) -> int:
        return len(self.site)

    def rows(self, addresses: Ints) -> Ints:
        return find(self.site, addresses)

    def within(self, ranges: list[Ranges | None]) -> Mask:
        """Each function's entry is always among them."""
        sizes = (self.end - self.start).tolist()
        spelled = [((0, size),) if each is None else ((0, WORD), *each) for each, size in zip(ranges, sizes)]
        owner, _ = expand(ints([len(each) for each in spelled]))
        edges = np.minimum(ints([pair for each in spelled for pair in each]).T, (self.end - self.start)[owner])
        low, high = self.first[owner] + edges // WORD
        return spans(len(self), low, high)

    def detours(self, wanted: Mask, most: int) -> Mask:
        """The shortest stretches that lead from wanted words straight back to them with no call: `most` words."""
        if not most:
            return np.zeros(len(self), bool)
        taken = self.rows(self.target[wanted & self.is_branch & self.is_inner & ~self.is_call])
        low = distinct(joined([taken, np.flatnonzero(wanted & self.has_next & ~self.stops) + 1]))
        low = low[~wanted[low]]
        ends = np.flatnonzero(self.stops | ~self.has_next | np.roll(wanted, -1))
        last = ends[np.searchsorted(ends, low)]
        is_jump = encoding.JUMP(self.word[last]) & self.is_inner[last]
        onward = self.rows(np.where(is_jump, self.target[last], self.site[last] + WORD))
        rejoins = (is_jump | (self.has_next & ~self.stops)[last]) & wanted[onward]
        rows, size = np.flatnonzero(rejoins & (latest(self.is_call | self.is_no_code)[last] < low)), last + 1 - low
        rows = rows[np.argsort(size[rows], kind="stable")]
        rows = rows[np.cumsum(size[rows]) <= most]
        return spans(len(self), low[rows], last[rows] + 1)

    def widened(self, wanted: Mask) -> Mask:
        loads, stores = (np.flatnonzero(kind(self.word)) for kind in (_LOAD_EXCLUSIVE, _STORE_EXCLUSIVE))
        loads = loads[wanted[loads]]
        store = np.append(stores, len(self) + _LONGEST_EXCLUSIVE)[np.searchsorted(stores, loads)]
        is_pair = store - loads <= _LONGEST_EXCLUSIVE
        wanted = wanted | spans(len(self), loads[is_pair], store[is_pair] + 1)
        return wanted | wanted[latest(~np.roll(self._ties, 1))]

    @cached_property
    def _ties(self) -> Mask:
        """Whether control must not cross into the old body between each word and the next.

        There, a linker's `adr; nop` or `nop; ldr` may become a pair that leaves something else in the register.
        """
        word, following = self.word, np.roll(self.word, -1)
        is_hint = (self.form == Form.ADR) & (following == NOP)
        is_hint |= (word == NOP) & (np.roll(self.form, -1) == Form.LITERAL)
        return self.has_next & (is_hint | (self.is_call & (following == _RETAIN_MARK)) | (word == _RETAIN_MARK))

    def with_tied(self, barred: Mask) -> Mask:
        """A word that cannot be copied keeps those that are tied to it in the old body too."""
        group: Ints = np.cumsum(~np.roll(self._ties, 1))
        return among(group, distinct(group[barred]))

    @cached_property
    def is_no_code(self) -> Mask:
        result = (self.form == Form.UNALLOCATED) | _UNDEFINED(self.word)
        rows = np.flatnonzero(self.is_branch & ~self.is_inner)
        result[rows] = ~in_sections(self.target[rows], self.image.code_sections)
        return result

    def cannot_be_copied(self) -> Mask:
        result = self.is_no_code | (self.form == Form.COMPARE) | _ALWAYS(self.word)
        calls = np.flatnonzero(encoding.CALL(self.word) & ~result)
        callee = self.target[calls]
        is_local = self.is_inner[calls] & (callee != self.start[self.owner[calls]])
        result[calls] = is_local | among(callee, _readers_of_return_address(self.image, distinct(callee)))
        signs = np.logical_or.reduce([pattern(self.word) for pattern in _SIGNS_WITH_PC])
        result[self.first[self.owner[signs]]] = True
        return result


def _readers_of_return_address(image: Image, callees: Ints) -> Ints:
    """Those that open by reading through their return address, or adding to it: they take data after the call."""
    rows, is_reader = np.arange(len(callees)), np.zeros(len(callees), bool)
    held = np.full(len(callees), 1 << _LINK_REGISTER)
    for step in range(_LONGEST_OPENING):
        word = words_at(image, callees[rows] + WORD * step)
        is_access = encoding.LOAD_STORE(word) & (encoding.forms_of(word) == Form.OTHER)
        is_use = is_access | _ADD_OR_SUBTRACT_IMMEDIATE(word) | encoding.ADD_OR_SUBTRACT_REGISTER(word)
        is_reader[rows[is_use & (held >> rn(word) & 1 != 0)]] = True
        kinds, kind = np.unique(word, return_inverse=True)
        held = held & ~effect_bits(kinds)[1][kind] | (held >> rm(word) & _MOVE(word)) << rd(word)
        going = ~encoding.is_stop(word) & ~encoding.is_call(word)
        rows, held = rows[going], held[going]
    return callees[is_reader]
