"""Proves each newly deferred `+load`, and takes its gate out again.

The method is recovered from the gate's entry alone. So if the file then matches the original, the gate and its replay
call the right code.
"""

import re
import struct

from ...support import shown
from ..findings import Expectations, Findings, addresses_named, spellings
from ..readers import Section, Side, column, inside, position
from ..readers.binary import MH_TWOLEVEL, SG_READ_ONLY, WRITE
from ..readers.fixups import Import
from ..readers.loads import CATEGORY_CLASS, LoadSite, load_sites, pointer, put_back, string
from ..readers.unwind import UNWIND_INFO
from .gate_code import replay_frame, routine_behind

TABLE, _TASKS = "__DATA,__startup_loads", "__DATA,__startup_tasks"
_FORMAT, _MUTEX, _RECURSIVE, _ENTRIES = 1, 40, 0x32AAABA2, 104
_SIZE, _OWNER, _METHOD, _STAGE, _TASK = 40, 8, 16, 24, 32
LIBSYSTEM, _LIBOBJC, _FLAT = b"/usr/lib/libSystem.B.dylib", b"/usr/lib/libobjc.A.dylib", -2
_IMPORTS = {
    8: (b"_pthread_mutex_lock", LIBSYSTEM),
    16: (b"_pthread_mutex_unlock", LIBSYSTEM),
    24: (b"_objc_autoreleasePoolPush", _LIBOBJC),
    32: (b"_objc_autoreleasePoolPop", _LIBOBJC),
}
_SIGNED_AS_FUNCTION = 1 << 27


def take_out_gates(before: Side, after: Side, expected: Expectations, findings: Findings) -> None:
    if not (table := after.binary.section(TABLE)):
        return
    old_table, old_loads, loads = before.binary.section(TABLE), load_sites(before), load_sites(after)
    if len(old_loads) != len(loads) or not _is_sound(after, table, len(loads), expected, is_new=not old_table):
        findings.faults.append(f"{TABLE} does not fit the code that reads it, or the image's +load methods")
        return
    entries = range(table.start + _ENTRIES, table.end, _SIZE)
    methods, proved = {}, []
    for old, load, entry in zip(old_loads, loads, entries):
        if old_table and pointer(before, old_table.start + entry - table.start + _METHOD):
            continue
        if not (method := pointer(after, entry + _METHOD)):
            if any(after.binary.read(entry, _SIZE)) or inside([(entry, entry + _SIZE)], after.fixups.all_slots).any():
                findings.faults.append(f"the entry of {shown(load.name)} in {TABLE} is only partly filled in")
            continue
        name, stage = shown(load.name), shown(string(after, entry + _STAGE))
        if fault := _fault(after, table, load, entry):
            findings.faults.append(f"{name} is deferred, but {fault}")
        elif texts := [text for text, given in expected.deferred.items() if _names(before, given, old)]:
            for text in texts:
                expected.meet(text)
            findings.changes.append(f"{name} deferred to stage {stage}")
        else:
            findings.faults.append(f"{name} no longer runs at launch. If it was deferred on purpose, give --expect "
                                   f"'{name}'")  # fmt: skip
        methods[load] = method
        proved.append(entry)
    findings.count("deferred +load methods", len(proved))
    put_back(after, methods)
    if old_table and proved:
        _blank(after, table, proved)


def _names(before: Side, given: str, load: LoadSite) -> bool:
    """Folded methods share an address, so a symbol counts only for a category that was merged into this class."""
    if not (method := re.fullmatch(r"\+?\[(.*)load\]", re.sub(r"\s", "", given))):
        return load.target in addresses_named(before.binary, given)
    name = spellings(symbol := f"+[{method[1]} load]")[0]
    is_kin = name.startswith(re.split(rb"[( ]", load.name)[0] + b"(")
    return name == load.name or (is_kin and load.target in addresses_named(before.binary, symbol))


