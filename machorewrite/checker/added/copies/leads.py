"""Finds what leads into the copies, and where each of those references led in the original.

None of it is trusted. Each pair is then walked, so a reference that leads to the wrong place fails there.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...compare.pair import Pair
from ...decoding.references import Kind
from ...readers import Column, Section, column, inside, joined, position, relative


class Leads(NamedTuple):
    before: Column
    after: Column


def leads(pair: Pair, section: Section) -> tuple[Leads, Leads, Leads]:
    """Those that only call, the addresses that instructions form, and the addresses that data holds."""

    def into_copies(found: list[Leads]) -> Leads:
        before, after = joined(each.before for each in found), joined(each.after for each in found)
        kept = inside([(section.start, section.end)], after) & (pair.old_code.holding(before) >= 0)
        return Leads(before[kept], after[kept])

    return (
        into_copies([_in_code(pair, Kind.BRANCH), *_started(pair)]),
        into_copies([_in_code(pair, Kind.ADDRESS)]),
        into_copies(list(_in_data(pair))),
    )


def _in_code(pair: Pair, kind: Kind) -> Leads:
    old, new, partner = pair.old_code, pair.new_code, pair.matching.partner
    functions = np.flatnonzero(np.append(new.shapes, -1)[partner] == old.shapes)
    rows, others = old.references(functions), new.references(partner[functions])
    chosen = old.kinds[rows] == kind
    return Leads(old.targets[rows[chosen]], new.targets[others[chosen]])


def _started(pair: Pair) -> Iterator[Leads]:
    for before, after in (
        (pair.old.entry_points, pair.new.entry_points),
        ([] if pair.expected.deferred else pair.before.fixups.initializers(), pair.after.fixups.initializers()),
    ):
        if len(before) == len(after):
            yield Leads(column(before), column(after))


def _in_data(pair: Pair) -> Iterator[Leads]:
    old, new, moved = pair.before.fixups, pair.after.fixups, pair.layout.moved
    rows = position(new.slots, moved(old.slots))
    kept = (rows >= 0) & ~inside([(s.start, s.end) for s in pair.old.sections if s.holds_initializers], old.slots)
    yield Leads(old.targets[kept], new.targets[rows[kept]])
    slots = moved(column(old.fallback_rebases)).tolist()
    yield Leads(column(old.fallback_rebases.values()), column(new.fallback_rebases.get(slot, 0) for slot in slots))
    exports = [
        (export, pair.new.exports[name]) for name, export in pair.old.exports.items() if name in pair.new.exports
    ]
    both = [each for a, b in exports for each in zip(a.addresses, b.addresses)]
    yield Leads(column(a for a, _ in both), column(b for _, b in both))
    for a, b in pair.layout.pairs:
        if len(offsets := pair.relative_fields.get(a, column())):
            yield Leads(relative.targets_at(pair.old, a, offsets), relative.targets_at(pair.new, b, offsets))


def namesakes(pair: Pair, section: Section) -> Iterator[tuple[int, bytes, list[int]]]:
    """Each symbol among the copies, with every place outside them that has its name."""
    defined, names = pair.new.defined, pair.new.names
    values = pair.new.symbols["value"][defined]
    is_copy = inside([(section.start, section.end)], values)
    places: dict[bytes, list[int]] = defaultdict(list)
    for index, value in zip(defined[~is_copy].tolist(), values[~is_copy].tolist()) if is_copy.any() else ():
        places[names[index]].append(value)
    for index, value in zip(defined[is_copy].tolist(), values[is_copy].tolist()):
        yield value, names[index], places[names[index]]
