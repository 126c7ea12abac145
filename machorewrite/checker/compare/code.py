"""Each function has the same instructions, and each of its references reaches the same thing."""

import numpy as np

from ...support import counted
from ..control.flow import Nature
from ..decoding import arm64
from ..decoding.references import Kind
from ..readers import PAGE, Column, among, column, distinct, holder, in_both, inside, joined
from .pair import Pair

_NEIGHBOURHOOD, _WIDEST_LOAD_BITS = 64, 4
_NOUNS = {
    Kind.BRANCH: "the branch",
    Kind.ADDRESS: "the address",
    Kind.LOAD: "the access",
    Kind.PAGE: "the ADRP",
    Kind.FALL_THROUGH: "falling through",
}


def compare_code(pair: Pair) -> None:
    old, new, partner, findings = pair.old_code, pair.new_code, pair.matching.partner, pair.findings
    findings.count("functions", len(old))
    findings.fail_each(old.starts[partner < 0], lambda start: f"{pair.old.place(start)} is gone, or its code changed")
    paired = np.flatnonzero(partner >= 0)
    same = old.shapes[paired] == new.shapes[partner[paired]]
    findings.fail_each(paired[~same], lambda function: _changed(pair, function))
    _compare_references(pair, paired[same])
    _compare_marked_data(pair)
    _compare_constants(pair, paired[same])
    listed = pair.matching.body(pair.old.starts)
    findings.fail_each(listed[~np.isin(listed, pair.new.starts)], lambda at: f"{at:#x} is no longer a function start")
    for count, noun, what in (
        ((new.starts[partner[paired]] != pair.layout.moved(old.starts[paired])).sum(), "function", "moved"),
        (pair.matching.left_branch.sum(), "function", "left a branch at the old entry"),
        (len(pair.matching.added()), "function", "added"),
    ):
        if count:
            findings.changes.append(f"{counted(int(count), noun)} {what}")


def _changed(pair: Pair, function: int) -> str:
    before = pair.old_code.without_references(function, pair.layout.old_movable)
    after = pair.new_code.without_references(pair.matching.partner[function], pair.layout.new_movable)
    offset = next((at for at, (a, b) in enumerate(zip(before, after)) if a != b), min(len(before), len(after)) - 1)
    place = pair.old.place(pair.old_code.starts[function])
    return f"the instructions of {place} changed{_listings(pair, function, offset & ~3 if pair.old.is_arm else offset)}"


def _listings(pair: Pair, function: int, offset: int) -> str:
    lines = []
    for title, code, index in (
        ("original", pair.old_code, function),
        ("rewritten", pair.new_code, pair.matching.partner[function]),
    ):
        lines += [f"  {title}:", *(f"  {line}" for line in code.listing(index, int(code.starts[index] + offset)))]
    return "".join(f"\n{line}" for line in lines)


def _compare_references(pair: Pair, functions: Column) -> None:
    old, new, matching = pair.old_code, pair.new_code, pair.matching
    # Worked out before the columns below exist, so that the two peaks of memory do not add up.
    flow = pair.flow if old.counts[functions].any() else None
    rows, others = old.references(functions), new.references(matching.partner[functions])
    owners, kinds = np.repeat(functions, old.counts[functions]), old.kinds[rows]
    sites, before, new_sites, after = old.sites[rows], old.targets[rows], new.sites[others], new.targets[others]
    is_alike = kinds == new.kinds[others]
    del rows, others
    is_alike &= sites - old.starts[owners] == new_sites - new.starts[matching.partner[owners]]
    to_body, to_entry = matching.body(before) == after, matching.entry(before) == after
    is_own = to_body & (old.holding(before) == owners)
    if len(matching.addressed_in_copy):
        is_own &= ~among(before, matching.addressed_in_copy) | among(before, pair.flow.cases.anchors)
    good = np.where(kinds == Kind.ADDRESS, to_entry | is_own, to_body)
    good |= (kinds == Kind.BRANCH) & (to_entry | matching.is_copy(before, after))
    falls = kinds == Kind.FALL_THROUGH
    is_unchanged = before - sites == after - new_sites
    good[falls] = ((to_body | to_entry) & is_unchanged)[falls] | (old.holding(before[falls]) < 0)
    pages = np.flatnonzero(kinds == Kind.PAGE)
    good[pages] = _same_pages(pair, before[pages], after[pages])
    is_unchanged[pages] = before[pages] - (sites[pages] & -PAGE) == after[pages] - (new_sites[pages] & -PAGE)
    # An address with a large addend can lie outside the image, or in the load commands. It may keep its distance.
    good |= is_unchanged & ~inside([(s.start, s.end) for s in pair.old.segments if s.protection], before)
    good |= (before == after) & inside([(pair.old.base, pair.old.base + pair.old.header_size)], before)
    if flow:
        good |= _are_not_references(pair, sites, falls, good)
        # A run of constants may be long enough for a few to read as a whole function.
        for row in np.flatnonzero(~good & is_unchanged & ~falls & ~among(before, old.starts)):
            good[row] = _is_constant(pair, owners[row], int(sites[row]))
        assumed = sites[~is_unchanged & (holder(*flow.assumed, sites) >= 0)]
        pair.doubt(assumed, "bytes that no known path reaches were patched as instructions")
    good &= is_alike
    pair.findings.count("references", len(sites))

    def describe(row: int) -> str:
        what = f"{_NOUNS[Kind(kinds[row])]} at {pair.old.place(sites[row])}"
        return pair.misled(what, before[row], after[row]) + _listings(
            pair, owners[row], sites[row] - old.starts[owners[row]]
        )

    pair.findings.fail_each(np.flatnonzero(~good), describe)


