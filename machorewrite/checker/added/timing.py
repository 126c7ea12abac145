"""Proves the wrappers of a timed binary, and points what names them back at the functions that they call.

Each function is recovered from the wrapper's own code and entry, never from the original. So if the binary without the
redirection matches the original, every wrapper calls the right function.
"""

import struct

import numpy as np

from ...support import counted
from ..findings import Findings
from ..readers import Binary, Section, Side, column, inside, position
from ..readers.binary import WRITE
from ..readers.container import LC
from ..readers.loads import load_sites, pointer, put_back
from .wrappers import entry_and_onward, past_branches, shared_code_fault

STATE = "__DATA,__time_state"
_FIRST_ENTRY, _ENTRY_SIZE, _WRAPPER, _NUMBER = 8, 24, 8, 16
_IMPORTS = (b"_clock_gettime_nsec_np", b"_pthread_self", b"_getenv", b"_getpid", b"_snprintf", b"_open", b"_write",
            b"_mmap", b"_close")  # fmt: skip
_BEFORE_THE_RECORDER, _TRACE = 16, 256
_TRACE_HEADER, _EVENT_SIZE, _FUNCTION_SIZE = struct.Struct("<8s2I16x4xIQ"), 32, 16
_TOP_BYTE, _SIGNED_PLAINLY = 0xFF, 1 << 27
# A program may compare the function pointers in these, or pass them arguments on the stack.
_NOT_FOR_TASKS = (",__const", ",__data", ",__got", ",__auth_got", ",__auth_ptr", ",__la_symbol_ptr", ",__objc_const",
                  ",__objc_data", ",__mod_term_func", ",__thread_init", ",__interpose")  # fmt: skip


def take_out_timing(before: Side, after: Side, findings: Findings) -> None:
    state = after.binary.section(STATE)
    if not state or before.binary.section(STATE):
        return
    (count,) = struct.unpack("<Q", after.binary.read(state.start, 8))
    entries = range(state.start + _FIRST_ENTRY, state.start + _FIRST_ENTRY + _ENTRY_SIZE * count, _ENTRY_SIZE)
    if fault := _state_fault(after, state, entries):
        findings.faults.append(f"{STATE} {fault}")
        return
    proved = _proved_wrappers(after, entries, findings)
    _put_back_in_code_lists(after, proved)
    _put_back_pointers(after, state, proved, findings)
    findings.count("wrappers", count)
    findings.changes.append(f"{counted(count, 'function')} timed")


def _state_fault(side: Side, state: Section, entries: range) -> str | None:
    """The recorder trusts these, so a wrong one would have it call or write somewhere else."""
    recorder = entries.stop + _BEFORE_THE_RECORDER
    if recorder + _TRACE + _TRACE_HEADER.size > state.end or not state.segment.protection & WRITE:
        return "is too small, or is not writable"
    for slot, name in zip(range(entries.stop, state.end, 8), _IMPORTS):
        bind = side.fixups.binds.get(slot)
        if not bind or (bind.name, bind.addend, bind.signing) != (name, 0, _function_signing(side.binary)):
            return f"does not import {name.decode()} where it is called"
    mapped, lock, size = struct.unpack("<3Q", side.binary.read(recorder + 56, 24))
    *kind, count, room, calls = _TRACE_HEADER.unpack(side.binary.read(recorder + _TRACE, _TRACE_HEADER.size))
    is_whole = size == _TRACE_HEADER.size + _EVENT_SIZE * room + _FUNCTION_SIZE * count == state.end - recorder - _TRACE
    if mapped or lock or calls or kind != [b"MRTIMES\0", 1] or count != len(entries) or not is_whole:
        return "does not hold an empty trace of its functions"
    return None


def _function_signing(binary: Binary) -> int:
    return _SIGNED_PLAINLY if binary.arch == "arm64e" else 0


