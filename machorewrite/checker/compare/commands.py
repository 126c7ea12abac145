"""The header, segments, sections and other load commands say what they said, or differ in a way that is listed."""

from collections import Counter

import numpy as np

from ...support import counted, shown
from ..added.weak import MH_BINDS_TO_WEAK, has_weak_lookups
from ..readers import column, delta
from ..readers.binary import SECTION_TYPE, SG_READ_ONLY, Binary
from ..readers.container import DYLD_INFOS, DYLIBS, LC, OLD_VERSIONS, Command
from ..readers.unwind import EH_FRAME, UNWIND_INFO
from .encryption import compare_encryption
from .pair import Pair

_JUDGED_ELSEWHERE = (
    *(LC.SEGMENT_64, LC.SYMTAB, LC.DYSYMTAB, LC.FUNCTION_STARTS, LC.DATA_IN_CODE, LC.UUID, LC.CODE_SIGNATURE),
    *(*DYLD_INFOS, LC.DYLD_CHAINED_FIXUPS, LC.DYLD_EXPORTS_TRIE, *DYLIBS, *OLD_VERSIONS, LC.BUILD_VERSION),
    *(LC.ENCRYPTION_INFO_64, LC.FUNCTION_VARIANTS, LC.FUNCTION_VARIANT_FIXUPS, LC.DYLIB_CODE_SIGN_DRS),
    LC.LAZY_LOAD_DYLIB_INFO,
)
_MAY_BE_DROPPED = (LC.SOURCE_VERSION, LC.SEGMENT_SPLIT_INFO, LC.ATOM_INFO, LC.LINKER_OPTIMIZATION_HINT)
_POINT_AT_A_TABLE = (*_MAY_BE_DROPPED[1:], LC.TWOLEVEL_HINTS)
_UNREAD_TABLES = ("local relocations", "external relocations", "function variants", "variant fixups", "two-level hints")
_STALE_ONCE_MOVED = ("split info", "atom info", "optimization hints")
_MH_NOUNDEFS = 0x1
_IDENTITY = slice(0, 16)  # Magic, CPU, subtype and file type.


def compare_commands(pair: Pair) -> None:
    old, new, findings = pair.old, pair.new, pair.findings
    free_flags = _MH_NOUNDEFS | (0 if has_weak_lookups(pair) else old.flags & MH_BINDS_TO_WEAK)
    if old.data[_IDENTITY] != new.data[_IDENTITY] or (old.flags ^ new.flags) & ~free_flags or old.base != new.base:
        findings.faults.append("the Mach header's CPU, file type, flags or address changed")
    before, after = old.all(*DYLIBS), new.all(*DYLIBS)
    if before != after[: len(before)]:
        findings.faults.append("the libraries that it links, or their order, changed")
    findings.changes += [f"library added: {shown(command.string)}" for command in after[len(before) :]]
    was, now = _others(old), _others(new)
    for command in was - now:
        (findings.changes if command.kind in _MAY_BE_DROPPED else findings.faults).append(f"{command.name} is gone")
    findings.faults += [f"{command.name} is new, or changed" for command in now - was]
    _compare_dyld_lazy_loads(pair)
    _compare_versions(pair)
    _compare_sections(pair)
    compare_encryption(pair)
    _compare_unread_tables(pair)
    if old.table("signature") != new.table("signature"):
        findings.changes.append("signed anew" if "signature" in new.tables else "signature dropped")


def _others(binary: Binary) -> Counter[Command]:
    def without_addresses(command: Command) -> Command:
        counter = 16 + 8 * (32 if binary.is_arm else 16)
        at = {LC.MAIN: 8, LC.ROUTINES_64: 8, LC.UNIXTHREAD: counter, **dict.fromkeys(_POINT_AT_A_TABLE, 8)}.get(
            command.kind
        )  # type: ignore[call-overload]
        return command._replace(data=command.data[:at] + command.data[at + 8 :]) if at else command

    return Counter(without_addresses(command) for command in binary.commands if command.kind not in _JUDGED_ELSEWHERE)


