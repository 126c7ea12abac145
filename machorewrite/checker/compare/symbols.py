"""Symbols still name the same things."""

import numpy as np

from ...support import counted, shown, some
from ..findings import spellings
from ..readers import among, column, inside, without
from ..readers.binary import N_EXT, N_SECT, N_STAB, N_TYPE
from .pair import Pair

_N_FUN, _N_STSYM = 0x24, 0x26


def compare_symbols(pair: Pair) -> None:
    old, new, findings = pair.old, pair.new, pair.findings
    before, after = old.symbols[pair.old_symbols], new.symbols[pair.new_symbols]
    rebound = {name for both in pair.expected.rebinds.values() for text in both for name in spellings(text)}
    in_section = (before["type"] & (N_STAB | N_TYPE) == N_SECT) | np.isin(before["type"], (_N_FUN, _N_STSYM))
    in_section &= before["section"] != 0
    follows, is_same = pair.matching.body(before["value"]) == after["value"], before["value"] == after["value"]
    is_copy = pair.matching.is_copy(before["value"], after["value"])
    # Each body of a function that was copied has its name. What other images can see must be its one address.
    is_shown = before["type"] & (N_STAB | N_EXT) == N_EXT
    is_held = is_shown & among(before["value"], pair.matching.addressed_in_copy)
    follows = np.where(is_held, pair.matching.entry(before["value"]) == after["value"], follows | is_copy)
    good = np.where(in_section, follows, is_same | (follows & (before["type"] & N_STAB != 0)))
    numbers = {section: index + 1 for index, section in enumerate(new.sections)}
    partners = dict(pair.layout.pairs)
    renumbered = column(
        [0, *(numbers.get(partners.get(s, s), 0) for s in old.sections), *range(len(old.sections) + 1, 256)]
    )
    good &= (before["type"] == after["type"]) & (before["desc"] == after["desc"])
    copies = pair.copies.section if pair.copies else None
    number = next((index for each, index in numbers.items() if copies and each.name == copies.name), 0)
    section = np.where(is_copy, number, renumbered[before["section"]])
    # The Mach header's symbol claims the first section, whichever that is.
    good &= ~in_section | (section == after["section"]) | (section == 0) | (before["value"] == old.base)
    wrong = [
        index
        for index in pair.old_symbols[~good].tolist()
        if old.names[index] not in rebound or old.symbols["section"][index]
    ]
    findings.fail_each(wrong, lambda index: f"the symbol {shown(old.names[index])} no longer names the same thing")
    findings.count("symbols", len(before))
    lost = without(np.arange(len(old.symbols)), pair.old_symbols)
    is_external = old.symbols["type"][lost] & (N_STAB | N_EXT) == N_EXT
    findings.fail_each(
        [old.names[index] for index in lost[is_external] if old.names[index] not in rebound],
        lambda name: f"the symbol {shown(name)} is gone",
    )
    if count := int((~is_external).sum()):
        findings.warnings.append(f"it lost {counted(count, 'local symbol')}, as it would to strip")
    added = without(np.arange(len(new.symbols)), pair.new_symbols)
    if copies:
        names = {
            new.names[index] for index in np.flatnonzero(inside([(copies.start, copies.end)], new.symbols["value"]))
        }
        added = column(index for index in added.tolist() if new.names[index] not in names)
    if len(added):
        findings.changes.append(f"symbols added: {some([shown(new.names[index]) for index in added])}")
    for a, b in pair.layout.pairs:
        was, now = old.indirect_names(a), new.indirect_names(b)
        if len(now) < len(was) or any(name != other and name not in rebound for name, other in zip(was, now)):
            findings.faults.append(f"the indirect symbols of {a.name} changed")
