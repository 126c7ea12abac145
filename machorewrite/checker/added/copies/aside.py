"""Keeps new copies out of the matching of functions, where each would be a twin of its old body."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

from ...readers import Binary, Section, Side
from ...readers.binary import COPIES
from ..lazy import LazyLoading


class Aside(NamedTuple):
    section: Section
    binary: Binary
    """As it was when the copies were made: with the hooks that they were copied with, and no later ones."""


def set_copies_aside(before: Side, after: Side, lazy: LazyLoading) -> Aside | None:
    """Those that the original has too are functions like any other."""
    binary, section = after.binary, after.binary.section(COPIES)
    if not section or not section.is_code or before.binary.section(COPIES):
        return None
    lazy.restore_code(added_after=section)
    aside = Aside(section, copy(binary))
    binary.sections = [replace(each, flags=0) if each is section else each for each in binary.sections]
    return aside
