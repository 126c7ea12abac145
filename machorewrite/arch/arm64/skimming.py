"""A quick look at arm64 code, for fingerprints. Any change here changes that stored format."""

import numpy as np

from ...code import Functions
from ...image.model import Image
from ...support.columns import Column, Ints, ints, joined, octets
from ..cpu import Skim
from . import encoding
from .encoding import NOP, WORD, Form, rd, rn

_SCHEDULING_WINDOW = 16
_CALL_OR_JUMP, _PAGE_OFFSET, _TWO_REGISTERS, _TOP_BYTE = 0xFC000000, 0x003FFC00, 0x000003FF, 0xFF000000


def skim(image: Image, functions: Functions) -> Skim:
    start, count = int(functions.start[0]), functions.size // WORD
    code = image.data[int(image.file_offsets(functions.start[:1])[0]) :][: WORD * int(count.sum())]
    word, owner = code.view("<u4").copy(), np.repeat(np.arange(len(functions), dtype=np.int32), count)
    form = octets(code[WORD - 1 :: WORD].tobytes().translate(encoding.FORM_BY_TOP_BYTE))
    rows = np.flatnonzero((form == Form.BRANCH) | ((form >= Form.LITERAL) & (form <= Form.ADRP)))
    target = encoding.targets_of(ints(word[rows]), form[rows], start + WORD * rows)
    is_page, is_branch = form[rows] == Form.ADRP, form[rows] == Form.BRANCH
    pages, users = _first_users(word, rows[is_page])
    completed = target[is_page][pages] + encoding.page_offsets(ints(word[users]))
    is_outer = ~is_page & ((target < functions.start[owner[rows]]) | (target >= functions.end[owner[rows]]))

    # A page may have further users, far from its ADRP, so every offset from such a register is left out.
    page_registers = np.zeros(len(functions), np.uint32)
    np.bitwise_or.at(page_registers, owner[rows[is_page]], np.uint32(1) << rd(word[rows[is_page]]))
    offsets = np.flatnonzero(_has_page_offset(word))
    word[offsets[page_registers[owner[offsets]] >> rn(word[offsets]) & 1 != 0]] &= ~np.uint32(_PAGE_OFFSET)
    word[rows[is_branch & is_outer]] &= np.uint32(_CALL_OR_JUMP)
    # A linker forms an address with an ADRP pair, or with one instruction and a NOP, by how far away it is.
    is_kept = (word != 0) & (word != NOP)
    is_kept[rows[~is_branch]] = is_kept[users] = False
    exact = word[is_kept]
    loose = exact & np.where(form[is_kept] == Form.OTHER, ~np.uint32(_TWO_REGISTERS), np.uint32(_TOP_BYTE))
    site, target = joined([rows[is_outer], rows[is_page][pages]]), joined([target[is_outer], completed])
    order = np.argsort(site, kind="stable")
    return Skim(exact, loose, np.bincount(owner[is_kept], minlength=len(count)), start + WORD * site[order],
                target[order])  # fmt: skip


def _has_page_offset(word: Column) -> Column:
    return encoding.LOAD_STORE_OFFSET(word) | encoding.ADD_IMMEDIATE(word)


def _first_users(word: Column, rows: Ints) -> tuple[Ints, Ints]:
    """For the ADRPs that have a user nearby: their positions in `rows`, and the row of each user."""
    waiting, pages, users = np.arange(len(rows)), [], []
    for distance in range(1, _SCHEDULING_WINDOW):
        waiting = waiting[rows[waiting] + distance < len(word)]
        later = word[rows[waiting] + distance]
        uses = _has_page_offset(later) & (rn(later) == rd(word[rows[waiting]]))
        pages.append(waiting[uses])
        users.append(rows[waiting[uses]] + distance)
        waiting = waiting[~uses]
    return joined(pages), joined(users)
