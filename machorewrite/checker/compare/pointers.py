"""Fixups, initializers, entry points and exports reach the same things."""

from collections import Counter
from functools import cache

import numpy as np

from ...support import counted, shown
from ..added.weak import resolved_slots
from ..findings import addresses_named, spellings
from ..readers import Column, Side, column, inside, position, without
from ..readers.arrays import signed
from ..readers.fixups import ADDRESS_BITS, WEAK_LOOKUP, Import
from .pair import Pair


def compare_fixups(pair: Pair) -> None:
    old, new, findings = pair.before.fixups, pair.after.fixups, pair.findings
    if old.form != new.form:
        findings.changes.append(f"fixups converted from {old.form} to {new.form}")
    findings.count("fixups", len(old.all_slots))
    _compare_rebases(pair)
    _compare_binds(pair)
    fresh = without(_ordinary(pair.after, new.all_slots), pair.layout.moved(old.all_slots))
    room = [(b.start + a.size, b.end) for a, b in pair.layout.pairs if not a.is_code]
    is_added = inside([*room, *((section.start, section.end) for section in pair.layout.added)], fresh)
    findings.fail_each(fresh[~is_added], lambda slot: f"there is a new fixup at {pair.new.place(slot)}")
    if is_added.any():
        findings.changes.append(f"{counted(int(is_added.sum()), 'fixup')} added")


def _ordinary(side: Side, slots: Column) -> Column:
    return slots[~inside([(s.start, s.end) for s in side.binary.sections if s.holds_initializers], slots)]


def _compare_rebases(pair: Pair) -> None:
    old, new, findings = pair.before.fixups, pair.after.fixups, pair.findings
    slots = _ordinary(pair.before, old.slots)
    others = position(new.slots, pair.layout.moved(slots))
    findings.fail_each(slots[others < 0], lambda slot: f"the pointer at {pair.old.place(slot)} is no longer rebased")
    slots, others = slots[others >= 0], others[others >= 0]
    rows = position(old.slots, slots)
    before, after = old.targets[rows], new.targets[others]
    findings.fail_each(
        np.flatnonzero(pair.matching.entry(before) != after),
        lambda row: pair.misled(f"the pointer at {pair.old.place(slots[row])}", before[row], after[row]),
    )
    findings.fail_each(
        slots[old.extras[rows] != new.extras[others]],
        lambda slot: f"the top byte or the signing of the pointer at {pair.old.place(slot)} changed",
    )


def _meaning(target: Import) -> Import:
    # Whether a weak definition may be missing is said differently by opcodes and by chains.
    return target._replace(may_be_missing=False) if target.ordinal == WEAK_LOOKUP else target


