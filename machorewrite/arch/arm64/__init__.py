"""The `Cpu` for arm64 and arm64e."""

import numpy as np

from ...code import NO_PARTNER, Functions, References, Role
from ...image.model import Image
from ...macho.commands import Section
from ...support.columns import Ints, Mask, expand, joined
from ..cpu import Control
from . import encoding
from .data_uses import possible_uses, references_to_pages
from .decoding import decode, nearby_offsets
from .encoding import NOP, WORD, Form, Pattern, forms_of, targets_of
from .header import header_references
from .jump_tables import table_targets
from .marking import Block, blocks_of, words_at
from .patching import patch, reach, read_branches, read_targets, write_branches
from .skimming import skim
from .slots import called_starts, slot_reads, stub_slots

__all__ = [
    "BRANCH_SIZE",
    "DATA_OFTEN_DECODES",
    "FILLER",
    "INSTRUCTION_ALIGNMENT",
    "NOP",
    "called_starts",
    "control",
    "decode",
    "header_references",
    "is_call",
    "is_linkable",
    "may_check_distance",
    "opens_like_code",
    "patch",
    "possible_targets",
    "possible_uses",
    "reach",
    "read_branches",
    "read_targets",
    "references_to_pages",
    "skim",
    "slot_reads",
    "starts_with_jump",
    "stub_slots",
    "table_targets",
    "targets_in_data",
    "write_branches",
]  # fmt: skip

INSTRUCTION_ALIGNMENT = WORD
BRANCH_SIZE = WORD
FILLER = 0
DATA_OFTEN_DECODES = False
_CODE_AROUND = 16 * WORD
# A distance is rotated right by 2 or 3 bits: with ROR, or unoptimised with an ORR or an LSL by 62 or 61.
_ROTATIONS = [Pattern(0xFFE0F800, 0x93C00800), Pattern(0xFFE0F000, 0xAA00F000), Pattern(0xFFFEF000, 0xD3420000)]


def possible_targets(image: Image, functions: Functions, doubtful: Mask, found: References) -> tuple[Ints, Ints]:
    # Every aligned word was decoded already, whether or not it is an instruction.
    found = found[doubtful[found.source] & (found.role != Role.PAGE)]
    return found.target, found.target[found.role == Role.LOAD]


def targets_in_data(image: Image, section: Section) -> tuple[Ints, Ints]:
    skipped = -section.addr % WORD
    code = image.contents(section)[skipped:]
    marked = Block(section.addr + skipped, code[: len(code) // WORD * WORD]).marked()
    odd, marked = marked.site[(marked.form >= Form.UNUSUAL) & (marked.word != 0)], marked[marked.form <= Form.ADRP]
    site, target = marked.site, targets_of(marked.word, marked.form, marked.site)
    is_likely = np.searchsorted(odd, site - _CODE_AROUND) == np.searchsorted(odd, site + _CODE_AROUND)
    is_page = marked.form == Form.ADRP
    pages = np.flatnonzero(is_page)
    completed, offsets = nearby_offsets(image, site[pages], with_loads=True)
    target = joined([target[~is_page], target[pages[completed]] + offsets])
    return target, target[np.append(is_likely[~is_page], is_likely[pages[completed]])]


def is_linkable(image: Image, functions: Functions, found: References) -> Mask:
    """No relocation gives an ADR or a literal load. A linker makes one from an ADRP pair, and leaves a NOP."""
    is_bare = np.isin(found.form, (Form.ADR, Form.LITERAL)) & (found.partner == NO_PARTNER)
    if not is_bare.any():
        return found.role != Role.SHORT_BRANCH
    nops = joined([block.start + WORD * np.flatnonzero(block.code.view("<u4") == NOP) for block in blocks_of(image)])
    return (found.role != Role.SHORT_BRANCH) & (~is_bare | functions.holding(nops)[found.source])


def control(image: Image, starts: Ints, ends: Ints) -> Control:
    piece, index = expand((ends - starts) // WORD)
    site = starts[piece] + WORD * index
    word = words_at(image, site)
    instructions, form = site[~encoding.is_padding(word) & ~encoding.is_trap(word)], forms_of(word)
    rows = np.flatnonzero(form)
    site, word, form = site[rows], word[rows], form[rows]
    is_call = encoding.is_call(word)
    rows = np.flatnonzero((form >= Form.BRANCH) & (form <= Form.COMPARE))
    target = np.full(len(site), -1)
    target[rows] = targets_of(word[rows], form[rows], site[rows])
    rows = rows[~is_call[rows]]
    return Control(instructions, site[encoding.is_stop(word)] + WORD, site[is_call] + WORD, target[is_call],
                   site[rows], target[rows])  # fmt: skip


def is_call(image: Image, sites: Ints) -> Mask:
    return encoding.CALL(words_at(image, sites))


def may_check_distance(image: Image, functions: Functions) -> Mask:
    owner, index = expand(functions.size // WORD)
    words = words_at(image, functions.start[owner] + WORD * index)
    return functions.mask(owner[np.logical_or.reduce([pattern(words) for pattern in _ROTATIONS])])


def opens_like_code(image: Image, starts: Ints, ends: Ints) -> Mask:
    return (ends - starts > WORD) & (forms_of(words_at(image, ends - WORD)) == Form.REGISTER_BRANCH)


def starts_with_jump(image: Image, starts: Ints) -> Mask:
    return encoding.JUMP(words_at(image, starts + WORD * encoding.BRANCH_TARGET_MARK(words_at(image, starts))))
