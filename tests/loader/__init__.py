"""Runs small Mach-O programs in an emulator, to compare their behaviour before and after a rewrite.

It models dyld and a sliver of the system libraries. It must never import machorewrite: it can judge the rewriter
only because the two share no code.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import clock, dyld, threads
from .errors import BadImage, Fault, LoaderError, Runaway, UnknownImport, UnwindError
from .files import Files, System
from .image import Image
from .launch import Launch, launch
from .linker import link
from .process import Process

__all__ = ["BadImage", "Fault", "Image", "LoaderError", "Result", "Runaway", "System", "UnknownImport", "UnwindError",
           "clock", "dyld", "run"]  # fmt: skip

PAGE_SIZE = 0x4000


@dataclass(frozen=True)
class Result:
    stdout: str
    status: int
    pages: set[int]  # The 16 KiB pages of the main image's __text that were executed, unslid.
    calls: list[int]  # Its function starts, unslid, in the order first reached.
    library_pages: list[set[int]]  # As `pages`, for each of `libraries`.
    loads: dict[str, str] = field(compare=False)
    """By file name: "launch" if its initializers began before main, else "later". Equal runs may differ in names."""
    blocks: dict[int, int] = field(compare=False)
    """The size of each straight run of instructions that was executed, by its address less the main image's slide."""


def run(
    path: str | Path,
    *,
    libraries: Iterable[str | Path] = (),
    on_demand: Iterable[str | Path] = (),
    arch: str | None = None,
    arguments: Sequence[str] = (),
    block_limit: int = 200_000,
    system: System | None = None,
    seed: int = 0,
) -> Result:
    """Run an executable to its end, or raise a LoaderError.

    `libraries` are the dylibs that it needs, in load order; they are matched by install name. `arch` picks a slice of
    a fat file, and defaults to arm64 if there is one. `block_limit` is the most basic blocks that may execute.
    `on_demand` libraries are only on disk, until `dlopen` or a load command names them.
    `system` gives it an environment and files, and `seed` decides how its threads interleave.
    """
    main = Image(path, arch)
    loaded = [Image(library, main.arch) for library in libraries]
    process = Process([main, *loaded], block_limit)
    process.on_demand = [Image(library, main.arch) for library in on_demand]
    process.state(Files).system = system or System()
    process.state(threads.Threads).random.seed(seed)
    try:
        link(process)
        status = launch(process, arguments)
    except LoaderError as error:
        error.stdout, error.stderr = (text.decode(errors="replace") for text in (process.stdout, process.stderr))
        raise
    blocks = process.machine.blocks
    library_pages = [_coverage(library, blocks)[0] for library in loaded]
    loads = {image.name: phase for image, phase in process.state(Launch).started.items()}
    stdout, unslid = process.stdout.decode(errors="replace"), {at - main.slide: size for at, size in blocks.items()}
    return Result(stdout, status, *_coverage(main, blocks), library_pages, loads, unslid)


def _coverage(image: Image, blocks: dict[int, int]) -> tuple[set[int], list[int]]:
    text, starts = image.section("__text"), image.function_starts
    pages: set[int] = set()
    calls: list[int] = []
    for address, size in blocks.items():
        first, end = address - image.slide, address - image.slide + size
        if text and text.address <= first < text.address + text.size:
            pages.update(range(first - first % PAGE_SIZE, end, PAGE_SIZE))
        calls += starts[bisect_left(starts, first) : bisect_left(starts, end)]  # A block can fall through a start.
    return pages, list(dict.fromkeys(calls))