def _compare_binds(pair: Pair) -> None:
    old, new = pair.before.fixups, pair.after.fixups
    resolved = resolved_slots(pair)
    slots, faults = _ordinary(pair.before, column(old.binds)), []
    rebound: Counter[str] = Counter()
    fallbacks: list[tuple[int, int, int]] = []

    @cache
    def entries(name: str) -> set[int]:
        known = pair.matching.entry(column(addresses_named(pair.old, name))).tolist()
        return set(known) or addresses_named(pair.new, name)

    def declared(was: Import, moved: int) -> str | None:
        (row,) = position(new.slots, column([moved]))
        for text, (name, replacement) in pair.expected.rebinds.items():
            if was.name not in spellings(name):
                continue
            if (now := new.binds.get(moved)) and now.name in spellings(replacement) and now.addend == was.addend:
                return text
            if row >= 0 and signed(new.value(row) - was.addend, 64) in entries(replacement):
                return text
        return None

    for slot, moved in zip(slots.tolist(), pair.layout.moved(slots).tolist()):
        was, now = old.binds[slot], new.binds.get(moved)
        if not now or (was != now and _meaning(was) != _meaning(now)):
            if text := declared(was, moved):
                rebound[text] += 1
            elif slot not in resolved:
                faults.append((slot, moved))
        elif moved in new.lazy_entries and new.lazy_entries[moved] != old.lazy_entries.get(slot):
            pair.findings.faults.append(f"the stub helper of {was} no longer finds its lazy bind")
        elif new.fallback_binds.get(moved, was) != old.fallback_binds.get(slot, new.fallback_binds.get(moved, was)):
            if old.form == new.form:
                pair.findings.faults.append(f"the bind under the weak bind at {pair.old.place(slot)} changed")
        elif moved in new.fallback_rebases and slot in old.fallback_rebases:
            fallbacks.append((slot, old.fallback_rebases[slot], new.fallback_rebases[moved]))
        elif moved in new.fallback_rebases and (export := pair.old.exports.get(was.name)) and export.addresses:
            fallbacks.append((slot, export.addresses[0] + was.addend & ADDRESS_BITS, new.fallback_rebases[moved]))
        elif moved in new.lazy_entries and slot in old.fallback_rebases:
            pair.findings.faults.append(f"the lazy pointer to {was} no longer leads to its stub helper")

    def describe(slots: tuple[int, int]) -> str:
        (row,), was = position(new.slots, column(slots[1:])), old.binds[slots[0]]
        now = new.binds.get(slots[1]) or (pair.new.place(new.targets[row]) if row >= 0 else "nothing")
        advice = f"If it was rebound on purpose, give --expect {shown(was.name)}=NEW"
        return f"the pointer at {pair.old.place(slots[0])} was bound to {was}, and now reaches {now}. {advice}"

    pair.findings.fail_each(faults, describe)
    held = np.array(fallbacks, np.int64).reshape(-1, 3)
    pair.findings.fail_each(
        held[pair.matching.entry(held[:, 1]) != held[:, 2]],
        lambda row: pair.misled(f"until it is bound, the pointer at {pair.old.place(row[0])}", row[1], row[2]),
    )
    for text, count in rebound.items():
        pair.expected.meet(text)
        name, replacement = map(shown, pair.expected.rebinds[text])
        pair.findings.changes.append(f"{name} rebound to {replacement} in {counted(count, 'slot')}")


def compare_initializers(pair: Pair) -> None:
    findings, matching = pair.findings, pair.matching
    before = column(pair.before.fixups.initializers())
    after = column(pair.after.fixups.initializers())
    findings.count("initializers", len(before))
    is_added = np.isin(pair.new_code.holding(after), matching.added())
    if is_added.any():
        findings.changes.append(f"{counted(int(is_added.sum()), 'initializer')} added")
    deferred = {at: text for text, name in pair.expected.deferred.items() for at in addresses_named(pair.old, name)}
    remaining, missing = after[~is_added].tolist()[::-1], []
    for old, *same in zip(before.tolist(), matching.body(before).tolist(), matching.entry(before).tolist()):
        if remaining and (remaining[-1] in same or matching.is_copy(column([old]), column(remaining[-1:]))[0]):
            remaining.pop()
        elif old in deferred:
            pair.expected.meet(deferred[old])
            findings.changes.append(f"the initializer {pair.old.place(old)} deferred")
        else:
            missing.append(old)
    findings.fail_each(
        missing,
        lambda at: (
            f"the initializer {pair.old.place(at)} no longer runs in its turn. "
            f"If it was deferred on purpose, give --expect {at:#x}"
        ),
    )
    findings.fail_each(remaining, lambda at: f"{pair.new.place(at)} now runs as an initializer, or out of turn")
    for was, now in zip(pair.old.entry_points, pair.new.entry_points):
        if not pair.calls_same(column([was]), column([now])).all():
            findings.faults.append(pair.misled("the entry point", was, now))


def compare_exports(pair: Pair) -> None:
    old, new, findings = pair.old.exports, pair.new.exports, pair.findings
    findings.count("exports", len(old))
    findings.fail_each(sorted(old.keys() ^ new.keys()), lambda name: f"only one of the files exports {shown(name)}")
    shared = [name for name in old if name in new]
    findings.fail_each(
        [name for name in shared if old[name].rest != new[name].rest], lambda name: f"the export {shown(name)} changed"
    )
    rows = [(name, *both) for name in shared for both in zip(old[name].addresses, new[name].addresses)]
    wrong = pair.matching.entry(column(row[1] for row in rows)) != column(row[2] for row in rows)
    findings.fail_each(np.flatnonzero(wrong), lambda i: pair.misled(f"the export {shown(rows[i][0])}", *rows[i][1:]))
