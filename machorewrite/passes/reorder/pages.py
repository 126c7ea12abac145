"""Counts the pages that code occupies."""

from ...image.model import PAGE_SIZE
from ...support.columns import Ints, distinct, expand


def count_pages(start: Ints, size: Ints) -> int:
    first = start // PAGE_SIZE
    owner, index = expand((start + size - 1) // PAGE_SIZE - first + 1)
    return len(distinct(first[owner] + index))


def fewest_pages(size: Ints) -> int:
    return -(-int(size.sum()) // PAGE_SIZE)