def _compare_dyld_lazy_loads(pair: Pair) -> None:
    """Their chains are compared as data."""
    expected = []
    for load in pair.before.dyld_lazy_loads:
        flag, chain = pair.layout.moved(column([load.flag, load.chain])).tolist()
        expected.append(load._replace(flag=flag, chain=chain))
    for path in sorted({load.path for load in set(expected) ^ set(pair.after.dyld_lazy_loads)}):
        pair.findings.faults.append(f"the record by which dyld loads {shown(path)} on first use changed")


def _compare_versions(pair: Pair) -> None:
    def written(version: int) -> str:
        return f"{version >> 16}.{version >> 8 & 0xFF}" + (f".{version & 0xFF}" if version & 0xFF else "")

    before, after = pair.old.versions, pair.new.versions
    # An Intel simulator has a platform of its own only in LC_BUILD_VERSION.
    devices = {} if pair.old.is_arm else {7: 2, 8: 3, 9: 4}
    was, now = ([(devices.get(platform, platform), sdk) for platform, _, sdk in side] for side in (before, after))
    if was != now:
        pair.findings.faults.append("its platform or SDK changed")
    for (_, old, _), (_, new, _) in zip(before, after):
        if old != new:
            pair.findings.changes.append(f"minimum OS changed from {written(old)} to {written(new)}")


def _compare_sections(pair: Pair) -> None:
    layout, findings = pair.layout, pair.findings
    findings.faults += [f"{s.name} is gone" for s in layout.lost if not s.holds_initializers]
    findings.changes += [f"section added: {s.name}, {counted(s.size, 'byte')}" for s in layout.added]
    if layout.shift:
        findings.changes.append(f"contents shifted up by {layout.shift:#x}")
    for old, new in layout.pairs:
        written_out = old.is_zero_fill and new.flags == old.flags & ~SECTION_TYPE
        has_other_flags = old.flags != new.flags and not written_out and not old.holds_initializers
        if has_other_flags or old.reserved[1] != new.reserved[1]:
            findings.faults.append(f"the type or attributes of {old.name} changed")
        a, b = old.segment, new.segment
        if (a.name, a.protection, a.most_protection) != (b.name, b.protection, b.most_protection) or (
            b.flags != a.flags and b.flags != a.flags & ~SG_READ_ONLY
        ):
            findings.faults.append(f"the segment of {old.name} changed its name, protection or flags")
        if old.name not in (UNWIND_INFO, EH_FRAME) and not old.holds_initializers:
            if old.size and delta(old, new) % (1 << min(old.alignment, 14)):
                findings.faults.append(f"{old.name} lost its alignment")
            if delta(old, new) != layout.shift:
                findings.changes.append(f"{old.name} moved by {delta(old, new):+#x}")
    names = {segment.name for segment in pair.new.segments}
    findings.faults += [f"{segment.name} is gone" for segment in pair.old.segments if segment.name not in names]


def _compare_unread_tables(pair: Pair) -> None:
    old, new, findings = pair.old, pair.new, pair.findings
    points = np.append(pair.old_code.starts, column(section.start for section in old.sections if section.is_code))
    has_moved = bool(pair.copies or (pair.matching.body(points) != points).any())
    for name in _UNREAD_TABLES:
        if old.table(name) != new.table(name) or (has_moved and name in old.tables):
            findings.faults.append(f"its {name} changed or its code moved, and they cannot be compared")
    for name in _STALE_ONCE_MOVED:
        if name in new.tables and (has_moved or old.table(name) != new.table(name)):
            findings.faults.append(f"its {name} no longer describe its code")
    if old.all(LC.UUID) != new.all(LC.UUID):
        findings.changes.append("new UUID")
    elif has_moved and old.all(LC.UUID):
        findings.faults.append("code moved and the UUID did not change, so the old dSYM would give wrong names")
