"""Runs a driver over a library that other people built, and notes which of the library's code it touches."""

import threading
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from . import PAGE_SIZE
from .errors import LoaderError
from .files import Files, System
from .image import Dependency, Image, Section
from .launch import launch
from .linker import link
from .process import Process
from .system import long_jumps, numbers  # noqa: F401 (they add shims)

LIBC_SOURCES = sorted(Path(__file__).with_name("libc").glob("*.c"))
STUBS = ("__stubs", "__auth_stubs", "__objc_stubs", "__stub_helper")
SECONDS_ALLOWED = 120


@dataclass(frozen=True)
class Coverage:
    """Addresses are unslid, and in the library's sections of code other than stubs."""

    stdout: str
    status: int
    image: Image
    executed: set[int]  # Every byte.
    read: set[int]  # The first and last byte of every load.

    @property
    def pages(self) -> set[int]:
        return {address // PAGE_SIZE for address in self.executed | self.read}

    @property
    def function_bytes(self) -> int:
        """The size of the functions of which any part was executed."""
        edges = [edge for code in code_sections(self.image) for edge in (code.address, code.address + code.size)]
        bounds = sorted({*self.image.function_starts, *edges})
        return sum(bounds[end] - bounds[end - 1] for end in {bisect_right(bounds, at) for at in self.executed})


def code_sections(image: Image) -> list[Section]:
    return [section for section in image.sections if section.has_instructions and section.name not in STUBS]


def run_driver(
    driver: Path,
    libc: Path,
    library: Path,
    others: Sequence[Path] = (),
    system: System | None = None,
    *,
    counting: bool = False,
) -> Coverage:
    """`libc` is built from LIBC_SOURCES. `counting` watches every block as it runs, as `run` does, and is slow."""
    images = [Image(path) for path in (driver, libc, library, *others)]
    if images[2].install_name is None:  # A bundle, which the driver cannot name. Its initializers must still run.
        images[2].install_name = library.name
        images[0].dependencies.append(Dependency(library.name, weak=False))
    _name_dependencies(images)
    process, subject = Process(images, 1 << 62), images[2]
    machine = process.machine
    process.overrides = [images[1]]
    process.state(Files).system = system or System()
    if not counting:
        machine.stop_counting()
    link(process)
    code = [range(section.address, section.address + section.size) for section in code_sections(subject)]
    reads = [machine.watch_reads(part.start + subject.slide, len(part)) for part in code if part]
    watchdog = threading.Timer(SECONDS_ALLOWED, machine.interrupt)
    watchdog.start()
    try:
        status = launch(process, ())
    except LoaderError as error:
        error.stdout = process.stdout.decode(errors="replace")
        raise
    finally:
        watchdog.cancel()
    executed: set[int] = set()
    for address, size in machine.blocks.items():
        start = address - subject.slide
        for part in code:
            executed.update(range(max(start, part.start), min(start + size, part.stop)))
    read = {address - subject.slide for addresses in reads for address in addresses}
    return Coverage(process.stdout.decode(errors="replace"), status, subject, executed, read)


def _name_dependencies(images: list[Image]) -> None:
    """Libraries are matched by the last part of their install names. One that is absent fails only if it is called."""
    present = {PurePosixPath(image.install_name).name: image.install_name for image in images if image.install_name}
    for image in images:
        image.dependencies = [
            replace(it, install_name=present.get(PurePosixPath(it.install_name).name, it.install_name), weak=True)
            for it in image.dependencies
        ]
