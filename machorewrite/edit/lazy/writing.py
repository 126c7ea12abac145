"""Adds the table and the code that load the libraries, and sends every use through them."""

from itertools import accumulate

import numpy as np

from ...image.model import Image
from ...macho.commands import Section
from ...macho.fixups.table import POINTER_SIZE, Fixups, Kind
from ...metadata import lazy
from ...metadata.lazy import CALL, DELAYED, HEADER, HOOK, LIBRARY, SLOT, SYMBOL, WEAK, array_offsets
from ...runtime.lazy_thunks import ROUTINE, X86_64, Arm64
from ...runtime.linking import linked, routine_size
from ...support.columns import Ints, ints
from ..code_space import add_code_section, write_bytes
from ..data_space import add_section
from ..libraries import LIBSYSTEM, import_from
from ..unwind_records import add_unwind_record
from .hooks import Hook, hooks_of, redirect_calls, thunk_size, write_thunk
from .plan import Plan

_LEAST_GAP, _CODE_PER_GAP_BYTE = 1024, 2048


def add_loader(image: Image, plan: Plan) -> None:
    shapes = X86_64 if image.is_x86_64 else Arm64
    imports = [import_from(image, name, LIBSYSTEM) for name in lazy.IMPORTS]
    hooks, routine_end = hooks_of(image, plan), routine_size(image, ROUTINE)
    pair = shapes.STUB_SIZE + shapes.RESOLVER_SIZE
    *starts, first_thunk = accumulate((pair * symbol.has_stub for symbol in plan.symbols), initial=routine_end)
    stubs = ints([start * symbol.has_stub for start, symbol in zip(starts, plan.symbols)])
    *thunks, code_size = accumulate((thunk_size(image, hook) for hook in hooks), initial=first_thunk)
    content, offsets = _table(plan, hooks, stubs, thunks)
    number = len(lazy.lazy_tables(image)) + 1
    data = add_section(image, lazy.SEGMENT, f"{lazy.DATA_PREFIX}{number}", len(content))
    code = add_code_section(image, f"{lazy.CODE_PREFIX}{number}", code_size + _gap(image))
    code.size = code_size

    # Nothing moves from here until the unwind records are added.
    write_bytes(image, data.addr, content)
    write_bytes(image, code.addr, linked(image, ROUTINE, code.addr, data.addr))
    records = data.addr + offsets[1] + SYMBOL.itemsize * np.arange(len(plan.symbols))
    for symbol, record, stub in zip(plan.symbols, records.tolist(), stubs.tolist()):
        if stub:
            at = code.addr + stub
            write_bytes(image, at, shapes.stub(at, record) + shapes.resolver(at + shapes.STUB_SIZE, record, code.addr))
            redirect_calls(image, symbol.uses, record, plan.now)
    for hook, thunk in zip(hooks, thunks):
        record = int(records[plan.slots[hook.slot].symbol])
        write_thunk(image, hook, code.addr + thunk, record, code, plan.now)
    rows = np.arange(len(imports))
    image.fixups = Fixups.merged(
        image.fixups,
        Fixups.rows(data.addr + lazy.IMPORTS_AT + POINTER_SIZE * rows, Kind.BIND, 0, rows, imports=imports),
        Fixups.rebases(records[stubs != 0] + CALL, code.addr + stubs[stubs != 0] + shapes.STUB_SIZE),
        *_slot_rebases(plan, data.addr + offsets[2], code, stubs),
    )
    add_unwind_record(image, code.addr, shapes.BIND, shapes.FRAMES[0])
    add_unwind_record(image, code.addr + shapes.BIND, routine_end - shapes.BIND, shapes.FRAMES[1])


def _gap(image: Image) -> int:
    """Room above the new code, into which a later reorder or `inject` can grow the program's own."""
    return _LEAST_GAP + max((section.size for section in image.code_sections), default=0) // _CODE_PER_GAP_BYTE


def _slot_rebases(plan: Plan, first_record: int, code: Section, stubs: Ints) -> list[Fixups]:
    """Of each slot's record to the slot, and of the slot to its stub."""
    slots, symbol = plan.now(ints([slot.address for slot in plan.slots])), [s.symbol for s in plan.slots]
    may_be_missing = np.array([each.is_weak or plan.libraries[each.library].is_weak for each in plan.symbols])
    has_stub = ((stubs != 0) & ~may_be_missing)[symbol]
    return [
        Fixups.rebases(first_record + SLOT.itemsize * np.arange(len(slots)), slots),
        Fixups.rebases(slots[has_stub], code.addr + stubs[symbol][has_stub]),
    ]


def _table(plan: Plan, hooks: list[Hook], stubs: Ints, thunks: list[int]) -> tuple[bytes, list[int]]:
    """Its bytes before any fixup, and where each array starts."""
    counts = [len(plan.libraries), len(plan.symbols), len(plan.slots), len(hooks)]
    offsets = array_offsets(counts)
    names = [each.install_name + b"\0" for each in plan.libraries] + [each.uses.name + b"\0" for each in plan.symbols]
    name_at = ints(list(accumulate(map(len, names), initial=offsets[-1]))[:-1])
    header, libraries, symbols = np.zeros(1, HEADER), np.zeros(counts[0], LIBRARY), np.zeros(counts[1], SYMBOL)
    header["format"], header["counts"], header["message"] = lazy.FORMAT, counts, lazy.MESSAGE

    library_at = offsets[0] + LIBRARY.itemsize * np.arange(counts[0])
    libraries["flags"] = [WEAK * each.is_weak | DELAYED * each.is_delayed for each in plan.libraries]
    libraries["name"] = name_at[: counts[0]] - library_at
    libraries["ordinal"] = [each.ordinal for each in plan.libraries]

    symbol_at = offsets[1] + SYMBOL.itemsize * np.arange(counts[1])
    symbols["addend"] = [each.uses.addend for each in plan.symbols]
    symbols["name"] = name_at[counts[0] :] - symbol_at
    symbols["library"] = library_at[[each.library for each in plan.symbols]] - symbol_at
    symbols["flags"] = [WEAK * each.is_weak for each in plan.symbols]
    symbols["stub"] = stubs

    slots = np.array([(0, each.symbol, each.kind) for each in plan.slots], SLOT)
    hooked = np.array([(thunk, hook.slot) for thunk, hook in zip(thunks, hooks)], HOOK)
    return b"".join([*(array.tobytes() for array in (header, libraries, symbols, slots, hooked)), *names]), offsets
