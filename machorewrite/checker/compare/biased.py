"""An address inside a function may mean something else: a table's address less its first index can land anywhere.

Such an address must not follow the function.
"""

import numpy as np

from ..control.flow import Nature
from ..decoding.references import Kind, Turn
from ..readers import Column, among, inside, position
from .pair import Pair

_POINTER_SIZE = 8
_COVERAGE_BLOCKS = ",__sancov_pcs"
"""Holds the address of every basic block."""


def compare_biased(pair: Pair) -> None:
    if pair.is_decoded:
        _compare_pointers(pair)
        _compare_instructions(pair)


def _follows_its_function(pair: Pair, targets: Column) -> Column:
    code = pair.old_code
    is_inside = (code.holding(targets) >= 0) & (position(code.starts, targets) < 0)
    return is_inside & (pair.matching.body(targets) != pair.layout.moved(targets))


def _is_no_label(pair: Pair, targets: Column) -> Column:
    """Whether each lies in code or padding where no block starts, or where no jump could make use of it."""
    code, flow = pair.old_code, pair.flow
    returns = code.turns.ends[code.turns.kinds == Turn.CALL]
    is_branched_to = among(targets, flow.branch_targets) | among(targets, returns)
    starts_a_stretch = position(flow.reach.starts, targets) >= 0
    is_label = np.where(is_branched_to, flow.jumps_indirectly[code.holding(targets)], starts_a_stretch)
    is_label &= targets < code.ends[code.holding(targets)]
    return ~is_label & (flow.nature(targets) == Nature.CODE)


def _compare_pointers(pair: Pair) -> None:
    code, flow, old, new = pair.old_code, pair.flow, pair.before.fixups, pair.after.fixups
    are_labels = inside([(s.start, s.end) for s in pair.old.sections if s.name.endswith(_COVERAGE_BLOCKS)], old.slots)
    rows = np.flatnonzero(_follows_its_function(pair, old.targets) & ~are_labels)
    slots, targets = old.slots[rows], old.targets[rows]
    function = code.holding(targets)
    is_suspect = _is_no_label(pair, targets)
    # A computed goto keeps its labels side by side. Control may fall into some, but not into all.
    table = np.cumsum((np.diff(slots, prepend=0) != _POINTER_SIZE) | (np.diff(function, prepend=-1) != 0))
    is_goto = (np.bincount(table)[table] > 1) & flow.jumps_indirectly[function] & among(table, table[~is_suspect])
    has_followed = np.append(new.targets, -1)[position(new.slots, pair.layout.moved(slots))]
    has_followed = (has_followed == pair.matching.body(targets)) & ~is_goto
    pair.findings.fail_each(
        np.flatnonzero(has_followed & is_suspect),
        lambda row: _followed(pair, f"the pointer at {pair.old.place(slots[row])}", targets[row]),
    )
    pair.doubt(targets[has_followed & ~is_suspect], "a pointer into it moved with it, and may mean something else")


def _compare_instructions(pair: Pair) -> None:
    code, flow = pair.old_code, pair.flow
    rows = np.flatnonzero(np.isin(code.kinds, (Kind.ADDRESS, Kind.LOAD)))
    rows = rows[_follows_its_function(pair, code.targets[rows]) & (flow.nature(code.sites[rows]) == Nature.CODE)]
    rows = rows[flow.reach.includes(code.targets[rows]) & ~among(code.targets[rows], flow.cases.anchors)]
    rows = rows[_is_no_label(pair, code.targets[rows]) & ~among(code.sites[rows], flow.trampolines)]
    sites, targets = code.sites[rows], code.targets[rows]
    is_apart = ~pair.keeps_distance(sites, targets)
    is_compiled = flow.has_unwinding[code.holding(sites)] & flow.has_unwinding[code.holding(targets)]
    is_wrong = is_compiled & (is_apart | ~code.is_instruction(targets))
    pair.findings.fail_each(
        np.flatnonzero(is_wrong),
        lambda row: _followed(pair, f"the address at {pair.old.place(sites[row])}", targets[row]),
    )
    pair.doubt(targets[is_apart & ~is_wrong], "an address inside it moved with it, and may mean something else")


def _followed(pair: Pair, what: str, target: int) -> str:
    return f"{what} moved with {pair.old.place(target)}, where there is no label, so it may mean a table nearby"
