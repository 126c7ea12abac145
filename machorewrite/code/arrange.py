"""Gathers listed functions, asking for as little room as will do.

It tries the code's own bytes, then the padding below it, then a shift. Failing those, it honours less of the list.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..columns import Ints, round_up
from ..errors import RewriteError, SelfCheckError
from ..image.addresses import AddressMap
from ..image.model import Image
from .analysis import Analysis, analyse
from .instructions import Role
from .layout import Planner
from .permute import new_unwind_info, permute
from .pins import FREE, Reason
from .room import shift
from .units import Units
from .unwind_space import find_unwind_space, space_below

_GROWTH_STEP = 16
_MOST_SHIFTS = 2
_MOST_GROWTH_ATTEMPTS = 4


@dataclass(frozen=True)
class Arrangement:
    """Addresses are those before `move`, and after any shift."""

    analysis: Analysis
    units: Units
    move: AddressMap
    unwind_info: bytes
    left_out: Ints
    """The listed units for which there was no room."""

    def apply(self, image: Image) -> None:
        if self.move:
            permute(image, self.analysis, self.units, self.move, self.unwind_info)


def arrange(image: Image, listed: Callable[[], Ints], pinned: Callable[[], Ints]) -> Arrangement:
    """The callables give current addresses, which a shift changes. Only a shift edits the image."""
    for shifts in range(_MOST_SHIFTS + 1):
        analysis = analyse(image)
        analysis.pins.pin_at(pinned(), Reason.USER)
        attempt = _Attempt(image, analysis, listed())
        if arrangement := attempt.fit(len(attempt.listed)):
            return arrangement
        if shifts == _MOST_SHIFTS or not attempt.shift_would_help:
            break
        try:
            shift(image, attempt.wanted, attempt.purpose)
        except SelfCheckError:
            raise
        except RewriteError as refusal:
            image.warnings.append(str(refusal))
            break
    attempt.pin_held_units()
    count = len(attempt.listed)
    while not (arrangement := attempt.fit(count)):
        count = count * 3 // 4
    return arrangement


class _Attempt:
    def __init__(self, image: Image, analysis: Analysis, addresses: Ints) -> None:
        self.image, self.analysis, self.units = image, analysis, Units.of(analysis)
        self.planner = Planner(analysis, self.units)
        functions = analysis.functions.index(addresses)
        self.listed = self._with_their_tables(self.units.of_function[functions[functions >= 0]])
        self.wanted, self.purpose = 0, ""
        """After a failure: the bytes that were missing, and what for."""

    @property
    def shift_would_help(self) -> bool:
        return self.purpose != "code" or self.analysis.functions.sections[0] is self.image.sections[0]

    def pin_held_units(self) -> None:
        self.units.pinned[:] = np.where(self.units.pinned == FREE, self.units.entry_held, self.units.pinned)

    def fit(self, count: int) -> Arrangement | None:
        """The first `count` listed units, within the room that there is now."""
        image, units, listed = self.image, self.units, self.listed[:count]
        code = self.analysis.functions.sections[0]
        available = space_below(image, code) // _GROWTH_STEP * _GROWTH_STEP
        branches = np.count_nonzero((units.entry_held[listed] != FREE) & (units.pinned[listed] == FREE))
        growth = round_up(int(branches) * self.analysis.cpu.BRANCH_SIZE, _GROWTH_STEP)
        for _ in range(_MOST_GROWTH_ATTEMPTS):
            layout = self.planner.plan(listed, growth)
            if not layout.shortfall:
                break
            needed = round_up(growth + max(2 * layout.shortfall, growth, 256), _GROWTH_STEP)
            growth = needed if growth >= available else min(needed, available)
        # Planned even where there is no room, so that one shift can make room for both.
        self.wanted, self.purpose = 2 * growth, "code"
        is_above_header = code.addr - growth > image.base
        unwind_info = new_unwind_info(self.analysis, units, layout.move) if layout.move and is_above_header else b""
        if unwind_info and not find_unwind_space(image, len(unwind_info), code.addr - growth):
            self.wanted += len(unwind_info) * 9 // 8
            self.purpose = "__unwind_info"
            return None
        if layout.shortfall or growth > available:
            return None
        return Arrangement(self.analysis, units, layout.move, unwind_info, self.listed[count:])

    def _with_their_tables(self, listed: Ints) -> Ints:
        """Each listed unit once, followed by any jump table of its that lies apart from it."""
        analysis, units = self.analysis, self.units
        rank = np.full(len(units), len(listed))
        np.minimum.at(rank, listed, np.arange(len(listed)))
        if analysis.is_table.any():
            rows = np.flatnonzero(analysis.is_table[analysis.reached] & (analysis.references.role == Role.ADDRESS))
            rows = rows[analysis.reached[rows] >= 0]
            users, tables = (units.of_function[f] for f in (analysis.references.source[rows], analysis.reached[rows]))
            np.minimum.at(rank, tables, rank[users])
        chosen = np.flatnonzero(rank < len(listed))
        return chosen[np.lexsort((listed[rank[chosen]] != chosen, rank[chosen]))]
