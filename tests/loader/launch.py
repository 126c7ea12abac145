"""Runs a linked process: each image's initializers, dependencies first, then main and the exit handlers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .errors import BadImage
from .image import VM_PROT_WRITE, Image
from .linker import find_library
from .process import Process, ProgramExit
from .system.libobjc import call_load_methods
from .system.libsystem import run_exit_handlers

S_MOD_INIT_FUNC_POINTERS = 0x9
S_INIT_FUNC_OFFSETS = 0x16


@dataclass
class Launch:
    arguments: tuple[int, ...] = ()
    phase: str = "launch"
    started: dict[Image, str] = field(default_factory=dict)
    """The phase in which each image's initializers began: "launch", or "later" once main was entered."""


def launch(process: Process, arguments: Sequence[str]) -> int:
    """Return the exit status."""
    main = process.main
    if main.entry_offset is None:
        raise BadImage(f"{main.name}: has no LC_MAIN")
    state = process.state(Launch)
    main_arguments = state.arguments = _main_arguments(process, [main.name, *arguments])
    try:
        initialize(process, main, with_delayed=False)
        state.phase = "later"
        status = process.machine.call(main.header_address + main.entry_offset, *main_arguments)
        run_exit_handlers(process)
    except ProgramExit as program_exit:
        status = program_exit.status
    return status & 0xFF


def initialize(process: Process, root: Image, *, with_delayed: bool) -> None:
    state = process.state(Launch)
    for image in _dependencies_first(process, root, [], with_delayed):
        if image not in state.started:
            state.started[image] = state.phase
            call_load_methods(process, image)
            for initializer in _initializers(process, image):
                process.machine.call(initializer, *state.arguments)


def _main_arguments(process: Process, arguments: list[str]) -> tuple[int, int, int, int]:
    """argc, argv, and an empty envp and apple."""
    machine = process.machine
    argv = machine.allocate(8 * (len(arguments) + 1))
    for index, argument in enumerate(map(str.encode, arguments)):
        machine.write_pointer(argv + 8 * index, machine.allocate(len(argument) + 1, argument))
    empty = machine.allocate(8)
    return len(arguments), argv, empty, empty


def _dependencies_first(process: Process, image: Image, seen: list[Image], with_delayed: bool) -> list[Image]:
    seen.append(image)
    order = []
    for dependency in image.dependencies:
        library = find_library(process, image, dependency)
        if isinstance(library, Image) and library not in seen and (with_delayed or not dependency.delayed):
            order += _dependencies_first(process, library, seen, with_delayed)
    return [*order, image]


def _initializers(process: Process, image: Image) -> list[int]:
    pointers, offsets = [], []
    for segment in image.segments:
        for section in segment.sections:
            if section.type == S_MOD_INIT_FUNC_POINTERS:
                pointers += process.integers_in(image, section)
            elif section.type == S_INIT_FUNC_OFFSETS:
                if segment.protection & VM_PROT_WRITE:
                    raise BadImage(f"{image.name}: {section.name} is in the writable segment {segment.name}")
                offsets += process.integers_in(image, section, size=4)
    return pointers + [image.header_address + offset for offset in offsets]
