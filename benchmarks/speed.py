"""Times whole processes in turn: ours, a relink with each linker, and a LIEF parse and write.

    python -m benchmarks.speed [--runs N] [--skip-real]

Exits with 1 if a target is missed. docs/performance.md has the targets and the tools that this needs.
"""

import argparse
import compileall
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from corpus import build, wild

from . import program
from .pages import random_order

FUNCTIONS = 200_000
OURS = [sys.executable, "-m", "machorewrite"]
SHARE_OF_LLD = {"reorder": 0.67, "convert": 0.33, "sign": 0.2}
REAL = ("llvmlite-arm64", "swiftlint-arm64", "metadata-generator-x86-64", "codex-arm64")
LIEF = "import lief, sys; lief.MachO.parse(sys.argv[1]).write(sys.argv[2])"
BARE = (
    "import hashlib, numpy, sys; data = open(sys.argv[1], 'rb').read();"
    "numpy.count_nonzero(numpy.frombuffer(data, '<u4', len(data) // 4) >> 26 == 37);"
    "hashlib.sha256(data); open(sys.argv[2], 'wb').write(data)"
)
# A child's peak memory starts at its parent's on Linux, so the parent has to be a small process.
METER = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL);"
    "seconds = time.perf_counter() - start; used = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(seconds, used.ru_maxrss, used.ru_utime + used.ru_stime); sys.exit(status)"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    processor_seconds: float = 0


def cost_of(command: list[object]) -> Cost:
    result = subprocess.run([sys.executable, "-S", "-c", METER, *map(str, command)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{command[:4]} failed: {result.stderr[-500:]}")
    seconds, peak, processor_seconds = map(float, result.stdout.split())
    return Cost(seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), processor_seconds)


def in_turn(commands: dict[str, list[object]], runs: int) -> dict[str, Cost]:
    """The median time and the highest peak of each."""
    rounds = [{name: cost_of(command) for name, command in commands.items()} for _ in range(runs)]
    return {
        name: Cost(median(each[name].seconds for each in rounds), max(each[name].megabytes for each in rounds))
        for name in commands
    }


def our_commands(binary: Path, order: Path, form: str, out: Path) -> dict[str, list[object]]:
    options = {"reorder": ["--order", order], "convert": ["--to", form], "sign": ["--identifier", "benchmark"]}
    return {name: [*OURS, name, binary, *flags, "-o", out] for name, flags in options.items()}


def generated(count: int, folder: Path) -> tuple[Path, dict[str, list[object]]]:
    binary, order, out = folder / f"program-{count}", folder / f"{count}.order", folder / "out"
    order.write_text("\n".join(program.order_lines(count)))
    flags = ["-dylib", "-arch", "arm64", "-platform_version", "macos", "12.0", "12.0", "-no_fixup_chains"]
    flags += [*program.objects(count), build.SOURCES / "stubs" / "libSystem.tbd"]
    cost_of([build.LINKERS["lld"], *flags, "-o", binary])
    relinks = {name: [linker, *flags, "-order_file", order, "-o", out] for name, linker in build.LINKERS.items()}
    others = {name: [sys.executable, "-c", script, binary, out] for name, script in (("LIEF", LIEF), ("bare", BARE))}
    return binary, our_commands(binary, order, "chained", out) | relinks | others


def real(name: str, folder: Path) -> tuple[Path, dict[str, list[object]]]:
    binary, order = wild.fetch(name), folder / "real.order"
    order.write_text(random_order(binary, "arm64" if name.endswith("arm64") else "x86_64", 20))
    is_chained = "CHAINED" in subprocess.check_output(["llvm-otool-19", "-l", binary], text=True)
    return binary, our_commands(binary, order, "opcodes" if is_chained else "chained", folder / "out")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--skip-real", action="store_true", help="leave out the downloaded binaries")
    arguments, missed = parser.parse_args(), list[str]()
    if missing := build.missing_tools():
        sys.exit(f"{missing[0]} is not on PATH. corpus/README.md says how to install it.")

    def check(what: str, value: float, limit: float) -> None:
        print(f"{what:<44} {value:8.2f}   at most {limit:g}{'' if value <= limit else '   MISSED'}")
        missed.extend([what] if value > limit else [])

    # As pip does on installing.
    compileall.compile_dir(build.CORPUS.parent / "machorewrite", quiet=1)
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as temporary:
        binary, commands = generated(FUNCTIONS, Path(temporary))
        small = generated(FUNCTIONS // 10, Path(temporary))[1]
        commands |= {"a tenth": small["reorder"], "--help": [*OURS, "--help"]}
        costs, size = in_turn(commands, arguments.runs), binary.stat().st_size / 1e6
        print(f"\n{FUNCTIONS:,} functions, {size:.0f} MB; the median of {arguments.runs} runs")
        for name, cost in costs.items():
            share = cost.seconds / costs["lld"].seconds
            print(f"{name:<10} {cost.seconds:6.2f} s {share:6.2f} of lld {cost.megabytes:6.0f} MB")
        print()
        for name, share in SHARE_OF_LLD.items():
            check(f"{name}: share of lld's time", costs[name].seconds / costs["lld"].seconds, share)
            check(f"{name}: peak MB", costs[name].megabytes, round(6 * size + 100))
        check("time for ten times the functions", costs["reorder"].seconds / costs["a tenth"].seconds, 12)
        check("--help: seconds", costs["--help"].seconds, 0.15)
        for name in () if arguments.skip_real else REAL:
            binary, commands = real(name, Path(temporary))
            size = binary.stat().st_size / 1e6
            print(f"\n{name}, {size:.0f} MB; one run")
            for command, cost in in_turn(commands, 1).items():
                check(f"{command}: {cost.seconds:.2f} s, peak MB", cost.megabytes, round(6 * size + 100))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