def _proved_wrappers(side: Side, entries: range, findings: Findings) -> dict[int, int]:
    """The entry of each, by every address that leads to it."""
    binary, proved, broken, shared = side.binary, {}, [], set()
    for number, entry in enumerate(entries):
        named = pointer(side, entry + _WRAPPER)
        wrapper = past_branches(binary, named)
        found = entry_and_onward(binary, wrapper)
        is_numbered = binary.read(entry + _NUMBER, 8) == struct.pack("<Q", number)
        if found and found[0] == entry and is_numbered and _signing_of(side, entry) == _function_signing(binary):
            proved[named] = proved[wrapper] = entry
            shared.add(past_branches(binary, found[1]))
        else:
            broken.append(wrapper)
    findings.fail_each(broken, lambda at: f"the timing wrapper at {at:#x} does not call its own function")
    for address in sorted(shared):
        if fault := shared_code_fault(side, address, entries.stop + _BEFORE_THE_RECORDER):
            findings.faults.append(f"the timing code at {address:#x} {fault}")
    return proved


def _signing_of(side: Side, slot: int) -> int | None:
    """None if dyld leaves no pointer there."""
    fixups = side.fixups
    if bind := fixups.binds.get(slot):
        return None if bind.may_be_missing else bind.signing or fixups.fallback_signing.get(slot, 0)
    (row,) = position(fixups.slots, column([slot]))
    return int(fixups.extras[row]) if row >= 0 else None


def _put_back_in_code_lists(side: Side, proved: dict[int, int]) -> None:
    """Method lists, `__init_offsets` and load commands."""
    binary, functions = side.binary, {wrapper: pointer(side, entry) for wrapper, entry in proved.items()}
    put_back(side, {load: functions[load.target] for load in load_sites(side) if load.target in functions})
    data = bytearray(binary.data)
    for section in (section for section in binary.sections if section.holds_offsets):
        first = section.segment.offset + section.start - section.segment.start
        for index, (offset,) in enumerate(struct.iter_unpack("<I", binary.content(section))):
            if function := functions.get(binary.base + offset):
                struct.pack_into("<I", data, first + 4 * index, function - binary.base)
    binary.data = bytes(data)
    for index, command in enumerate(binary.commands):
        origin = binary.base if command.kind == LC.MAIN else 0
        if command.kind in (LC.MAIN, LC.ROUTINES_64) and (function := functions.get(origin + command.fields("q")[0])):
            restored = command.data[:8] + struct.pack("<q", function - origin) + command.data[16:]
            binary.commands[index] = command._replace(data=restored)


def _put_back_pointers(side: Side, state: Section, proved: dict[int, int], findings: Findings) -> None:
    """Lists of initializers, and the records of tasks."""
    binary, fixups = side.binary, side.fixups
    rows = np.flatnonzero(np.isin(fixups.targets, column(proved)) & ~inside([(state.start, state.end)], fixups.slots))
    is_stray = inside(
        [(s.start, s.end) for s in binary.sections if s.name.endswith(_NOT_FOR_TASKS)], fixups.slots[rows]
    )
    findings.fail_each(
        fixups.slots[rows[is_stray]], lambda slot: f"the pointer at {binary.place(slot)} is timed, and is no task's"
    )
    is_kept = np.ones(len(fixups.slots), bool)
    for row in rows.tolist():
        slot, entry = int(fixups.slots[row]), proved[int(fixups.targets[row])]
        if bind := fixups.binds.get(entry):
            is_kept[row], signing = False, int(fixups.extras[row]) & ~_TOP_BYTE
            fixups.binds[slot] = bind._replace(signing=signing) if bind.signing else bind
            if entry in fixups.fallback_rebases:
                fixups.fallback_rebases[slot] = fixups.fallback_rebases[entry]
            if entry in fixups.fallback_binds:
                fixups.fallback_binds[slot] = fixups.fallback_binds[entry]
        else:
            fixups.targets[row] = pointer(side, entry)
    fixups.slots, fixups.targets, fixups.extras = (
        each[is_kept] for each in (fixups.slots, fixups.targets, fixups.extras)
    )
