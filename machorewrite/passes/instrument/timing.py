"""Times every `+load`, initializer and startup task, and notes the entry to `main`.

Whatever names such a function is pointed at a wrapper, so the app's own code stays as it is. The wrappers are functions
like any other, and reach the originals through pointers, so later passes need know nothing of them.
"""

import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from ...arch import cpu_of
from ...edit.code_space import add_functions, write_bytes, write_function
from ...edit.data_space import add_section
from ...edit.libraries import LIBSYSTEM, import_from
from ...edit.unwind_records import add_unwind_record
from ...image import timed
from ...image.identity import is_instrumented, uuid_of
from ...image.model import Image
from ...image.sections import unwind_section
from ...inputs.layouts import SectionName
from ...inputs.timings import Role, blank_timings
from ...macho.commands import LC, MH_PIE
from ...macho.fixups.table import POINTER_SIZE, Fixups, Kind
from ...metadata.tables import entry_points
from ...runtime.linking import linked, routine_size
from ...support import RewriteError, SelfCheckError
from ...support.columns import Ints, find, ints
from . import state
from .launch_calls import Call, Holder, launch_calls
from .result import InstrumentResult, TimedCounts

_ARM64_FRAME, _X86_64_RBP_FRAME = 0x04000000, 0x01000000


def time_launch(image: Image, name: str, task_sections: Sequence[SectionName]) -> InstrumentResult:
    if timed.is_timed(image):
        return {"already_applied": True, "functions": 0, "hooked": 0, "skipped": {}}
    if is_instrumented(image):
        raise RewriteError("it records every function, which would slow what is timed. Give the original binary.")
    if image.is_changed:
        raise RewriteError("`timeline` needs the binary as it was just before --time. Make the other changes first, "
                           "and time the result in a run of its own.")  # fmt: skip
    for segment, section in task_sections:
        if image.is_executable and not image.section(section, segment):
            image.warnings.append(f"it has no section {segment},{section}, so no task of that is timed.")
    if image.is_executable and not image.header.flags & MH_PIE:
        image.warnings.append("it is not position independent, so the pointers to its +load methods, initializers and "
                              "tasks are unmarked, and cannot be timed. Link it with -pie.")  # fmt: skip
    if calls := launch_calls(image, task_sections):
        _wrap(image, PurePosixPath(name).name, calls)
    if image.command(LC.UNIXTHREAD):
        image.notes.append("it starts without LC_MAIN, so the entry to main is not recorded")
    roles = Counter(call.role for call in calls)
    counts: TimedCounts = {"load_methods": roles[Role.LOAD], "initializers": roles[Role.INITIALIZER],
                           "tasks": roles[Role.TASK], "main": Role.MAIN in roles}  # fmt: skip
    return {"already_applied": False, "functions": len(calls), "hooked": len(calls), "skipped": {}, "timed": counts}


def _wrap(image: Image, name: str, calls: list[Call]) -> None:
    uuid, moves = uuid_of(image), len(image.moves)
    recorder = state.state_for(name, uuid, blank_timings(uuid, [call.in_trace(image) for call in calls]))
    imports = [import_from(image, symbol, LIBSYSTEM) for symbol in (*state.TIMING_IMPORTS, *state.IMPORTS)]
    table = struct.pack("<Q", len(calls)) + b"".join(struct.pack("<16xQ", number) for number in range(len(calls)))
    head = table + bytes(POINTER_SIZE * len(state.TIMING_IMPORTS))
    data = add_section(image, "__DATA", timed.TIME_SECTION, len(head) + len(recorder))
    size, entry_size = len(_shared_code(image, image.base, image.base)), routine_size(image, "time_entry")
    added = ints(add_functions(image, [size, *[entry_size] * len(calls)]))
    later_moves = len(image.moves)
    add_unwind_record(image, int(added[0]), size, _X86_64_RBP_FRAME if image.is_x86_64 else _ARM64_FRAME)
    if image.section("__eh_frame") and not unwind_section(image):
        image.warnings.append("it has no __unwind_info, so no exception can leave a timed function.")

    # Addresses are final from here on.
    shared, wrappers = int(image.moved(added, later_moves)[0]), image.moved(added[1:], later_moves)
    entries, numbers = data.addr + timed.FIRST_ENTRY + timed.ENTRY_SIZE * np.arange(len(calls)), np.arange(len(imports))
    write_bytes(image, data.addr, head + recorder)
    write_function(image, shared, _shared_code(image, shared, data.addr + len(head)))
    for wrapper, entry in zip(wrappers.tolist(), entries.tolist()):
        write_function(image, wrapper, linked(image, "time_entry", wrapper, entry))
    cpu = cpu_of(image)
    cpu.write_branches(image, wrappers + entry_size - cpu.BRANCH_SIZE, np.full(len(calls), shared))
    slots = data.addr + len(table) + POINTER_SIZE * numbers
    image.fixups = Fixups.merged(
        image.fixups,
        Fixups.rows(slots, Kind.BIND, 0, numbers, auth=image.function_auth, imports=imports),
        Fixups.rows(entries + timed.WRAPPER, Kind.REBASE, wrappers),
    )
    sites, functions = (image.moved(ints(each), moves) for each in zip(*((c.site, c.function) for c in calls)))
    _redirect(image, calls, sites, functions, entries, wrappers)


def _shared_code(image: Image, address: int, recorder: int) -> bytes:
    code = linked(image, "time_call", address, recorder)
    return code + linked(image, "open_trace", address + len(code), recorder)


def _redirect(image: Image, calls: list[Call], sites: Ints, functions: Ints, entries: Ints, wrappers: Ints) -> None:
    """Each entry gets what its site held, and the site gets the wrapper."""
    is_pointer, is_relative, is_offset = (
        np.array([call.holder == holder for call in calls])
        for holder in (Holder.POINTER, Holder.SELF_RELATIVE, Holder.HEADER_RELATIVE)
    )
    image.write(sites[is_relative], "<i4", (wrappers - sites)[is_relative])
    image.write(sites[is_offset], "<u4", wrappers[is_offset] - image.base)
    in_commands = {call.role: at for call, at in zip(calls, wrappers.tolist()) if call.holder == Holder.COMMAND}
    for command, position, origin in entry_points(image):
        if command.cmd != LC.UNIXTHREAD:
            command.set(position, in_commands[Role.MAIN if command.cmd == LC.MAIN else Role.INITIALIZER] - origin, "q")

    # Every fixup of a slot moves, so that an import or a weak definition is still found in the same way.
    order = np.flatnonzero(is_pointer)[np.argsort(sites[is_pointer])]
    fixups, slots = image.fixups, sites[order]
    row = find(slots, fixups.address)
    if len(np.unique(row[row >= 0])) != len(slots):
        raise SelfCheckError("a pointer to a function that is to be timed has no fixup")
    moved = fixups[row >= 0]
    auth = np.where(moved.kind == Kind.WEAK, moved.auth, image.function_auth)
    image.fixups = Fixups.merged(
        fixups[row < 0],
        replace(moved, address=entries[order][row[row >= 0]], auth=auth, overrides=[], offered=[]),
        Fixups.rows(slots, Kind.REBASE, wrappers[order], auth=fixups.auth_at(slots)),
        Fixups.rows(entries[~is_pointer], Kind.REBASE, functions[~is_pointer], auth=image.function_auth),
    )
