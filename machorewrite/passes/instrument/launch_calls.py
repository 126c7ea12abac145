"""What the system or a launcher calls in an image as it starts, and where the image names each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ...image.imports import stubs
from ...image.model import Image
from ...image.sections import in_sections
from ...inputs.layouts import BUILT_IN, SectionName
from ...inputs.timings import Role, Timed
from ...macho.commands import LC, S_INIT_FUNC_OFFSETS, Section
from ...macho.fixups.table import POINTER_SIZE, Fixups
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
    calls = [
        Call(Role.LOAD, Holder.SELF_RELATIVE if load.is_relative else Holder.POINTER, load.site, load.implementation,
             load.name)
        for load in loads(image)
        if load.implementation
    ]  # fmt: skip
    calls += _in_commands(image, LC.ROUTINES_64, Role.INITIALIZER)
    calls += [call for call in _initializers(image, slots) if not _runs_stages(image, call.function)]
    calls += _tasks(image, slots, task_sections)
    calls += _in_commands(image, LC.MAIN, Role.MAIN)
    # Two classes can share one method list.
    return list({(call.role, call.site): call for call in reversed(calls)}.values())[::-1]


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
    names = {*layouts, *(name for name, _ in listed_stages(image)), *others}
    for section in (section for section in image.sections if (section.segname, section.sectname) in names):
        layout = layouts.get((section.segname, section.sectname))
        for site, function, name in _functions_in(image, slots, section):
            record = site - layout.offset(layout.function) if layout and layout.function else None
            is_in_place = layout and record is not None and (record - section.addr) % layout.size == 0
            # An import may be data, unless the layout calls it or the code does.
            if not function and not (is_in_place and layout != BUILT_IN["gaia"]) and name not in stubs(image):
                continue
            stage = None
            if layout and record is not None and is_in_place and (field := layout.field("stage")):
                text = int(slots.values_at(ints([record + layout.offset(field)]))[0])
                stage = image.string_at(text) if text else None
            yield Call(Role.TASK, Holder.POINTER, site, function, name, stage)


def _functions_in(image: Image, slots: Fixups, section: Section) -> Iterator[tuple[int, int, bytes]]:
    """Each pointer's site, and its target or the name that it is bound to. One that may be null must stay so."""
    rows = slots[(slots.address >= section.addr) & (slots.address <= section.end - POINTER_SIZE)]
    is_code = rows.is_rebase & in_sections(rows.value, image.code_sections)
    for row in np.flatnonzero(is_code | ~rows.is_rebase).tolist():
        if is_code[row]:
            yield int(rows.address[row]), int(rows.value[row]), b""
        elif not (entry := rows.imports[rows.symbol[row]]).weak:
            yield int(rows.address[row]), 0, entry.name
