"""Puts a gate in the place of a `+load`, and adds the task that makes the held call.

Taking the method off the runtime's lists would not do: a listed subclass brings it back.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...arch import cpu_of
from ...edit.code_space import add_functions, write_bytes, write_function
from ...edit.data_space import add_section
from ...edit.libraries import LIBSYSTEM, import_from
from ...edit.loads import redirect_loads
from ...edit.unwind_records import add_unwind_record
from ...image.model import Image
from ...inputs.files import name_bytes
from ...macho.commands import Section
from ...macho.fixups.table import POINTER_SIZE, Fixups, Kind
from ...metadata import deferred
from ...metadata.deferred import ENTRY_SIZE, HEADER, SECTION, deferred_loads
from ...metadata.loads import Load, loads
from ...metadata.objc import CATEGORY_CLASS
from ...runtime.linking import linked, routine_size
from ...support import RewriteError, shown
from ...support.columns import ints
from .records import add_strings, string_address

_LIBOBJC = "/usr/lib/libobjc.A.dylib"
_RECURSIVE_MUTEX = 0x32AAABA2
"""The first word of PTHREAD_RECURSIVE_MUTEX_INITIALIZER. The rest is zeros."""
# The frames of load_replay: x19 to x22; rbx, r12, r14 and r15.
_ARM64_FRAME, _X86_64_FRAME = 0x04000003, 0x01040B11


def add_gates(image: Image, stages: Mapping[int, str]) -> None:
    """`stages` is by position among the image's `+load` methods."""
    stages, cpu = dict(sorted(stages.items())), cpu_of(image)
    table = image.section(SECTION[1], SECTION[0]) or _add_table(image)
    strings = add_strings(image, SECTION[0], list(stages.values()))
    branch_at, replay_size = routine_size(image, "load_entry"), routine_size(image, "load_replay")
    sizes = [routine_size(image, "load_gate"), replay_size, *[branch_at + cpu.BRANCH_SIZE] * 2 * len(stages)]
    gate, replay, *starts = add_functions(image, sizes)

    # Nothing moves from here until the unwind record is added.
    write_function(image, gate, linked(image, "load_gate", gate, 0))
    write_function(image, replay, linked(image, "load_replay", replay, table.addr))
    methods, entries = loads(image), table.addr + HEADER.size + ENTRY_SIZE * ints(list(stages))
    chosen, (gates, tasks) = [methods[row] for row in stages], ints(starts).reshape(2, -1)
    for functions, routine in (gates, gate), (tasks, replay):
        for address, entry in zip(functions.tolist(), entries.tolist()):
            write_function(image, address, linked(image, "load_entry", address, entry) + bytes(cpu.BRANCH_SIZE))
        cpu.write_branches(image, functions + branch_at, np.full(len(functions), routine))
    used = {each.stage: each.stage_address for each in deferred_loads(image).values()}
    names = [used.get(name_bytes(name)) or string_address(image, SECTION[0], strings[name]) for name in stages.values()]
    originals, auth = ints([load.implementation for load in chosen]), image.function_auth
    image.fixups = Fixups.merged(
        image.fixups,
        *(_owner(image, load, entry + deferred.OWNER) for load, entry in zip(chosen, entries.tolist())),
        Fixups.rows(entries + deferred.METHOD, Kind.REBASE, originals, auth=auth),
        Fixups.rows(entries + deferred.STAGE, Kind.REBASE, ints(names)),
        Fixups.rows(entries + deferred.TASK, Kind.REBASE, tasks, auth=auth),
    )
    redirect_loads(image, dict(zip(chosen, gates.tolist())))
    add_unwind_record(image, replay, replay_size, _X86_64_FRAME if image.is_x86_64 else _ARM64_FRAME)


def _add_table(image: Image) -> Section:
    imports = [import_from(image, name, _LIBOBJC if b"objc" in name else LIBSYSTEM) for name in deferred.IMPORTS]
    count, rows = len(loads(image)), np.arange(len(imports))
    table = add_section(image, *SECTION, deferred.table_size(count))
    write_bytes(image, table.addr, HEADER.pack(deferred.FORMAT, count, _RECURSIVE_MUTEX) + bytes(ENTRY_SIZE * count))
    slots = table.addr + POINTER_SIZE * (rows + 1)
    binds = Fixups.rows(slots, Kind.BIND, 0, rows, auth=image.function_auth, imports=imports)
    image.fixups = Fixups.merged(image.fixups, binds)
    return table


def _owner(image: Image, load: Load, slot: int) -> Fixups:
    """A category's class may be an import, so the slot is fixed up as the category's own pointer is."""
    if not load.category:
        return Fixups.rows(ints([slot]), Kind.REBASE, load.owner)
    rows = image.fixups[image.fixups.address == load.category + CATEGORY_CLASS]
    if not len(rows):
        raise RewriteError(f"{shown(load.name)} belongs to no class, so it never runs. Leave it out.")
    return replace(rows, address=np.full(len(rows), slot), auth=np.zeros_like(rows.auth), overrides=[], offered=[])