def _is_sound(side: Side, table: Section, count: int, expected: Expectations, is_new: bool) -> bool:
    binary = side.binary
    if table.size != _ENTRIES + _SIZE * count or table.start % 8:
        return False
    if not is_new:  # The plain comparison covers the rest.
        return True
    header, rebound = binary.read(table.start, _ENTRIES), [old for old, _ in expected.rebinds.values()]
    return (
        bool(table.segment.protection & WRITE)
        and not table.segment.flags & SG_READ_ONLY
        and header[:8] == struct.pack("<2I", _FORMAT, count)
        and header[_MUTEX:] == struct.pack("<Q56x", _RECURSIVE)
        and not inside([(table.start + _MUTEX, table.start + _ENTRIES)], side.fixups.all_slots).any()
        and all(
            is_import(side, side.fixups.binds.get(table.start + offset), name, library)
            or any(name in spellings(old) for old in rebound)
            for offset, (name, library) in _IMPORTS.items()
        )
    )


def is_import(side: Side, found: Import | None, name: bytes, library: bytes) -> bool:
    binary = side.binary
    if not found or library not in binary.libraries:
        return False
    ordinal = binary.libraries.index(library) + 1 if binary.flags & MH_TWOLEVEL else _FLAT
    return (found.name, found.ordinal, found.addend, found.signing) == (name, ordinal, 0, _function_signing(side))


def _function_signing(side: Side) -> int:
    return _SIGNED_AS_FUNCTION if side.binary.arch == "arm64e" else 0


def _fault(side: Side, table: Section, load: LoadSite, entry: int) -> str | None:
    binary, fixups, task = side.binary, side.fixups, pointer(side, entry + _TASK)
    if any(binary.read(entry, 8)) or position(fixups.all_slots, column([entry]))[0] >= 0:
        return "its gate does not start out closed"
    bound = fixups.binds.get(load.category + CATEGORY_CLASS) if load.category else None
    owner = pointer(side, entry + _OWNER), fixups.binds.get(entry + _OWNER)
    if owner != (load.owner, bound and bound._replace(signing=0)):
        return "its gate waits for another class"
    rows = position(fixups.slots, entry + column([_OWNER, _METHOD, _STAGE])).tolist()
    if [int(fixups.extras[row]) if row >= 0 else 0 for row in rows] != [0, _function_signing(side), 0]:
        return "a pointer in its entry is tagged, or wrongly signed"
    if not routine_behind(binary, load.target, "gate", entry, table.start):
        return "its method list does not lead to a gate for it"
    if not (replay := routine_behind(binary, task, "replay", entry, table.start)):
        return "its task does not make the held call"
    frames = side.unwind.at(column([replay[0], replay[-1]])).encoding
    if (unwind := binary.section(UNWIND_INFO)) and unwind.size and (frames != replay_frame(binary)).any():
        return "its task's frame cannot be unwound"
    return _stage_fault(side, table, entry, task)


def _stage_fault(side: Side, table: Section, entry: int, task: int) -> str | None:
    """The replay knows a stage by its pointer."""
    stage, slots = string(side, entry + _STAGE), range(table.start + _ENTRIES + _STAGE, table.end, _SIZE)
    if not stage or len({pointer(side, slot) for slot in slots if string(side, slot) == stage}) > 1:
        return "its stage has no name, or two pointers"
    records = side.fixups.slots[side.fixups.targets == task]
    if not len(records := records[~inside([(table.start, table.end)], records)]):
        return "no task record runs it"
    # Only the built-in layout is known to hold the stage just before the function.
    staged = [(s.start, s.end) for s in side.binary.sections if s.name == _TASKS]
    if any(string(side, slot - 8) != stage for slot in records[inside(staged, records)].tolist()):
        return "its task record has another stage"
    return None


def _blank(side: Side, table: Section, entries: list[int]) -> None:
    """The original has the table too, with these entries empty."""
    data, fixups, ranges = bytearray(side.binary.data), side.fixups, [(entry, entry + _SIZE) for entry in entries]
    for entry in entries:
        offset = table.segment.offset + entry - table.segment.start
        data[offset : offset + _SIZE] = bytes(_SIZE)
        fixups.binds.pop(entry + _OWNER, None)
    side.binary.data = bytes(data)
    kept = ~inside(ranges, fixups.slots)
    fixups.slots, fixups.targets, fixups.extras = fixups.slots[kept], fixups.targets[kept], fixups.extras[kept]
    fixups.all_slots = fixups.all_slots[~inside(ranges, fixups.all_slots)]