def _are_not_references(pair: Pair, sites: Column, falls: Column, good: Column) -> Column:
    """Their bytes must stay as they are, which other checks see to."""
    nature = pair.flow.nature(sites)
    is_doubtful = (nature == Nature.DOUBTFUL) & ~falls
    pair.doubt(sites[is_doubtful & ~good], "it holds bytes that may be data, and that would be wrong as instructions")
    return (nature == Nature.DATA) | is_doubtful | among(sites, pair.flow.trampolines)


def _is_constant(pair: Pair, function: int, site: int) -> bool:
    start = max(site - _NEIGHBOURHOOD, int(pair.old_code.starts[function]))
    end = min(site + _NEIGHBOURHOOD, int(pair.old_code.ends[function]))
    return pair.old.is_arm and arm64.is_among_constants(pair.old.read(start, end - start))


def _same_pages(pair: Pair, before: Column, after: Column) -> Column:
    """A page of nothing but functions, whose users could not be found, must have moved as one."""
    old = pair.old_code
    good = pair.layout.moved_pages(before) == after
    for row in np.flatnonzero(inside([(start, end - PAGE + 1) for start, end in pair.layout.old_movable], before)):
        page = int(before[row])
        held = np.append(old.starts[(old.starts > page) & (old.starts < page + PAGE)], page)
        good[row] = (pair.matching.body(held) - held == after[row] - page).all()
    return good


def _compare_constants(pair: Pair, functions: Column) -> None:
    """Where code holds constants, zeros at the end are not padding, and alignment matters."""
    old, matching = pair.old_code, pair.matching
    loaded = old.targets[old.kinds == Kind.LOAD]
    if len(loaded):  # A constant can read as a load, and then its target means nothing.
        loaded = loaded[pair.flow.nature(old.sites[old.kinds == Kind.LOAD]) == Nature.CODE]
    loaded = distinct(loaded[np.isin(old.holding(loaded), functions)])
    # More alignment than a section declares is chance.
    declared = 1 << min(text.alignment, _WIDEST_LOAD_BITS) if (text := pair.old.section("__TEXT,__text")) else 1
    alignment = np.minimum(loaded & -loaded, declared)
    if len(loaded):
        alignment[pair.flow.reach.includes(loaded) & (loaded < old.ends[old.holding(loaded)])] = 1
    # C++ marks a virtual member pointer by its lowest bit.
    even = old.starts[functions][(old.starts[functions] % 2 == 0) & (declared > 1)]
    misaligned = joined([loaded[matching.body(loaded) % alignment != 0], even[matching.body(even) % 2 != 0]])
    pair.findings.fail_each(misaligned, lambda at: f"{pair.old.place(at)} lost its alignment")
    holders = in_both(old.holding(joined([loaded, old.taken_addresses()])), functions)
    holders = holders[old.limits[holders] > old.ends[holders]]
    is_loaded, cut = np.isin(holders, old.holding(loaded)), []
    for function, moved, is_read in zip(holders, matching.body(old.ends[holders]).tolist(), is_loaded):
        start, end, size = (
            int(old.starts[function]),
            int(old.ends[function]),
            int(old.limits[function] - old.ends[function]),
        )
        if pair.old.read(end, size) != pair.new.read(moved, size) and (
            is_read
            or (_is_constant(pair, function, end) and not arm64.is_jump_table(pair.old.read(start, end - start)))
        ):
            cut.append(start)
    pair.findings.fail_each(cut, lambda start: f"the constants in {pair.old.place(start)} lost their last bytes")


def _compare_marked_data(pair: Pair) -> None:
    marked = pair.old.data_in_code
    moved = pair.matching.body(column(start for start, _, _ in marked)).tolist()
    copies = range(pair.copies.section.start, pair.copies.section.end) if pair.copies else ()
    now = [entry for entry in pair.new.data_in_code if entry[0] not in copies]
    if sorted((at, *entry[1:]) for at, entry in zip(moved, marked)) != now:
        pair.findings.faults.append("LC_DATA_IN_CODE no longer marks the same bytes")
    changed = [
        old for (old, size, _), new in zip(marked, moved) if pair.old.read(old, size) != pair.new.read(new, size)
    ]
    pair.findings.fail_each(changed, lambda start: f"the data among instructions at {pair.old.place(start)} changed")
