"""What the system or a launcher calls in an image as it starts, and where the image names each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

import numpy as np

from ...image.imports import stubs
from ...image.model import Image
from ...image.sections import in_sections
from ...inputs.layouts import BUILT_IN, Layout, SectionName
from ...inputs.timings import Role, Timed
from ...macho.commands import LC, S_INIT_FUNC_OFFSETS, Section
from ...macho.fixups.table import POINTER_SIZE, Fixups
from ...metadata import deferred
from ...metadata.initializers import entries_of, initializer_sections
from ...metadata.loads import loads
from ...metadata.tables import entry_points
from ...runtime.linking import linked
from ...support.columns import ints
from ..inject.stages import listed_stages


class Holder(Enum):
    POINTER = auto()
    SELF_RELATIVE = auto()
    HEADER_RELATIVE = auto()
    COMMAND = auto()


@dataclass(frozen=True)
class Call:
    role: Role
    holder: Holder
    site: int
    """The Mach header stands for a load command."""
    function: int
    """0 if it is imported."""
    name: bytes = b""
    """Where the metadata or a bind gives one."""
    stage: bytes | None = None

    def in_trace(self, image: Image) -> Timed:
        return Timed(self.role, self.site - image.base, self.function and self.function - image.base)


def launch_calls(image: Image, task_sections: Sequence[SectionName] = ()) -> list[Call]:
    slots = image.fixups.winners()
    calls, replays = list(_loads(image)), {each.task for each in deferred.deferred_loads(image).values()}
    calls += _in_commands(image, LC.ROUTINES_64, Role.INITIALIZER)
    calls += [call for call in _initializers(image, slots) if not _runs_stages(image, call.function)]
    calls += [call for call in _tasks(image, slots, task_sections) if call.function not in replays]
    calls += _in_commands(image, LC.MAIN, Role.MAIN)
    # Two classes can share one method list.
    return list({(call.role, call.site): call for call in reversed(calls)}.values())[::-1]


def _loads(image: Image) -> Iterator[Call]:
    """A deferred one is timed behind its gate, where it really runs. Its gate and its task are not."""
    gated, table = deferred.deferred_loads(image), image.section(deferred.SECTION[1], deferred.SECTION[0])
    for row, load in enumerate(loads(image)):
        if table and row in gated:
            site = table.addr + deferred.table_size(row) + deferred.METHOD
            yield Call(Role.LOAD, Holder.POINTER, site, gated[row].method, load.name, gated[row].stage)
        elif load.implementation:
            holder = Holder.SELF_RELATIVE if load.is_relative else Holder.POINTER
            yield Call(Role.LOAD, holder, load.site, load.implementation, load.name)


def _in_commands(image: Image, kind: LC, role: Role) -> Iterator[Call]:
    for command, position, origin in entry_points(image):
        if command.cmd == kind:
            yield Call(role, Holder.COMMAND, image.base, origin + command.get(position, "q"))


def _initializers(image: Image, slots: Fixups) -> Iterator[Call]:
    for section in initializer_sections(image):
        if section.type == S_INIT_FUNC_OFFSETS:
            for index, function in enumerate(entries_of(image, section).tolist()):
                yield Call(Role.INITIALIZER, Holder.HEADER_RELATIVE, section.addr + 4 * index, function)
        else:
            for site, function, name in _functions_in(image, slots, section):
                yield Call(Role.INITIALIZER, Holder.POINTER, site, function, name)


def _runs_stages(image: Image, function: int) -> bool:
    """That initializer is ours, and its time is that of its tasks."""
    if not function or not image.section("__startup_run"):
        return False
    code = linked(image, "stages", function, image.base)
    return image.read(ints(range(function, function + len(code))), "u1").tolist() == list(code)


def _tasks(image: Image, slots: Fixups, others: Sequence[SectionName]) -> Iterator[Call]:
    layouts = {layout.section: layout for layout in BUILT_IN.values() if layout.function}
    names, called = {*layouts, *(name for name, _ in listed_stages(image)), *others}, cache(lambda: stubs(image))
    for section in (section for section in image.sections if (section.segname, section.sectname) in names):
        layout = layouts.get((section.segname, section.sectname))
        for site, function, name in _functions_in(image, slots, section):
            record = _record_of(layout, section, site)
            # An import may be data, unless the code calls it or the layout is sure to.
            if function or (record and layout != BUILT_IN["gaia"]) or name in called():
                field = layout.field("stage") if layout and record else None
                stage = int(slots.values_at(ints([record + layout.offset(field)]))[0]) if layout and field else 0
                yield Call(Role.TASK, Holder.POINTER, site, function, name, image.string_at(stage) if stage else None)


def _record_of(layout: Layout | None, section: Section, site: int) -> int:
    """The address of the record whose function is at the site, or 0."""
    if not layout or not layout.function:
        return 0
    record = site - layout.offset(layout.function)
    return 0 if (record - section.addr) % layout.size else record


def _functions_in(image: Image, slots: Fixups, section: Section) -> Iterator[tuple[int, int, bytes]]:
    """Each pointer's site, and its target or the name that it is bound to. One that may be null must stay so."""
    rows = slots[(slots.address >= section.addr) & (slots.address <= section.end - POINTER_SIZE)]
    is_code = rows.is_rebase & in_sections(rows.value, image.code_sections)
    for row in np.flatnonzero(is_code | ~rows.is_rebase).tolist():
        if is_code[row]:
            yield int(rows.address[row]), int(rows.value[row]), b""
        elif not (entry := rows.imports[rows.symbol[row]]).weak:
            yield int(rows.address[row]), 0, entry.name
