"""Finds entries that the program reaches by arithmetic: trampoline pages, CFI jump tables and their like."""

from collections.abc import Iterator

import numpy as np

from ..decoding.functions import Functions
from ..decoding.references import Kind, Turn
from ..readers import PAGE, Column, among, column, distinct, joined
from .uses import Use, uses_of

_LARGEST_SLOT, _FEWEST_TRAMPOLINES, _FARTHEST_DATA_PAGE = 64, 4, 1 << 17
_LONGEST_WALK, _MOST_SITES_TRIED = 200, 4


def trampoline_sites(code: Functions, named: Column) -> Column:
    """Each slot of such a page refers to its own place in a page of data, which is mapped beside a copy of it."""
    distance = code.targets - code.sites
    is_whole_pages = ((distance + _LARGEST_SLOT) % PAGE <= 2 * _LARGEST_SLOT) & (np.abs(distance) > PAGE // 2)
    rows = np.flatnonzero(
        np.isin(code.kinds, (Kind.ADDRESS, Kind.LOAD)) & is_whole_pages & (np.abs(distance) <= _FARTHEST_DATA_PAGE)
    )
    rows = rows[np.argsort(distance[rows], kind="stable")]
    sites, found = code.sites[rows], []
    is_next_slot = (np.diff(distance[rows]) == 0) & (np.diff(sites) <= _LARGEST_SLOT)
    is_next_slot &= np.diff(np.searchsorted(code.turns.sites[code.turns.kinds != Turn.CALL], sites)) > 0
    for run in np.split(sites, np.flatnonzero(~is_next_slot) + 1):
        is_regular = len(run) >= _FEWEST_TRAMPOLINES and len(distinct(np.diff(run))) == 1
        if is_regular and 2 * np.count_nonzero((named > run[0]) & (named <= run[-1])) < len(run):
            found.append(run)
    return np.sort(joined(found))


def indexed_runs(code: Functions, may_follow: Column, chosen: Column) -> Iterator[Column]:
    """Runs of equally spaced functions, where code does arithmetic on the address of the one at an end.

    `may_follow` says which functions show no sign of standing alone. Only runs that begin at a `chosen` one are sought.
    """
    for base in _summed(code, chosen):
        run = _run(code, may_follow, base, 1)
        # Some compilers count back from a table's last entry.
        yield run if len(run) > 1 else _run(code, np.zeros_like(may_follow), base, -1)[::-1]


def _summed(code: Functions, chosen: Column) -> Iterator[int]:
    rows = code.address_rows()
    rows = rows[among(code.targets[rows], code.starts[chosen])]
    tries: dict[int, int] = {}
    for site, function in zip(code.sites[rows].tolist(), code.holding(code.targets[rows]).tolist()):
        tries[function] = tries.get(function, 0) + 1
        if tries[function] <= _MOST_SITES_TRIED and Use.ARITHMETIC in uses_of(code.binary, site, _LONGEST_WALK):
            tries[function] = _MOST_SITES_TRIED
            yield function


def _run(code: Functions, may_follow: Column, base: int, step: int) -> Column:
    members = [base]
    while 0 <= (following := members[-1] + step) < len(code):
        stride = abs(code.starts[following] - code.starts[members[-1]])
        is_even = stride == abs(code.starts[base + step] - code.starts[base]) <= _LARGEST_SLOT
        is_twin = code.is_one_jump[base] and code.is_one_jump[following]
        fits = code.ends[following] - code.starts[following] <= stride
        if not (is_even and fits and (is_twin or may_follow[following])):
            break
        members.append(following)
    return column(members)
