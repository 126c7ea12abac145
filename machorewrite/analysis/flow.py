"""Follows control flow within functions, to find the bytes that it does not reach.

A function is cut into runs after each instruction that does not go on. Control that enters a run reaches the rest of
it, so each run needs only the lowest address at which it is entered.
"""

from typing import Self

import numpy as np

from ..arch.cpu import Control
from ..support.columns import Ints, Mask, covering, distinct, expand, joined
from ..support.records import record


@record
class Gaps:
    """Ranges of unreached bytes, each from its first that is neither padding nor a trap. They ascend."""

    start: Ints
    end: Ints
    function: Ints

    def __getitem__(self, rows: Mask) -> Self:
        return type(self)(self.start[rows], self.end[rows], self.function[rows])

    def holding(self, addresses: Ints) -> Ints:
        """The gap that holds each address, or -1."""
        row = covering(self.start, addresses)
        return np.where(addresses < np.append(self.end, 0)[row], row, -1)


def unreached(control: Control, starts: Ints, ends: Ints, stops: Ints, entered: Ints) -> tuple[Ints, Ints]:
    """The starts and ends of gaps in these functions. Control also ends at `stops`, and arrives at `entered`."""
    bounds = distinct(joined([starts, ends, control.stops, stops]))
    run_start, run_end = bounds[:-1], bounds[1:]
    lowest = run_end.copy()
    function = covering(starts, control.branch)
    is_inner = (control.branch_target >= starts[function]) & (control.branch_target < ends[function])
    branch, target = control.branch[is_inner], control.branch_target[is_inner]
    arrivals = joined([starts, entered])
    while len(arrivals):
        run = covering(run_start, arrivals)
        is_new = (run >= 0) & (arrivals < lowest[run])
        run, arrivals = run[is_new], arrivals[is_new]
        runs = distinct(run)
        before = lowest[runs]
        np.minimum.at(lowest, run, arrivals)
        first = np.searchsorted(branch, lowest[runs])
        which, index = expand(np.searchsorted(branch, before) - first)
        arrivals = target[first[which] + index]
    first_real = np.append(control.instructions, bounds[-1:])[np.searchsorted(control.instructions, run_start)]
    return first_real[first_real < lowest], lowest[first_real < lowest]
