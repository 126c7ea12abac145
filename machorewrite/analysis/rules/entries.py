"""Entries that a program finds by arithmetic. They keep their spacing, and `instrument` leaves them alone."""

import numpy as np

from ...code import Role
from ...support.columns import Ints, Mask, among, distinct, joined, latest, run_starts, spans
from ..evidence import Evidence
from ..pins import FREE, Pins

_FEWEST_TRAMPOLINES, _LARGEST_ENTRY, _LARGEST_OUTLINED = 8, 256, 64


def table_of_jumps(evidence: Evidence, pins: Pins) -> None:
    """Control-flow integrity checks that a pointer lies in a run of jumps, by its distance from one end."""
    functions = evidence.functions
    is_entry = evidence.cpu.starts_with_jump(evidence.image, functions.start) & functions.movable
    links = is_entry & np.roll(is_entry, -1) & functions.abuts_next
    # Swift's thunks also come in runs, so the code that takes the address must look like a check too.
    found, reached = evidence.found, evidence.reached
    rows = np.flatnonzero((found.role == Role.ADDRESS) & evidence.hits_entry)
    rows = rows[(links | np.roll(links, 1))[reached[rows]]]
    calls = np.flatnonzero(functions.mask(found.source[rows])[found.source] & evidence.is_branch & evidence.in_movable)
    outlined = calls[functions.size[reached[calls]] <= _LARGEST_OUTLINED]
    asked = distinct(joined([found.source[rows], reached[outlined]]))
    checks = functions.mask(asked[evidence.cpu.may_check_distance(evidence.image, functions[asked])])
    checks |= functions.mask(found.source[outlined[checks[reached[outlined]]]])
    pins.keep_spacing(links & _in_a_run_with(links, functions.mask(reached[rows[checks[found.source[rows]]]])))


def unreferenced_entries(evidence: Evidence, pins: Pins) -> None:
    """Assembly that nothing refers to, after a label whose address is taken, is reached by adding to that address."""
    functions = evidence.functions
    is_used = functions.mask(evidence.reached) | evidence.is_address_taken | evidence.is_code | (pins.entry != FREE)
    # An export is no use by this program, but it is reason enough for a function to be there.
    is_like_the_last = (functions.size == np.roll(functions.size, 1)) | (
        evidence.decoded.used_end - functions.start == np.roll(evidence.decoded.used_end - functions.start, 1)
    )
    is_entry = ~is_used & ~evidence.is_run_into & ~evidence.is_prefix & (is_like_the_last | ~evidence.is_pointed_to)
    is_entry &= np.roll(functions.abuts_next & (functions.size <= _LARGEST_ENTRY), 1)
    is_head = evidence.is_address_taken & ~evidence.is_unwound & functions.movable
    pins.keep_spacing(np.roll(is_entry & is_head[np.maximum(latest(~is_entry), 0)], -1))


def summed_entries(evidence: Evidence, pins: Pins) -> None:
    """Code adds to a function's address, so the pieces of that size around it may be entries of one table."""
    functions, summed = evidence.functions, evidence.decoded.summed.target
    is_base = functions.holding(summed[functions.starts_at(summed)]) & ~evidence.decoded.is_table & functions.movable
    if is_base.any():
        # The last entry has no padding, or another function's.
        links = functions.abuts_next & (functions.size <= _LARGEST_ENTRY)
        run: Ints = np.cumsum(run_starts(functions.size))
        pins.keep_spacing(links & among(run, distinct(run[is_base])))


def trampolines(evidence: Evidence) -> Mask:
    """Each of a row of like functions reaches the same distance away: to its data, once the row has been copied."""
    functions, found = evidence.functions, evidence.found
    is_use = (found.role == Role.LOAD) | (found.role == Role.ADDRESS)
    found = found[np.flatnonzero(is_use & (evidence.reached != found.source))]
    found = found[(found.partner < 0) & (functions.size <= _LARGEST_ENTRY)[found.source]]
    found = found[np.lexsort((found.site, found.target - found.site))]
    row = np.cumsum(run_starts(found.target - found.site, found.source - np.arange(len(found)))) - 1
    return functions.mask(found.source[np.bincount(row)[row] >= _FEWEST_TRAMPOLINES])


def copied_page(evidence: Evidence, pins: Pins) -> None:
    """Code that starts a page and runs into doubtful slots may be mapped again as a whole, with its shared part."""
    functions, page = evidence.functions, evidence.image.page_size
    slots = evidence.doubtful & (evidence.decoded.jumps_indirectly | evidence.decoded.jumps_out)
    slots &= functions.mask(evidence.gaps.function) | trampolines(evidence)
    low = functions.start[slots] // page * page
    is_head = functions.starts_at(low) & (evidence.is_address_taken & ~evidence.is_unwound)[functions.index(low)]
    members = spans(len(functions), *functions.overlapping(low[is_head], functions.end[slots][is_head]))
    pins.keep_spacing(members & np.roll(members, -1))
    pins.spaced |= members | trampolines(evidence)


def _in_a_run_with(links: Mask, marked: Mask) -> Mask:
    """Whether each function is linked, through its neighbours, to a marked one."""
    run: Ints = np.cumsum(~np.roll(links, 1))
    return among(run, distinct(run[marked]))
