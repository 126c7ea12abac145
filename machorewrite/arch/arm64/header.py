"""Finds the arm64 instructions that refer to the Mach header, which stays behind when the image shifts."""

import numpy as np

from ...code import NO_PARTNER, Functions, References
from ...image.model import Image
from ...support import RewriteError
from ...support.background import on_both_cores
from ...support.columns import Ints, Mask, among, distinct, ints, joined
from ..mach_header import is_biased, is_in_trampoline
from . import encoding
from .decoding import find_hint_nops
from .encoding import PAGE_SHIFT, WORD, Form
from .marking import DATA_USE_BY_TOP_BYTE, Marked, blocks_of, scan, scattered, words_at
from .page_pairs import is_closed
from .pages import PageTracer, Users
from .registers import effects

_FARTHEST_USER = 1 << 12


def header_references(image: Image) -> References:
    functions = Functions.of(image)
    blocks = list(blocks_of(image))
    sites = joined(on_both_cores(lambda block: _header_sites(image, block.marked(DATA_USE_BY_TOP_BYTE)), blocks))
    rows = distinct(functions.index(sites))
    scanned = scan(image, scattered(image, functions[rows]), functions)
    found = scanned.references[among(scanned.references.site, sites)]
    jumps = scanned.rest.site[encoding.JUMP_REGISTER(scanned.rest.word)]
    has_jump_table = functions.mask(functions.index(jumps))
    find_hint_nops(image, found, scanned, has_jump_table, functions)
    found = found[
        (found.form == Form.ADRP) | (_may_be_hint(image, found, functions) & ~is_in_trampoline(image, found.site))
    ]

    header_size = min(section.addr for section in image.sections) - image.base
    shares_page = header_size < 1 << PAGE_SHIFT
    closed = (found.form == Form.ADRP) & is_closed(image, found.site, scanned)
    offset = found.target - image.base + closed * _offsets(image, found.site + WORD)
    keep = (offset < header_size) & ~is_biased(offset, closed | (found.form == Form.ADR), found.source)
    tracer = PageTracer(image)
    for row in np.flatnonzero(~closed & (found.partner == NO_PARTNER)).tolist():
        site, is_page = int(found.site[row]), found.form[row] == Form.ADRP
        source = found.source[row]
        users = (
            tracer.users(site, has_jump_table[source], has_landing_pads=False) if is_page else Users([], False, False)
        )
        in_header = _offsets(image, ints(users.sites)) < header_size
        is_known = tracer.serves_one_section(users, int(functions.start[source]), int(functions.end[source]))
        if is_known and in_header.any() == in_header.all():
            keep[row] = in_header.all()
        elif is_page and not users.sites and not _is_read_later(image, site, int(functions.end[source])):
            keep[row] = False
        elif (is_page and shares_page) or not is_among_code(image, site):
            raise RewriteError(f"{image.describe(site)} may or may not refer to the Mach "
                               "header. Link it with -headerpad 0x4000.")  # fmt: skip
    return found[keep]


def _may_be_hint(image: Image, found: References, functions: Functions) -> Mask:
    """Only a linker can make an ADR or a literal load reach the header, and it leaves a NOP in that function."""
    nops = np.zeros(len(found), bool)
    for source in distinct(found.source[found.form != Form.ADRP]).tolist():
        words = words_at(image, np.arange(functions.start[source], functions.end[source], WORD))
        nops[found.source == source] = (
            encoding.NOP in words[: np.flatnonzero(~encoding.is_padding(words)).max(initial=0)]
        )
    return nops


def _is_read_later(image: Image, site: int, end: int) -> bool:
    """If nothing after it could use an ADRP's register, it is a constant."""
    word, *later = words_at(image, np.arange(site, min(end, site + _FARTHEST_USER), WORD)).tolist()
    leaves = np.isin(encoding.forms_of(ints(later)), (Form.BRANCH, Form.CONDITIONAL, Form.TEST, Form.REGISTER_BRANCH))
    is_read = any(encoding.rd(word) in effects(other)[0] for other in later)
    return is_read or end > site + _FARTHEST_USER or bool(leaves.any())


def _header_sites(image: Image, data: Marked) -> Ints:
    """Only the header's own address has a name. A linker hint can fold a field's offset in, and then leaves a NOP."""
    offset = encoding.targets_of(data.word, data.form, data.site) - image.base
    fields = data.site[(offset > 0) & (offset < len(image.command_bytes())) & (data.form != Form.ADRP)].tolist()
    nearby = WORD * np.arange(-8, 9)
    real = [site for site in fields if is_among_code(image, site) or encoding.NOP in words_at(image, site + nearby)]
    return distinct(np.append(data.site[offset == 0], ints(real)))


def _offsets(image: Image, users: Ints) -> Ints:
    return encoding.page_offsets(words_at(image, users))


def is_among_code(image: Image, site: int) -> bool:
    nearby = words_at(image, site + WORD * np.arange(-16, 17))
    return not ((encoding.forms_of(nearby) >= Form.UNUSUAL) & (nearby != 0)).any()
