"""Proves that x30 holds nothing of value."""

import numpy as np

from ....image.model import Image
from ....support.columns import Ints, Mask, joined
from .. import encoding
from ..encoding import NOP, WORD, Form, Pattern
from ..marking import words_at
from ..registers import effect_bits

_LINK, _MOST_STEPS, _MOST_PATHS = 30, 48, 8
_HINT = Pattern(0xFFFFF01F, 0xD503201F)
"""Those that sign and authenticate use x30 without naming it."""


def is_link_dead(image: Image, sites: Ints) -> Mask:
    """Whether every path from each site, which is included, overwrites x30 before it may read it."""
    is_live, rows, at = np.zeros(len(sites), bool), np.arange(len(sites)), sites
    # The load itself may be for x30, and the thunk must still find its way back.
    is_live |= effect_bits(words_at(image, sites))[1] >> _LINK & 1 != 0
    for _ in range(_MOST_STEPS):
        if not len(rows):
            break
        word = words_at(image, at)
        form, is_call = encoding.forms_of(word), encoding.is_call(word)
        read, written = (bits >> _LINK & 1 != 0 for bits in effect_bits(word))
        is_live[rows[read | ((form >= Form.REGISTER_BRANCH) & ~is_call) | (_HINT(word) & (word != NOP))]] = True
        is_live |= np.bincount(rows, minlength=len(sites)) > _MOST_PATHS
        going = ~is_live[rows] & ~written & ~is_call
        jumps, runs_on = going & (form >= Form.BRANCH) & (form <= Form.COMPARE), going & (form != Form.BRANCH)
        rows = joined([rows[runs_on], rows[jumps]])
        at = joined([at[runs_on] + WORD, encoding.targets_of(word[jumps], form[jumps], at[jumps])])
    is_live[rows] = True
    return ~is_live
