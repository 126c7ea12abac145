"""Finds the arm64 instructions that refer to a range of data."""

import numpy as np

from ...code import Functions, References
from ...image.model import Image
from ...support.columns import Ints, distinct, ints, joined
from . import encoding
from .encoding import PAGE_OFFSET_MASK, WORD, Form
from .header import is_among_code
from .marking import blocks_of, scan, words_at
from .pages import PageTracer


def references_to_pages(image: Image, low: int, high: int) -> tuple[References, Ints]:
    found = _candidates(image, Functions.of(image), low, high)
    is_code = np.array([is_among_code(image, site) for site in found.site.tolist()], bool)
    return found[is_code], found.site[~is_code]


def possible_uses(image: Image, low: int, high: int) -> Ints:
    functions, tracer = Functions.of(image), PageTracer(image)
    found = _candidates(image, functions, low, high)
    uses, certain = [], []
    for site, page, source in zip(
        *(c[found.form == Form.ADRP].tolist() for c in (found.site, found.target, found.source))
    ):
        users = tracer.users(site, has_jump_table=True, has_landing_pads=True)
        reached = page + encoding.page_offsets(words_at(image, ints(users.sites)))
        is_use = ((reached >= low) & (reached < high)).any()
        is_known = tracer.serves_one_section(users, int(functions.start[source]), int(functions.end[source]))
        if not is_known and page == low & ~PAGE_OFFSET_MASK:
            # The page may have been spilled. Whatever walks the range then adds the offset of its start.
            words = words_at(image, np.arange(site, min(functions.end[source], site + (1 << 14)), WORD))
            adds = encoding.ADD_IMMEDIATE(words) & (encoding.rn(words) < encoding.FRAME_POINTER)
            adds &= ~np.roll(encoding.ADRP(words), 1) | (encoding.rn(words) != np.roll(encoding.rd(words), 1))
            if users.sites:
                adds &= encoding.rn(words) == encoding.rd(words[0])
            is_use |= (adds & (encoding.page_offsets(words) == low - page)).any()
        uses += [site] if is_use else []
        certain += [site] if (reached == low).any() else []
    direct = found[found.form != Form.ADRP]
    # Data may look like an instruction, but a hit on the very start is too exact to be chance.
    likely = [site for site in [*uses, *direct.site.tolist()] if is_among_code(image, site)]
    return distinct(joined([ints(likely), ints(certain), direct.site[direct.target == low]]))


def _candidates(image: Image, functions: Functions, low: int, high: int) -> References:
    found = scan(image, blocks_of(image), functions, only_data_uses=True).references
    floor = np.where(found.form == Form.ADRP, low & ~PAGE_OFFSET_MASK, low)
    return found[(found.target >= floor) & (found.target < high)]
