"""An executable's lookup of a name that it exports may become a rebase: dyld's search starts at the executable."""

import re

from ...support import counted, shown, some
from ..compare.pair import Pair
from ..readers import column, position
from ..readers.arrays import signed
from ..readers.binary import MH_EXECUTE
from ..readers.fixups import WEAK_LOOKUP

MH_WEAK_DEFINES, MH_BINDS_TO_WEAK = 0x8000, 0x10000
_NEW_OR_DELETE = re.compile(rb"__Z[nd][wal]")


def resolved_slots(pair: Pair) -> set[int]:
    """The original's slots that are now rebased to the export that dyld would have found."""
    old, new = pair.before.fixups, pair.after.fixups
    if pair.old.filetype != MH_EXECUTE or not pair.old.flags & MH_WEAK_DEFINES:
        return set()
    own = {
        slot: (was, export.addresses[0])
        for slot, was in old.binds.items()
        if was.ordinal == WEAK_LOOKUP and (export := pair.old.exports.get(was.name)) and len(export.addresses) == 1
    }
    rows = position(new.slots, pair.layout.moved(column(own)))
    entries = pair.matching.entry(column(address for _, address in own.values()))
    resolved = {
        slot: was.name
        for (slot, (was, _)), row, entry in zip(own.items(), rows.tolist(), entries.tolist())
        if row >= 0
        and signed(new.value(row) - was.addend, 64) == entry
        and (int(new.extras[row]) & ~0xFF) == _signing(pair, slot)
    }
    names = sorted(set(resolved.values()))
    replaced = {name.encode(errors="surrogateescape") for name, _ in pair.expected.rebinds.values()}
    pair.findings.fail_each(
        [name for name in names if _NEW_OR_DELETE.match(name) and not {name, name[1:]} & replaced],
        lambda name: f"{shown(name)} is no longer looked up, so the system's libraries may keep their own",
    )
    if names:
        pair.findings.changes.append(
            f"{counted(len(names), 'weak lookup')} resolved to the executable's own, in "
            f"{counted(len(resolved), 'slot')}: {some(list(map(shown, names)), 3)}"
        )
    return set(resolved)


def _signing(pair: Pair, slot: int) -> int:
    old = pair.before.fixups
    return old.binds[slot].signing or old.fallback_signing.get(slot, 0)


def has_weak_lookups(pair: Pair) -> bool:
    return any(bind.ordinal == WEAK_LOOKUP for bind in pair.after.fixups.binds.values())
