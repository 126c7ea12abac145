"""Finds every user of an ADRP, by following its register until it is overwritten.

A page address means nothing until an ADD, load or store supplies the low 12 bits, and the two can be far apart.
"""

from dataclasses import dataclass, field

import numpy as np

from ...image.model import Image
from . import encoding
from .encoding import FORM_BY_TOP_BYTE, WORD, Form, rd, rn
from .registers import effects

_FIRST_CALLEE_SAVED = 19
_MOST_STEPS = 4000
_LONGEST_OUTLINED = 64
_CONDITIONALS = (Form.CONDITIONAL, Form.TEST, Form.COMPARE)
_LEAVES_STRAIGHT_LINE = (*_CONDITIONALS, Form.BRANCH, Form.REGISTER_BRANCH, Form.UNUSUAL, Form.UNALLOCATED)


@dataclass
class Users:
    sites: list[int] = field(default_factory=list)
    patchable: bool = True
    """False once the page has crossed a call or a return: a user found there may be a false one."""
    is_complete: bool = True
    """False if the page may also be used in a way, or at a place, that cannot be seen."""


class PageTracer:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._nops: dict[int, bool] = {}
        self._sections = [
            (section.addr, section.addr + section.size // WORD * WORD, image.contents(section).data)
            for section in image.code_sections
        ]

    def users(self, site: int, has_jump_table: bool, has_landing_pads: bool) -> Users:
        register, found = rd(self._word(site)), Users()
        pending, seen = [(site + WORD, False)], set()
        while pending:
            at, after_call = pending.pop()
            if (at, after_call) in seen:
                continue
            seen.add((at, after_call))
            word = self._word(at)
            form = FORM_BY_TOP_BYTE[word >> 24]
            if form >= Form.UNUSUAL or len(seen) > _MOST_STEPS:
                found.is_complete = False
                continue
            read, written = effects(word)
            if register in read:
                if not _supplies_offset(word, register):
                    found.is_complete = False
                    continue
                found.sites.append(at)
                found.patchable &= not after_call
            if register in written or encoding.BREAK(word):
                continue
            if encoding.is_call(word):
                survives = encoding.CALL(word) and self._enter(encoding.branch_target(word, form, at), register, found)
                if register >= _FIRST_CALLEE_SAVED and has_landing_pads:
                    found.is_complete = False
                if survives or register >= _FIRST_CALLEE_SAVED:
                    pending.append((at + WORD, True))
            elif form == Form.REGISTER_BRANCH:
                if has_jump_table and encoding.JUMP_REGISTER(word):
                    found.is_complete = False
                found.patchable = False
            else:
                if form == Form.BRANCH or form in _CONDITIONALS:
                    pending.append((encoding.branch_target(word, form, at), after_call))
                if form != Form.BRANCH:
                    pending.append((at + WORD, after_call))
        found.is_complete &= bool(found.sites)
        return found

    def serves_one_section(self, users: Users, start: int, end: int) -> bool:
        """Whether the users that were seen speak for any others, in the function between these addresses.

        An ADRP is for one symbol. Only a linker can know that another section shares the page, and when it makes use of
        that it leaves a NOP.
        """
        return users.is_complete or (bool(users.sites) and not self._has_nop(start, end))

    def _has_nop(self, start: int, end: int) -> bool:
        if start not in self._nops:
            words = self._image.read(np.arange(start, end, WORD), "<u4")
            is_code = ~encoding.is_padding(words)
            self._nops[start] = bool((words[: np.flatnonzero(is_code).max(initial=0)] == encoding.NOP).any())
        return self._nops[start]

    def _enter(self, callee: int, register: int, found: Users) -> bool:
        """Outlined code is a straight line that shares its caller's registers. Returns whether the page comes back."""
        for at in range(callee, callee + WORD * _LONGEST_OUTLINED, WORD):
            word = self._word(at)
            if _supplies_offset(word, register):
                found.sites.append(at)
                found.patchable = False
            if register in effects(word)[1] or FORM_BY_TOP_BYTE[word >> 24] in _LEAVES_STRAIGHT_LINE:
                return bool(encoding.RETURN(word))
        return False

    def _word(self, address: int) -> int:
        for start, end, data in self._sections:
            if start <= address < end:
                return int.from_bytes(data[address - start : address - start + WORD], "little")
        return 0


def _supplies_offset(word: int, register: int) -> bool:
    if rn(word) != register:
        return False
    stores_page = rd(word) == register and not word & encoding.SIMD_BIT and register not in effects(word)[1]
    return bool(encoding.ADD_IMMEDIATE(word) or (encoding.LOAD_STORE_OFFSET(word) and not stores_page))
