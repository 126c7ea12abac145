"""Runs real libraries in the emulator, and counts the 16 KiB pages of code that they touch after each kind of reorder.

    python -m benchmarks.startup [--arch ARCH] [--cut] [--random SEED] [--keep FOLDER] [NAME...]

Each order comes from a trace that the instrumented library wrote. Exits with 1 if an output differs or `verify` fails.
"""

import argparse
import math
import random
import re
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import machorewrite
from corpus import startup
from loader import PAGE_SIZE, Image, LoaderError, System
from loader.real_libraries import LIBC_SOURCES, Coverage, code_sections, run_driver
from machorewrite.inputs import block_comments

WORD = 4
LONGEST_RANDOM_RUN = 24


@dataclass
class Row:
    pages: dict[str, int] = field(default_factory=dict)
    """By column. A build that failed has none."""
    bytes_run: int = 0
    bytes_added: int = 0
    faults: list[str] = field(default_factory=list)


class Trial:
    """One library, with the builds that are made from it."""

    def __init__(self, name: str, arch: str, libc: Path, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.libc, self.row = folder, libc, Row()
        self.library, *self.others = startup.libraries_of(name, arch)
        self.driver = startup.build_driver(name, arch, folder)
        self.shipped = self.run(self.library)
        if self.shipped.status or not self.shipped.stdout:
            sys.exit(f"{name} does not run as shipped:\n{self.shipped.stdout}")

    def run(self, library: Path, system: System | None = None) -> Coverage:
        return run_driver(self.driver, self.libc, library, self.others, system)

    def check(self, build: Path, system: System | None = None) -> Coverage | None:
        if not machorewrite.verify(self.library, build)["passed"]:
            self.row.faults.append(f"{build.name} fails verify")
        try:
            coverage = self.run(build, system)
        except LoaderError as error:
            self.row.faults.append(f"{build.name} does not run: {error}")
            return None
        if (coverage.stdout, coverage.status) != (self.shipped.stdout, self.shipped.status):
            self.row.faults.append(f"{build.name} gives another output")
            return None
        return coverage

    def record(self, kind: str, *, cut: bool, **options: bool) -> Path:
        build, order = self.folder / f"{kind}.traced", self.folder / f"{kind}.order"
        traces = Path(tempfile.mkdtemp(prefix="traces-", dir=self.folder))
        machorewrite.instrument(self.library, output=build, **options)
        self.check(build, System(traces, {"MACHOREWRITE_TRACE": "/"}))
        machorewrite.order(self.library, traces, output=order)
        if cut:
            machorewrite.order(self.library, traces, output=order, until=a_third_in(order))
        return order

    def reorder(self, column: str, order: Path, **options: bool) -> Path:
        build = self.folder / f"{column}.reordered"
        machorewrite.reorder(self.library, order, output=build, **options)
        if coverage := self.check(build):
            self.row.pages[column] = len(coverage.pages)
        return build


def a_third_in(order: Path) -> str:
    lines = [line for line, below in pairwise(order.read_text().splitlines()) if "fp1:" in below]
    return function_of(lines[len(lines) // 3])


def function_of(line: str) -> str:
    """Its address if the line gives one, or else its name."""
    address = re.search(r" at (0x\w+)", line)
    return address[1] if address else line.split()[0]


def scramble(order: Path, image: Image, seed: int) -> None:
    """Gives each function random runs of instructions, which pay no heed to what ran or to where blocks start."""
    chance, text = random.Random(seed), image.section("__text")
    starts = image.function_starts
    sizes = {start: end - start for start, end in zip(starts, [*starts[1:], text.address + text.size])}
    lines = order.read_text().splitlines()
    for index, line in enumerate(lines):
        if comment := block_comments.COMMENT.search(line):
            function = function_of(lines[index - 1])
            size = sizes[int(function, 16) if function.startswith("0x") else image.symbols[function]]
            ranges, share, start = [(0, WORD)], chance.uniform(0.3, 1), 0
            while start < size:
                end = min(size, start + WORD * chance.randint(1, LONGEST_RANDOM_RUN))
                if chance.random() < share:
                    ranges.append((start, end))
                start = end
            blocks = block_comments.parse_comment(comment[2])._replace(ranges=block_comments.united(ranges))
            lines[index] = line.replace(comment[0].strip(), block_comments.comment_text(blocks).decode())
    order.write_text("\n".join(lines) + "\n")


def code_size(binary: Path) -> int:
    return sum(section.size for section in code_sections(Image(binary)))


def build_libc(arch: str, folder: Path) -> Path:
    return startup.compile_and_link(LIBC_SOURCES, arch, folder / f"libc-{arch}", ["-dylib"])


def measure(name: str, arch: str, libc: Path, folder: Path, *, cut: bool = False, seed: int | None = None) -> Row:
    trial = Trial(name, arch, libc, folder / f"{name}-{arch}")
    row, shipped = trial.row, trial.shipped
    row.pages = {"shipped": len(shipped.pages), "fewest": math.ceil(shipped.function_bytes / PAGE_SIZE)}
    row.bytes_run = len(shipped.executed)
    try:
        if seed is None:
            order = trial.record("functions", cut=cut)
            trial.reorder("functions", order)
            trial.reorder("copy", order, copy=True)
        if arch == "arm64":
            order = trial.record("blocks", cut=cut, blocks=True)
            if seed is not None:
                scramble(order, shipped.image, seed)
            row.bytes_added = code_size(trial.reorder("blocks", order)) - code_size(trial.library)
    except machorewrite.RewriteError as error:
        row.faults.append(f"refused: {error}")
    return row


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(startup.WORKLOADS)}")
    parser.add_argument("--arch", choices=("arm64", "x86_64"), default="arm64")
    parser.add_argument("--cut", action="store_true", help="cut each trace a third of the way in, with --until")
    parser.add_argument("--random", type=int, metavar="SEED", help="only copy blocks, and choose them at random")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the drivers, orders and builds here")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in startup.WORKLOADS]:
        parser.error(f"there is no driver named {unknown[0]}; --help lists them")
    has_blocks = options.arch == "arm64"
    if options.random is not None and not has_blocks:
        parser.error("--random chooses blocks, which are only for arm64")

    columns = {"shipped": "As shipped", "fewest": "Fewest, whole functions"}
    columns |= {"functions": "`reorder`", "copy": "`--copy`"} if options.random is None else {}
    columns |= {"blocks": "Blocks"} if has_blocks else {}
    sizes = ["KiB that ran", "KiB added by blocks"] if has_blocks else []
    print_row("Library", *columns.values(), *sizes)
    print("|---" * (1 + len(columns) + len(sizes)) + "|")
    rows = {}
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        libc = build_libc(options.arch, folder)
        for name in options.names or startup.WORKLOADS:
            row = rows[name] = measure(name, options.arch, libc, folder, cut=options.cut, seed=options.random)
            kibibytes = [round(size / 1024) for size in (row.bytes_run, row.bytes_added)] if has_blocks else []
            print_row(startup.WORKLOADS[name].title, *(row.pages.get(key, "failed") for key in columns), *kibibytes)
    if faults := [f"{name}: {fault}" for name, row in rows.items() for fault in row.faults]:
        print("\n".join(faults), file=sys.stderr)
        return 1
    means = [geometric_mean(row.pages[key] / row.pages["fewest"] for row in rows.values()) for key in columns]
    print_row("Geometric mean, over the fewest", *(f"{mean:.2f}" for mean in means), *("" for _ in sizes))
    return 0


if __name__ == "__main__":
    sys.exit(main())
