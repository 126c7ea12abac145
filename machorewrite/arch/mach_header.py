"""Tells the instructions that mean the Mach header from those that only happen to reach it."""

import numpy as np

from ..image.model import Image
from ..support.columns import Ints, Mask, among, distinct

_HEADER_SIZE = 32
_TRAMPOLINE_SIZES = range(8, 129, 4)


def names_header(offsets: Ints) -> Mask:
    """One of its fields, or the first load command."""
    return (offsets >= 0) & (offsets <= _HEADER_SIZE)


def is_biased(offsets: Ints, is_address: Mask, source: Ints) -> Mask:
    """An address among the load commands stands for other data, unless its function also uses the header itself."""
    return is_address & ~names_header(offsets) & ~among(source, distinct(source[names_header(offsets)]))


def is_in_trampoline(image: Image, sites: Ints) -> Mask:
    """The same displacement recurs at equal steps, so each means a distance and not a place."""
    value = image.read(sites, "<u4")
    found = np.zeros(len(sites), bool)
    for size in _TRAMPOLINE_SIZES:
        before2, before, after, after2 = (image.read(sites + n * size, "<u4") == value for n in (-2, -1, 1, 2))
        found |= (before2 & before) | (before & after) | (after & after2)
    return found
