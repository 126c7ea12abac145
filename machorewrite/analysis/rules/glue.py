"""What glues neighbours into one atom. A function start may be only a label, or the start of a function's own data."""

import numpy as np

from ...arch.cpu import Ending, Room
from ...code import Role
from ...macho import unwind
from ...support.columns import Ints, joined, latest
from ..evidence import FEW_BYTES, Evidence
from ..pins import FREE, Pins, Reason

_LONGEST_HASH, _BRANCH_FIELD = 16, 4


def unwind_record(evidence: Evidence, pins: Pins) -> None:
    """One record that counts from its own start describes them."""
    unwinding = evidence.unwinding
    whole = unwind.is_position_dependent(unwinding.compact.encoding, unwinding.is_x86_64)
    bounds = unwinding.base + np.append(unwinding.compact.start, unwinding.compact.end)
    low, high = joined([unwinding.frame_start, bounds[:-1][whole]]), joined([unwinding.frame_end, bounds[1:][whole]])
    first, after = evidence.functions.overlapping(low, high)
    # A compact record runs up to the next, over that function's prefix.
    after -= evidence.is_prefix[after - 1] & (np.arange(len(after)) >= len(unwinding.frame_start))
    pins.glue(first[after > first], after[after > first] - 1)


def inner_or_short_branch(evidence: Evidence, pins: Pins) -> None:
    found = evidence.found
    rows = np.flatnonzero(evidence.in_movable & ((found.role == Role.SHORT_BRANCH) | ~evidence.hits_entry))
    rows = rows[evidence.is_branch[rows] & ~evidence.frozen[found.source[rows]]]
    rows = rows[evidence.functions.section[found.source[rows]] == evidence.functions.section[evidence.reached[rows]]]
    pins.glue(found.source[rows], evidence.reached[rows])


def own_jump_table(evidence: Evidence, pins: Pins) -> None:
    """It follows its function, which would otherwise touch a second page to read it."""
    source, reached = evidence.found.source, evidence.reached
    rows = np.flatnonzero(evidence.in_movable & evidence.decoded.is_table[reached] & (reached == source + 1))
    pins.glue(source[rows], reached[rows])


def cases_under_labels(evidence: Evidence, pins: Pins) -> None:
    """A jump table that counts from an instruction reaches them."""
    functions = evidence.functions
    if not evidence.decoded.dispatches.any():
        return
    is_first = evidence.is_function | evidence.decoded.is_table | ~np.roll(functions.abuts_next, 1)
    following = len(functions) - 1 - latest(np.roll(is_first, -1)[::-1])[::-1]
    room = Room(functions.start[latest(is_first)], functions.end[following], ~evidence.is_unwound)
    source, target = evidence.cpu.table_targets(evidence.image, functions, evidence.decoded, room)
    reached = functions.index(target)
    is_inside = (target >= room.low[source]) & (target < room.high[source])
    pins.glue(source[is_inside], reached[is_inside])
    pins.entered.append(target[is_inside])
    # Glue would take in all the functions between.
    is_far = ~is_inside & (reached >= 0)
    pins.pin(functions.mask(joined([source[is_far], reached[is_far]])), Reason.TABLE)


def landing_pads_under_labels(evidence: Evidence, pins: Pins) -> None:
    """An exception table counts from its function's start, and can reach past labels that have no unwind record."""
    if not evidence.has_landing_pads.any():
        return
    may_be_label = ~evidence.is_unwound & ~evidence.is_function & ~evidence.is_prefix & ~evidence.decoded.is_table
    belongs = may_be_label & evidence.has_landing_pads[np.maximum(latest(~may_be_label), 0)]
    pins.glued |= np.roll(belongs, -1)


def fall_through(evidence: Evidence, pins: Pins) -> None:
    """A prefix counts as running into its function."""
    pins.glued |= (evidence.decoded.ending == Ending.FALLS_THROUGH) & ~evidence.frozen


def entered_padding(evidence: Evidence, pins: Pins) -> None:
    """Control that arrives in the padding after a function runs on into the next."""
    decoded, functions = evidence.decoded, evidence.functions
    rows = np.flatnonzero((evidence.reached >= 0) & ~evidence.hits_entry & (evidence.found.role != Role.LOAD))
    arrivals = joined([evidence.found.target[rows], evidence.pointers, *pins.entered])
    owner = functions.index(arrivals)
    in_padding = (owner >= 0) & (arrivals >= decoded.used_end[owner])
    pins.glued |= decoded.enters_padding | functions.mask(owner[in_padding])


def returning_call(evidence: Evidence, pins: Pins) -> None:
    """A final call may come back and run on into the next function, as only assembly does."""
    functions, found, decoded = evidence.functions, evidence.found, evidence.decoded
    ends_in_call = (decoded.ending == Ending.CALLS) & ~evidence.frozen
    if not ends_in_call.any():
        return
    rows = np.flatnonzero(ends_in_call[found.source] & evidence.is_branch)
    rows = rows[found.site[rows] == decoded.code_end[found.source[rows]] - _BRANCH_FIELD]
    caller, callee = found.source[rows], found.target[rows]
    never, surely = (functions.mask(caller[test(callee)]) for test in (evidence.never_returns, evidence.surely_returns))
    # A label in mid-function can share its unwind record, but nothing calls it.
    is_label = ~evidence.is_unwound | (~evidence.is_referenced & ~evidence.starts_record)
    is_label = np.where(evidence.is_prefix, np.roll(is_label, -1), is_label)
    pins.glued |= ends_in_call & ~never & (surely | ~evidence.is_unwound | np.roll(is_label, -1))


def unreached_tail(evidence: Evidence, pins: Pins) -> None:
    """Bytes that end a function, and that control does not reach, may be its own or the next one's."""
    gaps, code_end = evidence.gaps, evidence.decoded.code_end
    # Past a longer stretch of data, an entry thunk serves whoever looks before the next entry.
    is_long = evidence.frozen & evidence.functions.mask(
        gaps.function[code_end[gaps.function] - gaps.start > _LONGEST_HASH]
    )
    pins.glued |= evidence.functions.mask(gaps.function[gaps.end >= code_end[gaps.function]]) & ~is_long
    # No compiler ends a function with a jump into the middle of another.
    odd = evidence.found[evidence.unusual]
    is_last = (odd.site == evidence.decoded.code_end[odd.source] - _BRANCH_FIELD) & evidence.is_unwound[odd.source]
    pins.glued |= evidence.functions.mask(odd.source[is_last]) & ~evidence.frozen


def unreached_piece(evidence: Evidence, pins: Pins) -> None:
    """A few bytes that nothing refers to may be the next function's prefix, even if they end as a function does."""
    is_loose = ~evidence.is_referenced & ~evidence.is_code & (pins.entry == FREE)
    pins.glued |= is_loose & (evidence.functions.size <= FEW_BYTES) & np.roll(evidence.is_address_taken, -1)


def unproved_branch(evidence: Evidence, pins: Pins) -> None:
    """A constant can look like a branch to a function just beside it. While the two stay together it is not changed."""
    found, functions = evidence.found, evidence.functions
    is_unproved = ~evidence.is_code & ~evidence.frozen & ~evidence.decoded.returns
    rows: Ints = np.flatnonzero(is_unproved[found.source] & evidence.is_branch & evidence.in_movable)
    rows = rows[np.abs(found.target[rows] - found.site[rows]) <= FEW_BYTES]
    rows = rows[functions.size[found.source[rows]] <= FEW_BYTES]
    pins.glue(found.source[rows], evidence.reached[rows])
