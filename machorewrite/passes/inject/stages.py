"""Runs a stage before `main`. `runtime/stages-arm64.s` describes the list of stages that its initializer reads."""

import struct
from dataclasses import dataclass

from ...edit.code_space import add_function, write_bytes, write_function
from ...edit.initializers import replace_initializers
from ...image.model import Image
from ...inputs.files import name_bytes
from ...inputs.layouts import STRING, Layout, SectionName
from ...macho.fixups.table import Fixups, Kind
from ...runtime.linking import linked, routine_size
from ...support import RewriteError, shown
from ...support.columns import ints
from .records import add_strings, read_records, reserve, string_address

STAGE_LIST: SectionName = ("__DATA", "__startup_run")
_ENTRY, _STAGE_POINTER, _FORMAT = struct.Struct("<16s16s8x4I"), 32, 1


@dataclass(frozen=True)
class RunStage:
    name: str
    layout: Layout
    section: SectionName


def listed_stages(image: Image) -> list[tuple[SectionName, bytes | None]]:
    if not (section := image.section(STAGE_LIST[1], STAGE_LIST[0])):
        return []
    rebases, found = image.fixups[image.fixups.is_rebase], []
    for at in range(0, section.size - _ENTRY.size + 1, _ENTRY.size):
        segname, sectname = (
            name.rstrip(b"\0").decode(errors="replace")
            for name in _ENTRY.unpack_from(image.contents(section).data, at)[:2]
        )
        stage = int(rebases.values_at(ints([section.addr + at + _STAGE_POINTER]))[0])
        found.append(((segname, sectname), image.string_at(stage) if stage else None))
    return found


def is_stage_runner(image: Image, address: int) -> bool:
    if not image.section(STAGE_LIST[1], STAGE_LIST[0]):
        return False
    code, offset = linked(image, "stages", address, image.base), int(image.file_offsets(ints([address]))[0])
    return image.data[offset : offset + len(code)].tobytes() == code


def add_run_stage(image: Image, run: RunStage) -> bool:
    """Returns whether it is new. Where records have no stage, all of them run."""
    layout, stage = run.layout, run.layout.field("stage")
    if not layout.function or layout.name == "gaia" or (stage and stage.type != STRING):
        raise RewriteError(f"{layout.name} records need their own launcher. Leave out --run-stage.")
    records = read_records(image, run.section, layout)
    if not any(not stage or record.values["stage"] == run.name for record in records):
        image.warnings.append(f"{','.join(run.section)} has no task for stage {shown(run.name)} yet, so none will run.")
    listed = listed_stages(image)
    if (run.section, name_bytes(run.name) if stage else None) in listed:
        return False
    if not listed:
        address = add_function(image, routine_size(image, "stages"))
        write_function(image, address, linked(image, "stages", address, image.base))
        replace_initializers(image, "__startup_init", first=ints(), last=ints([address]), only_offsets=True)
    strings = add_strings(image, STAGE_LIST[0], [run.name] if stage else [])
    entry = reserve(image, STAGE_LIST, _ENTRY.size)
    offsets = layout.size, layout.offset(stage) if stage else 0, layout.offset(layout.function)
    write_bytes(image, entry, _ENTRY.pack(*(part.encode() for part in run.section), *offsets, _FORMAT))
    if stage:
        name = string_address(image, STAGE_LIST[0], strings[run.name])
        pointer = Fixups.rows(ints([entry + _STAGE_POINTER]), Kind.REBASE, name)
        image.fixups = Fixups.merged(image.fixups, pointer)
    return True
