"""Follows control through code, from wherever it is told that control can enter.

Code is cut into stretches that control leaves only by a branch or at the end. A stretch is reached from some address
onward, so one number describes it.
"""

import numpy as np

from ..decoding.functions import Functions
from ..decoding.references import NO_TURN, Branches, Kind, Turn
from ..readers import Column, among, distinct, holder, joined, position
from ..readers.arrays import runs


class Reach:
    def __init__(self, code: Functions, named: Column) -> None:
        """A call is not taken to return to a `named` address, which may be a constant after a call that never does."""
        turns = code.turns
        is_last = among(turns.ends, code.ends) | (np.roll(turns.kinds, -1) == Turn.UNDEFINED)
        stops = (turns.kinds != Turn.CALL) | is_last | among(turns.ends, named)
        stop_ends, stop_kinds = turns.ends[stops], turns.kinds[stops]
        starts = distinct(code.starts, stop_ends)
        self.starts = starts[code.holding(starts) >= 0]
        self.ends = np.minimum(np.append(self.starts[1:], code.limits[-1:]), code.limits[code.holding(self.starts)])
        self.first = self.ends.copy()
        """The lowest address that is reached in each stretch."""
        self.ending = np.append(stop_kinds, NO_TURN)[position(stop_ends, self.ends)]
        """The turn that ends each stretch, or NO_TURN where it runs on into the next function."""
        runs_on, is_branch = self.ends[self.ending < 0], code.kinds == Kind.BRANCH
        outer = Branches(code.sites[is_branch], code.targets[is_branch])
        self._edges = [outer, _in_order(code.inner), Branches(runs_on - 1, runs_on)]

    def holding(self, addresses: Column) -> Column:
        return holder(self.starts, self.ends, addresses)

    def includes(self, addresses: Column) -> Column:
        return addresses >= np.append(self.first, 1 << 62)[self.holding(addresses)]

    def enter(self, addresses: Column) -> None:
        while len(addresses := distinct(addresses)):
            stretch = self.holding(addresses)
            is_new = (stretch >= 0) & (addresses < self.first[stretch]) & (np.diff(stretch, prepend=-1) != 0)
            addresses, stretch = addresses[is_new], stretch[is_new]
            limits, self.first[stretch] = self.first[stretch], addresses
            addresses = joined(_leaving(edges, addresses, limits) for edges in self._edges)


def _in_order(edges: Branches) -> Branches:
    if (edges.sites[:-1] <= edges.sites[1:]).all():
        return edges
    order = np.argsort(edges.sites)
    return Branches(edges.sites[order], edges.targets[order])


def _leaving(edges: Branches, starts: Column, limits: Column) -> Column:
    low, high = np.searchsorted(edges.sites, starts), np.searchsorted(edges.sites, limits)
    return edges.targets[runs(low, high - low)]
