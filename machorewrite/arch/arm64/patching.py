"""Re-encodes arm64 references for new positions."""

import numpy as np

from ...code import NO_PARTNER, References
from ...image.model import Image
from ...support.columns import Ints
from . import encoding
from .encoding import Form, rd
from .marking import words_at


def reach(references: References) -> Ints:
    can_use_adrp = (references.partner != NO_PARTNER) | (references.form == Form.OTHER)
    return encoding.REACH.take(np.where(can_use_adrp, Form.ADRP, references.form))


def patch(image: Image, references: References) -> None:
    references = references[references.form != Form.OTHER]
    too_far = np.abs(references.target - references.site) > encoding.REACH[references.form]
    expands = too_far & (references.partner != NO_PARTNER)
    plain = references[~expands]
    image.write(
        plain.site, "<u4", encoding.retargeted(words_at(image, plain.site), plain.form, plain.site, plain.target)
    )
    pairs = plain[(plain.form == Form.ADRP) & (plain.partner != NO_PARTNER)]
    image.write(pairs.partner, "<u4", encoding.with_page_offsets(words_at(image, pairs.partner), pairs.target))
    _undo_hints(image, references[expands])


def _undo_hints(image: Image, references: References) -> None:
    """`adr; nop` becomes `adrp; add`, and `nop; ldr literal` becomes `adrp; ldr`."""
    word = words_at(image, references.site)
    register = rd(word)
    first, second = np.minimum(references.site, references.partner), np.maximum(references.site, references.partner)
    add = encoding.ADD_IMMEDIATE.value | register << 5 | register
    user = np.where(references.form == Form.LITERAL, encoding.as_offset_load(word), add)
    page = encoding.retargeted(encoding.ADRP.value | register, np.full(len(word), Form.ADRP), first, references.target)
    image.write(first, "<u4", page)
    image.write(second, "<u4", encoding.with_page_offsets(user, references.target))


def read_targets(image: Image, references: References) -> Ints:
    site, partner = references.site.copy(), references.partner.copy()
    rows = np.flatnonzero((references.form == Form.LITERAL) & (partner != NO_PARTNER))
    rows = rows[encoding.ADRP(words_at(image, partner[rows]))]
    site[rows], partner[rows] = partner[rows], site[rows]
    word = words_at(image, site)
    form = encoding.forms_of(word)
    targets = encoding.targets_of(word, form * (form <= Form.ADRP), site)
    rows = np.flatnonzero((form == Form.ADRP) & (partner != NO_PARTNER))
    targets[rows] += encoding.page_offsets(words_at(image, partner[rows]))
    return targets


def read_branches(image: Image, sites: Ints) -> Ints:
    word = words_at(image, sites)
    return np.where(encoding.JUMP(word), encoding.targets_of(word, np.full(len(sites), Form.BRANCH), sites), -1)


def write_branches(image: Image, sites: Ints, targets: Ints) -> None:
    jumps = np.full(len(sites), encoding.JUMP.value)
    image.write(sites, "<u4", encoding.retargeted(jumps, np.full(len(sites), Form.BRANCH), sites, targets))
