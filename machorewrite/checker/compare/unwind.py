"""Every instruction unwinds as it did."""

import numpy as np

from ..readers import column, distinct, inside, joined
from ..readers.binary import S_SYMBOL_STUBS
from .pair import Pair

_STUBS = (",__stub_helper", ",__objc_stubs")


def compare_unwind(pair: Pair) -> None:
    _compare_compact(pair)
    before, after, findings = pair.before.frames, pair.after.frames, pair.findings
    if pair.copies:  # Theirs come last.
        section, after, added = pair.copies.section, after[: len(before)], after[len(before) :]
        findings.fail_each(
            [f for f in added if f.covers and not section.start <= f.target < f.target + f.covers <= section.end],
            lambda field: f"a new record of __eh_frame covers {pair.new.place(field.target)}, and more than copies",
        )
    if [field._replace(target=0) for field in before] != [field._replace(target=0) for field in after]:
        findings.faults.append("the records of __eh_frame changed")
        return
    was, now, lengths = (
        column(f.target for f in before),
        column(f.target for f in after),
        column(f.covers for f in before),
    )
    findings.count("unwind records", np.count_nonzero(lengths))
    findings.fail_each(
        np.flatnonzero(pair.matching.body(was) != now),
        lambda row: pair.misled(f"the pointer at __eh_frame+{before[row].offset:#x}", was[row], now[row]),
    )
    last = was + np.maximum(lengths - 1, 0)
    findings.fail_each(
        was[pair.matching.body(last) - pair.matching.body(was) != last - was],
        lambda start: f"one record of __eh_frame covers {pair.old.place(start)} and code that is now apart from it",
    )


def _compare_compact(pair: Pair) -> None:
    """Compares at each address where either file's answer can change."""
    old, new, matching = pair.old_code, pair.new_code, pair.matching
    owners = new.holding(pair.after.unwind.starts)
    known = np.append(matching.origin, -1)[owners] >= 0
    owners = owners[known]
    brought_back = pair.after.unwind.starts[known] - new.starts[owners] + old.starts[matching.origin[owners]]
    points = distinct(joined([old.starts, pair.before.unwind.starts, brought_back]))
    # Linkers let the last record run on into the stubs, which are never on the stack.
    stubs = [(s.start, s.end) for s in pair.old.sections if s.type == S_SYMBOL_STUBS or s.name.endswith(_STUBS)]
    points = points[~inside(stubs, points)]
    points = points[~np.isin(points + 1, pair.before.unwind.starts[-1:]) | np.isin(points, pair.old.starts)]
    functions = old.holding(points)
    points, functions = points[functions >= 0], functions[functions >= 0]
    points = points[(points < old.ends[functions]) & (matching.partner[functions] >= 0)]
    before, after = pair.before.unwind.at(points), pair.after.unwind.at(matching.body(points))
    wrong = before.encoding != after.encoding
    for was, now in zip(before[1:], after[1:]):
        wrong |= np.where(was != 0, matching.body(was), 0) != now
    pair.findings.count("unwind records", np.count_nonzero(before.encoding))

    def describe(row: int) -> str:
        was, now = (
            ", ".join(f"{name} {values[row]:#x}" for name, values in side._asdict().items() if values[row]) or "nothing"
            for side in (before, after)
        )
        return f"the unwind record of {pair.old.place(points[row])} changed from ({was}) to ({now})"

    pair.findings.fail_each(np.flatnonzero(wrong), describe)
