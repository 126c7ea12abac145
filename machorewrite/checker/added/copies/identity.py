"""Finds the function behind each copy that no reference of the original leads to."""

from collections import defaultdict
from functools import partial
from itertools import islice

import numpy as np

from ...decoding import arm64
from ...readers import Column, column
from .dispatch import may_be_searched
from .steps import Does, Formed, Steps
from .walk import Walk

_OPENING, _MOST_STEPS = 32, 256
_OPERATION = 0xFFC00000
_MAY_COMPLETE_A_PAGE = (arm64.ADD.value, *arm64.LOADS.values())


def identify(walk: Walk, copies: Column, functions: Column, named: dict[int, list[int]], used: set[int]) -> list[int]:
    """Tries those of the same name, or else those that open in the same way. Returns the copies that are like none.

    One twin will do for a copy that nothing uses. For the others, it may matter which.
    """
    by_opening: dict[tuple[object, ...], list[int]] = defaultdict(list)
    strangers = []
    for at in np.setdiff1d(copies, column(at for at, _ in walk.entries)).tolist():
        if at not in named and not by_opening:
            for start in functions.tolist():
                by_opening[_opening(walk.steps, start)].append(start)
        candidates = named[at] if at in named else by_opening[_opening(walk.steps, at)]
        if len(candidates) > 1 and (way_out := _way_out(walk, at)) is not None:
            candidates = sorted(candidates, key=partial(_distance, way_out))
        alike = ((at, start) for start in candidates if walk.holds((at, start)))
        if found := list(islice(alike, None if at in used else 1)):
            walk.follow(found)
        else:
            strangers.append(at)
    return strangers


def _distance(one: int, other: int) -> int:
    return abs(one - other)


def _way_out(walk: Walk, at: int) -> int | None:
    """Where a copy first branches to old code. Assembly with many near twins does so close to its own old body."""
    section, seen = walk.ground.section, set()
    while section.start <= at < section.end:
        step = walk.steps.step(at)
        if step.does is Does.LEAVE or at in seen:
            return None
        seen.add(at)
        # The later of a test's two ways is the one out of a loop, or out of the copies, which lie lowest.
        at = max(step.onward, step.target or 0) if step.does is Does.TEST else step.onward
    return at


def _opening(steps: Steps, at: int) -> tuple[object, ...]:
    """What it does along one path, without anything that a copy may spell in another way."""
    meanings: list[object] = []
    for _ in range(_MOST_STEPS):
        does, meaning, at, _target = steps.step(at)
        if may_be_searched(meaning) or len(meanings) == _OPENING:
            break
        is_address = isinstance(meaning, Formed) or (
            isinstance(meaning, int)
            and meaning & _OPERATION in _MAY_COMPLETE_A_PAGE
            and (meaning ^ meaning >> 5) % 32 == 0
        )
        if does is not Does.NOTHING and not is_address:
            meanings.append(meaning)
        if does is Does.LEAVE or (does is Does.CALL and not steps.binary.is_arm):
            break
    return tuple(meanings)
