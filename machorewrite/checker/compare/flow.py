"""Control that no instruction spells out still goes where it went: through padding, jump tables and arithmetic."""

import numpy as np

from ..control.callees import never_return, surely_return
from ..control.flow import Nature
from ..control.slots import indexed_runs
from ..decoding.references import Kind, Turn
from ..decoding.x86_64 import JMP_SIZE
from ..readers import NOTHING, PAGE, Column, among, distinct, inside, position
from ..readers.binary import N_EXT, N_PEXT
from ..readers.unwind import landing_pads
from .pair import Pair


def compare_flow(pair: Pair) -> None:
    if pair.is_decoded:
        _compare_padding(pair)
        code = pair.old_code
        judge_final_calls(pair, np.flatnonzero(~pair.keeps_distance(code.starts, code.limits)))
        _compare_cases(pair)
        _compare_landing_pads(pair)
        _compare_indexed_runs(pair)
        _compare_trampoline_pages(pair)
        _note_orphans(pair)
        _note_lone_branches(pair)
        _note_other_code(pair)


def _compare_padding(pair: Pair) -> None:
    """Padding that control can reach is code."""
    code, reach = pair.old_code, pair.flow.reach
    starts = np.maximum(reach.first, code.ends[code.holding(reach.starts)])
    rows = np.flatnonzero((starts < reach.ends) & pair.is_matched(reach.starts))
    starts, ends = starts[rows], reach.ends[rows]
    runs_on = (reach.ending[rows] < 0) & (code.holding(ends) >= 0)
    # A trap or a zero word only has to stay something that stops.
    is_nops = (reach.ending[rows] < 0) | ~among(starts, code.turns.sites)
    wrong = (is_nops & pair.bytes_differ(starts, ends - starts)) | (runs_on & ~pair.keeps_distance(starts, ends))
    pair.findings.fail_each(
        np.flatnonzero(wrong),
        lambda row: (
            f"control runs through the padding at {pair.old.place(starts[row])} to {pair.old.place(ends[row])}, "
            "and no longer gets there"
        ),
    )


def judge_final_calls(pair: Pair, parted: Column) -> None:
    """For the functions that the next no longer follows.

    A compiler ends a function with a call only if that never returns. Assembly may mean to go on into the next.
    """
    code, flow, turns = pair.old_code, pair.flow, pair.old_code.turns
    calls = np.flatnonzero((turns.kinds == Turn.CALL) & among(turns.ends, code.ends))
    calls = calls[flow.reach.includes(turns.sites[calls])]
    function = code.holding(turns.sites[calls])
    following = code.holding(code.limits[function])
    is_open = (following >= 0) & ~flow.has_unwinding[following] & ~flow.has_unwinding[function]
    is_open &= flow.nature(code.limits[function]) == Nature.CODE
    is_open &= among(function, parted)
    sites, following = turns.sites[calls[is_open]], following[is_open]
    if not len(sites):
        return
    is_branch = code.kinds == Kind.BRANCH
    callees = np.append(code.targets[is_branch], NOTHING)[position(code.sites[is_branch], sites)]
    returns = surely_return(flow, callees)
    pair.findings.fail_each(
        np.flatnonzero(returns),
        lambda row: (
            f"the call at {pair.old.place(sites[row])} returned into "
            f"{pair.old.place(code.starts[following[row]])}, which no longer follows it"
        ),
    )
    may_return = ~returns & ~never_return(flow, callees)
    pair.doubt(sites[may_return], "it ends in a call that may return, and what followed it no longer does")


def _compare_cases(pair: Pair) -> None:
    cases = pair.flow.cases
    pair.findings.count("jump table entries", len(cases.targets))
    wrong = np.flatnonzero(~pair.keeps_distance(cases.anchors, cases.targets))
    pair.findings.fail_each(
        wrong[np.unique(cases.dispatches[wrong], return_index=True)[1]],
        lambda row: (
            f"the jump table of {pair.old.place(cases.dispatches[row])} no longer reaches "
            f"{pair.old.place(cases.targets[row])}"
        ),
    )


def _compare_landing_pads(pair: Pair) -> None:
    """Only a function that is followed by what may be its own labels can have one outside itself."""
    code, flow, unwind = pair.old_code, pair.flow, pair.before.unwind
    function = code.holding(unwind.lsda_functions)
    may_be_label = np.append(~flow.has_unwinding & ~flow.is_called, False)
    rows = np.flatnonzero((function >= 0) & may_be_label[function + 1])
    tables = zip(unwind.lsda_functions[rows].tolist(), unwind.lsdas[rows].tolist())
    found = [(start, start + pad) for start, table in tables for pad in landing_pads(pair.old, table)]
    starts, pads = np.array(found, np.int64).reshape(-1, 2).T
    pair.findings.fail_each(
        distinct(starts[~pair.keeps_distance(starts, pads)]),
        lambda start: f"the exception table of {pair.old.place(start)} no longer reaches one of its landing pads",
    )


