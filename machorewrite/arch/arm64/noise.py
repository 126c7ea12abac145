"""Tells code from chance in a function that is mostly data, where many words look like references."""

import numpy as np

from ...code import Functions
from ...image.model import Image
from ...support.columns import Ints, Mask, among, distinct, ints
from . import encoding
from .encoding import FORM_BY_TOP_BYTE, WORD, Form

_FEWEST_ODD_WORDS, _LEAST_ODD_SHARE = 16, 0.1
# A quarter of random words are no instruction, so data seldom has this many others in a row.
_SHORTEST_CODE_RUN = 48


def is_chance(image: Image, functions: Functions, unallocated: Ints, sites: Ints, source: Ints) -> Mask:
    """Whether each site lies in such a function, and neither runs from its entry nor is part of a stretch of code.

    `unallocated` are the sorted addresses of the words that are no instruction.
    """
    counts = np.bincount(functions.index(unallocated), minlength=len(functions))
    is_noisy = (counts >= _FEWEST_ODD_WORDS) & (counts * WORD >= _LEAST_ODD_SHARE * (functions.end - functions.start))
    chance = is_noisy[source]
    if not len(rows := np.flatnonzero(chance)):
        return chance
    site, after = sites[rows], np.searchsorted(unallocated, sites[rows])
    low = np.maximum(np.append(0, unallocated)[after], functions.start[source[rows]])
    high = np.minimum(np.append(unallocated, functions.end[-1])[after], functions.end[source[rows]])
    bounds = zip(functions.start[is_noisy].tolist(), functions.end[is_noisy].tolist())
    executed = distinct(ints([at for start, end in bounds for at in _reachable(image, start, end)]))
    chance[rows] = (high - low < _SHORTEST_CODE_RUN * WORD) & ~among(site, executed)
    return chance


def _reachable(image: Image, start: int, end: int) -> set[int]:
    """The straight runs that control can reach from the entry. One that ends in no instruction was never code."""
    words = image.read(np.arange(start, end, WORD), "<u4").tolist()
    pending, reached = [start], set[int]()
    while pending:
        run, targets, at = list[int](), list[int](), pending.pop()
        while start <= at < end and at not in reached:
            word = words[(at - start) // WORD]
            form = FORM_BY_TOP_BYTE[word >> 24]
            if form == Form.UNALLOCATED:
                # Data can follow a call that never returns.
                calls = [n for n, site in enumerate(run, 1) if encoding.is_call(words[(site - start) // WORD])]
                del run[max(calls, default=0) :]
                targets = targets if run else []
                break
            run.append(at)
            if Form.BRANCH <= form <= Form.COMPARE:
                targets.append(encoding.branch_target(word, form, at))
            if (form in (Form.BRANCH, Form.REGISTER_BRANCH) and not encoding.is_call(word)) or encoding.BREAK(word):
                break
            at += WORD
        reached.update(run)
        pending += targets
    return reached
