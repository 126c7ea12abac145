"""Switches one rule of the analysis off, to show that a test depends on it."""

from collections.abc import Iterator
from contextlib import contextmanager

from machorewrite.analysis import rules

_LISTS = (rules.PREFIXES, rules.DOUBTS, rules.CONSTRAINTS)
RULES = [rule.__name__ for listed in _LISTS for rule in listed]


@contextmanager
def without(name: str) -> Iterator[None]:
    [(listed, position)] = [(each, n) for each in _LISTS for n, rule in enumerate(each) if rule.__name__ == name]
    rule = listed.pop(position)
    try:
        yield
    finally:
        listed.insert(position, rule)
