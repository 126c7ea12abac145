"""Gives the listed instructions their addresses, lengthens those that do not reach, and encodes them."""

import numpy as np

from ....arch.arm64 import encoding
from ....arch.arm64.encoding import NOP, REGISTER_MASK, WORD, Form, rd
from ....arch.arm64.marking import words_at
from ....image.copies import Copies
from ....image.model import Image
from ....support import SelfCheckError
from ....support.columns import Ints, Mask, Octets, ints, joined, offsets_of, run_starts
from ..model import packed, placed
from .listing import Listing, inverted

_PAGE_OFFSET = encoding.PAGE_OFFSET_MASK


class Assembly:
    def __init__(self, listing: Listing, modulus: Ints, top: int) -> None:
        """`modulus` is by `listing.copy`. The code ends at or below `top`."""
        self.listing, form = listing, listing.form
        is_first = run_starts(listing.copy)
        self._first, self._copy = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        self._every_modulus, self._modulus, self._top = modulus, modulus[listing.copy[self._first]], top
        self._is_long, self._uses_island = np.zeros((2, len(form)), bool)
        rows = np.flatnonzero((form != Form.OTHER) & ~listing.is_left_out)
        is_test = (form == Form.CONDITIONAL) | (form == Form.TEST)
        can_grow = is_test | self._has_page_form()
        while True:
            self._lay_out()
            distance = self._aim[rows] - self.address[rows]
            is_beyond = _is_beyond(distance, form[rows])
            far = rows[is_beyond & can_grow[rows] & ~self._is_long[rows]]
            if not len(far):
                break
            self._is_long[far] = ~is_test[far] | self._uses_island[far]
            self._uses_island[far] = ~self._is_long[far]
        jumps = rows[is_test[rows] & (self._is_long | self._uses_island)[rows]]
        source = np.where(self._is_long[jumps], self.address[jumps] + WORD, self._aim[jumps])
        is_lost = _is_beyond(self._goal[jumps] - source, np.full(len(jumps), Form.BRANCH))
        self.stuck = joined([rows[is_beyond & ~can_grow[rows]], jumps[is_lost]])
        """The rows that cannot reach in any form."""

    @property
    def padding(self) -> int:
        return int((self.entry[1:] - self.end[:-1]).sum())

    def without_padding(self) -> Ints:
        """Another order for `listing.copy`."""
        size = np.zeros(len(self._every_modulus), np.int64)
        size[self.listing.copy[self._first]] = self.end - self.entry
        return packed(size, self._every_modulus)

    def _has_page_form(self) -> Mask:
        word, form = self.listing.word, self.listing.form
        result = (form == Form.ADR) & (rd(word) != REGISTER_MASK)
        rows = np.flatnonzero(form == Form.LITERAL)
        load = encoding.as_offset_load(word[rows])
        result[rows] = (load != 0) & (self.listing.target[rows] % (1 << encoding.access_shift(load)) == 0)
        return result

    def _lay_out(self) -> None:
        listing, users = self.listing, np.flatnonzero(self._uses_island)
        users = users[np.lexsort((listing.target[users], listing.link[users], self._copy[users]))]
        is_new = run_starts(self._copy[users], listing.link[users], listing.target[users])
        self._islands = users[is_new]
        """For each, one of the rows that use it."""
        self._size = WORD * (ints(~listing.is_left_out) + self._is_long)
        body, owner = np.add.reduceat(self._size, self._first), self._copy[self._islands]
        count = np.bincount(owner, minlength=len(body))
        self.entry = placed(body + WORD * count, self._modulus, 0, self._top)
        self.end = self.entry + body + WORD * count
        self.address = offsets_of(self._size) + (self.entry - offsets_of(body))[self._copy]
        self._island_address = (self.entry + body - WORD * offsets_of(count))[owner] + WORD * np.arange(len(owner))
        self._goal = np.where(listing.link >= 0, self.address[listing.link], listing.target)
        self._aim = self._goal.copy()
        self._aim[users] = self._island_address[np.cumsum(is_new) - 1]

    def copies(self) -> Copies:
        listing, islands = self.listing, self._islands
        rows, grown = np.flatnonzero(~listing.is_left_out), np.flatnonzero(self._is_long)
        new = joined([self.address[rows], self.address[grown] + WORD, self._island_address])
        order = np.argsort(new, kind="stable")
        source, new = joined([rows, grown, islands])[order], new[order]
        is_added, old = listing.is_added[source] | (order >= len(rows)), listing.old[source]
        first = np.flatnonzero(run_starts(self._copy[source], is_added, old - new * ~is_added))
        size = WORD * np.diff(first, append=len(new))
        return Copies(old[first], size, new[first], is_added[first], self.entry, self.end, listing.old[self._first])

    def encoded(self, image: Image) -> Octets:
        listing, address, goal = self.listing, self.address, self._goal
        word, form, aim = listing.word.copy(), listing.form, self._aim.copy()
        # Both halves of an ADRP pair are as the old body has them now, since control may cross between them.
        rows = np.flatnonzero(~listing.is_new & (word != NOP) & ((form == Form.OTHER) | (form == Form.ADRP)))
        word[rows] = words_at(image, listing.old[rows])
        rows = np.flatnonzero(form == Form.ADRP)
        aim[rows] = encoding.targets_of(word[rows], form[rows], listing.old[rows])

        tests = np.flatnonzero(self._is_long & (form <= Form.TEST))
        word[tests], aim[tests] = inverted(word[tests]), address[tests] + 2 * WORD
        pairs = np.flatnonzero(self._is_long & (form > Form.TEST))
        register = rd(word[pairs])
        add = encoding.ADD_IMMEDIATE.value | register << 5 | register
        user = np.where(form[pairs] == Form.LITERAL, encoding.as_offset_load(word[pairs]), add)
        word[pairs], aim[pairs] = encoding.ADRP.value | register, goal[pairs] & ~_PAGE_OFFSET

        rows, jumps = np.flatnonzero(~listing.is_left_out), joined([tests, self._islands])
        site = joined([address[rows], address[tests] + WORD, self._island_address])
        word, aim = joined([word[rows], np.full(len(jumps), encoding.JUMP.value)]), joined([aim[rows], goal[jumps]])
        form = encoding.forms_of(word)
        rows = np.flatnonzero((form != Form.OTHER) & (form <= Form.ADRP))
        word[rows] = encoding.retargeted(word[rows], form[rows], site[rows], aim[rows])
        if (encoding.targets_of(word[rows], form[rows], site[rows]) != aim[rows]).any():
            raise SelfCheckError("a copied instruction has lost its target")
        code = np.zeros((self.end[-1] - self.entry[0]) // WORD, "<u4")
        code[(site - self.entry[0]) // WORD] = word
        code[(address[pairs] - self.entry[0]) // WORD + 1] = encoding.with_page_offsets(user, goal[pairs])
        return code.view(np.uint8)


def _is_beyond(distance: Ints, form: Ints) -> Mask:
    reach = encoding.REACH[form]
    return (distance > reach) | (distance < -reach - WORD)