def runs_by_arithmetic(pair: Pair, chosen: Column) -> list[Column]:
    code, flow = pair.old_code, pair.flow
    chosen = chosen & (code.is_one_jump | ~flow.has_unwinding) & (flow.nature(code.starts) == Nature.CODE)
    return list(indexed_runs(code, ~flow.has_unwinding & ~flow.is_named, chosen))


def _compare_indexed_runs(pair: Pair) -> None:
    code, flow = pair.old_code, pair.flow
    may_be_slot = code.is_one_jump | (~flow.has_unwinding & ~flow.is_named)
    has_company = np.roll(may_be_slot, -1) | (code.is_one_jump & np.roll(code.is_one_jump, 1))
    runs = [code.starts[run] for run in runs_by_arithmetic(pair, has_company)]
    pair.findings.fail_each(
        [run for run in runs if len(distinct(pair.matching.entry(run) - run)) > 1],
        lambda run: f"the {len(run):,} entries from {pair.old.place(run[0])} are found by arithmetic, and were parted",
    )


def _compare_trampoline_pages(pair: Pair) -> None:
    """They work only in a copy of the whole page, so each must keep its bytes and its place in the page."""
    sites = pair.flow.trampolines
    sites = sites[pair.is_matched(sites)]
    moves = pair.matching.body(sites) - sites
    is_apart = (np.diff(moves, prepend=moves[:1]) != 0) & (np.diff(sites, prepend=sites[:1]) < PAGE)
    wrong = sites[(moves % PAGE != 0) | is_apart | pair.bytes_differ(sites, np.full(len(sites), 8))]
    pair.findings.fail_each(
        wrong[np.diff(wrong, prepend=-PAGE) >= PAGE],
        lambda at: f"the trampoline at {pair.old.place(at)} changed, or lost its place in its page",
    )


def _note_orphans(pair: Pair) -> None:
    """What nothing names is dead, or is reached in a way that was not understood."""
    code, flow = pair.old_code, pair.flow
    is_orphan = ~flow.is_named & ~flow.has_unwinding & ~code.mask(flow.cases.targets) & (code.ends > code.starts)
    symbols = pair.old.symbols[pair.old.defined]
    is_orphan &= ~among(code.starts, symbols["value"][symbols["type"] & (N_EXT | N_PEXT) != 0])
    rows = np.flatnonzero(is_orphan & (flow.nature(code.starts) == Nature.CODE))
    rows = rows[(rows > 0) & ~pair.keeps_distance(code.starts[rows - 1], code.starts[rows])]
    sizes = code.limits - code.starts
    is_like_a_slot = (sizes[rows] == sizes[rows - 1]) & among(code.starts[rows - 1], flow.taken)
    pair.doubt(
        code.starts[rows[flow.jumps_indirectly[rows - 1] | is_like_a_slot]],
        "nothing refers to it, and it was parted from code that may compute its address",
    )


def _note_lone_branches(pair: Pair) -> None:
    """One word after a call that never returns may be a constant, which is likeliest to read as a short branch."""
    code, flow = pair.old_code, pair.flow
    after_call = among(code.starts, code.turns.ends[code.turns.kinds == Turn.CALL])
    is_near = (code.kinds == Kind.BRANCH) & (np.abs(code.targets - code.sites) < PAGE)
    is_lone = among(code.starts, code.sites[is_near]) & (code.ends - code.starts <= JMP_SIZE)
    is_bare = ~flow.has_unwinding & ~np.roll(flow.has_unwinding, 1) & ~among(code.starts, flow.branch_targets)
    starts = code.starts[after_call & is_lone & is_bare & pair.is_matched(code.starts)]
    is_patched = pair.bytes_differ(starts, code.ends[code.holding(starts)] - starts)
    pair.doubt(starts[is_patched], "it was patched as a branch, and may be a constant")


def _note_other_code(pair: Pair) -> None:
    code = pair.old_code
    rows = np.flatnonzero((code.kinds == Kind.BRANCH) & (code.holding(code.targets) < 0))
    is_elsewhere = inside([(s.start, s.end) for s in pair.old.sections if not s.is_code], code.targets[rows])
    sites = code.sites[rows[is_elsewhere]]
    pair.doubt(sites[pair.flow.reach.includes(sites)], "it branches into a section that was compared as data")
