"""Makes each function note its first call, or each block its first run.

A function's first instruction becomes a jump to a trampoline, which tests the function's sequence number, runs the
displaced instruction and jumps back. Nothing moves but by a shift, and no code is written at run time.
"""

from dataclasses import replace
from pathlib import PurePosixPath
from typing import Protocol

import numpy as np

from ...analysis.pins import Reason
from ...analysis.survey import Analysis, gather, judge
from ...arch.cpu import Ending
from ...code import Role
from ...edit.code_space import add_code_section, write_bytes
from ...edit.data_space import add_section
from ...edit.initializers import replace_initializers
from ...edit.libraries import LIBSYSTEM, import_from
from ...image.identity import TRACE_SECTION, is_instrumented, refuse_copies, uuid_of
from ...image.model import Image
from ...image.timed import is_timed
from ...inputs.trace import ENTRY_SIZE, HAS_NO_HOOK
from ...macho.fixups.table import POINTER_SIZE, Fixups, Kind
from ...runtime.linking import linked, routine_size
from ...support import RewriteError
from ...support.columns import Ints, Mask, ints, round_up
from . import state
from .blocks import choose_hooks, has_one_entry
from .result import InstrumentResult

_MAY_BE_DATA = "it may be data"


def instrument(image: Image, name: str, blocks: bool = False) -> InstrumentResult:
    if is_instrumented(image):
        if blocks and not image.is_x86_64 and not state.records_blocks(image):
            raise RewriteError("it is instrumented already, without --blocks. Give the binary that it was made from.")
        return {"already_applied": True, "functions": 0, "hooked": 0, "skipped": {}}
    if is_timed(image):
        raise RewriteError("it is timed, and hooks would slow what it times. Give the binary that it was made from.")
    refuse_copies(image)
    analysis = judge(evidence := gather(image))
    if blocks and not image.is_x86_64:
        analysis = replace(analysis, has_entries=analysis.has_entries & ~has_one_entry(evidence))
    hooks, unsafe = hooks_for(image), _unsafe(analysis)
    wanted = analysis.functions.movable & ~analysis.is_table & ~analysis.is_prefix
    obstacles = unsafe | hooks.obstacles(image, analysis)
    is_recorded = wanted & ~np.logical_or.reduce(list(obstacles.values()))
    result: InstrumentResult = {"already_applied": False, "functions": int(wanted.sum()), "hooked": 0, "skipped": {}}
    starts = sites = analysis.functions.start[is_recorded]
    sizes = None
    if blocks and image.is_x86_64:
        result["blocks"] = None
    elif blocks:
        may_be_data = unsafe.pop(_MAY_BE_DATA)
        is_allowed = wanted & ~np.logical_or.reduce(list(unsafe.values()))
        chosen = choose_hooks(evidence, is_allowed, ~may_be_data, is_recorded)
        starts, sites, is_recorded = chosen.start, chosen.site, chosen.is_recorded
        sizes = chosen.size | HAS_NO_HOOK * (sites < 0)
        result["blocks"] = {
            "hooked": int(((sites >= 0) & (chosen.size > 0)).sum()),
            "assumed": int((sites < 0).sum()),
            "whole": chosen.whole,
        }
    if not is_recorded.any():
        raise RewriteError("none of its functions can be hooked. Estimate the order instead: give `order` no trace.")
    result["hooked"], left = int(is_recorded.sum()), wanted & ~is_recorded
    for reason, mask in obstacles.items():
        result["skipped"] |= {reason: count} if (count := int((left & mask).sum())) else {}
        left &= ~mask
    _add_hooks(image, state.initial_state(PurePosixPath(name).name, uuid_of(image), starts - image.base, sizes), sites)
    return result


def _add_hooks(image: Image, content: bytes, sites: Ints) -> None:
    """`sites` has a row for each entry of the trace in `content`, and -1 where that has no hook."""
    hooks, moves = hooks_for(image), len(image.moves)
    entries = sites[sites >= 0]
    imports = [import_from(image, symbol, LIBSYSTEM) for symbol in state.IMPORTS]
    data = add_section(image, "__DATA", TRACE_SECTION, len(content))
    sizes = [round_up(routine_size(image, routine), 16) for routine in ("record", "open_trace")]
    code = add_code_section(image, "__trace_code", sum(sizes) + hooks.size(image, image.moved(entries, moves)))
    replace_initializers(image, "__trace_init", first=ints([code.addr + sizes[0]]), last=ints(), only_offsets=False)

    # Addresses are final from here on.
    write_bytes(image, data.addr, content)
    numbers = np.arange(len(imports))
    bound = Fixups.rows(
        data.addr + POINTER_SIZE * numbers, Kind.BIND, 0, numbers, auth=image.function_auth, imports=imports
    )
    image.fixups = Fixups.merged(image.fixups, bound)
    for routine, address in (("record", code.addr), ("open_trace", code.addr + sizes[0])):
        write_bytes(image, address, linked(image, routine, address, data.addr))
    counters = data.addr + state.FIRST_SEQUENCE + ENTRY_SIZE * np.flatnonzero(sites >= 0)
    hooks.write(image, image.moved(entries, moves), code.addr + sum(sizes), counters, code.addr)


def _unsafe(analysis: Analysis) -> dict[str, Mask]:
    functions, found, pins = analysis.functions, analysis.references, analysis.pins
    at_entry = functions.start[analysis.reached] == found.target
    is_called = functions.mask(analysis.reached[at_entry & (found.role <= Role.SHORT_BRANCH)])
    is_read = functions.mask(analysis.reached[at_entry & (found.role == Role.LOAD)])
    has_pointer = functions.mask(analysis.reached[at_entry]) | analysis.is_pointed_to
    # Moving a table is harmless and hooking one is not. Unless it is called, it must also end as a function does.
    ends_well = analysis.ending != Ending.FALLS_THROUGH
    is_unwound = analysis.unwinding.covers(functions) & (ends_well | analysis.unwinding.starts_record(functions))
    looks_like_code = is_unwound | (has_pointer & ends_well & analysis.is_convincing)
    return {
        "a runtime copies or hashes it": pins.pinned_for(Reason.RUNTIME),
        "it may be one of several entries that are found by arithmetic": pins.spaced | analysis.has_entries,
        _MAY_BE_DATA: is_read | ~(is_called | (looks_like_code & ~pins.pinned_for(Reason.DATA))),
    }


class Hooks(Protocol):
    def obstacles(self, image: Image, analysis: Analysis) -> dict[str, Mask]:
        """The functions that cannot be hooked, by reason."""

    def size(self, image: Image, entries: Ints) -> int: ...

    def write(self, image: Image, entries: Ints, address: int, counters: Ints, record: int) -> None:
        """Lays the trampolines from `address`, and diverts each entry to its own."""


def hooks_for(image: Image) -> Hooks:
    if image.is_x86_64:
        from . import x86_64

        return x86_64
    from . import arm64

    return arm64
