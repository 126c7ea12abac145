"""Generated programs, whose size can be chosen: against a relink, and against a tenth of the same job."""

import subprocess
from pathlib import Path

import machorewrite
from corpus import build
from machorewrite.analysis.blocks import digests
from machorewrite.code import Functions
from machorewrite.image.model import Image
from machorewrite.inputs.block_comments import Blocks, comment_text

from .. import program
from ..pages import random_order
from .measuring import OURS, Bench, Command, cost_of, megabytes

FUNCTIONS, UNITS, FUNCTIONS_PER_UNIT = 200_000, 400, 500
FLAGS = ["-dylib", "-arch", "arm64", "-platform_version", "macos", "12.0", "12.0", "-no_fixup_chains"]
FUNCTION = """
static inline int step_N(int x, int y) { for (int i = 0; i < y; i++) { int z = x * i; x ^= z + N; } return x; }
static __attribute__((used, noinline)) int function_N(int a, int b) {
    int c = step_N(a, b);
    return c > N ? step_N(c, a) : c + b;
}
"""


def against_linkers(bench: Bench) -> None:
    binary, order, flags = _library(bench.folder, FUNCTIONS)
    commands: dict[str, Command] = {
        "reorder": bench.reorder(binary, order),
        "convert": [*OURS, "convert", binary, "--to", "chained", "-o", bench.out],
        "sign": [*OURS, "sign", binary, "--identifier", "benchmark", "-o", bench.out],
        **{name: [linker, *flags, "-order_file", order, "-o", bench.out] for name, linker in build.LINKERS.items()},
        "--help": [*OURS, "--help"],
    }
    costs = bench.compare(f"{FUNCTIONS:,} generated functions, {megabytes(binary):.0f} MB", commands)
    for name, share in (("reorder", 0.5), ("convert", None), ("sign", None)):
        bench.hold(f"{name}: share of lld's time", costs[name].seconds / costs["lld"].seconds, share)
        bench.hold_memory(name, costs[name], binary)


def scaling(bench: Bench) -> None:
    small, large = (_jobs(bench, FUNCTIONS // share, UNITS // share) for share in (10, 1))
    for name, (command, inputs) in large.items():
        tenth, whole = bench.compare(name, {"a tenth": small[name][0], "the whole": command}).values()
        bench.hold(f"{name}: times as long", whole.seconds / tenth.seconds, 12)
        bench.hold_memory(name, whole, *inputs)


def _jobs(bench: Bench, functions: int, units: int) -> dict[str, tuple[Command, list[Path]]]:
    binary, order, _ = _library(bench.folder, functions)
    described, its_order, dwarf = _with_dsym(bench.folder, units)
    return {
        "reorder": (bench.reorder(binary, order), [binary]),
        "dSYM": (bench.with_dsym(described, its_order, dwarf), [described, dwarf]),
        "block copies": (bench.reorder(binary, _with_blocks(binary)), [binary]),
        "fingerprints": (bench.reorder(binary, _renamed(binary, order)), [binary]),
    }


def _library(folder: Path, count: int) -> tuple[Path, Path, list[object]]:
    binary, order = folder / f"program-{count}", folder / f"program-{count}.order"
    order.write_text("\n".join(program.order_lines(count)))
    flags = [*FLAGS, *program.objects(count), build.SOURCES / "stubs" / "libSystem.tbd"]
    cost_of([build.LINKERS["lld"], *flags, "-o", binary])
    return binary, order, flags


def _with_dsym(folder: Path, units: int) -> tuple[Path, Path, Path]:
    """Every function is static, so one object can be linked many times."""
    code, binary = folder / "unit.o", folder / f"units-{units}"
    source = "".join(FUNCTION.replace("N", str(number)) for number in range(FUNCTIONS_PER_UNIT))
    command = ["clang-19", "-target", "arm64-apple-macos12", "-O1", "-g", "-x", "c", "-c", "-", "-o", code]
    subprocess.run(command, input=source, text=True, check=True)
    copies = [folder / f"unit-{number}.o" for number in range(units)]
    for copy in copies:
        copy.write_bytes(code.read_bytes())
    cost_of([build.LINKERS["lld"], *FLAGS, *copies, "-o", binary])
    cost_of(["dsymutil-19", "--flat", binary, "-o", dwarf := binary.with_suffix(".dwarf")])
    (order := binary.with_suffix(".order")).write_text(random_order(binary, "arm64", 10))
    return binary, order, dwarf


def _with_blocks(binary: Path) -> Path:
    """Every twentieth function, as if every other run of eight instructions ran."""
    image = Image(memoryview(binary.read_bytes()))
    functions = Functions.of(image)
    functions = functions[functions.movable.nonzero()[0][::20]]
    lines = []
    for start, size, digest in zip(functions.start.tolist(), functions.size.tolist(), digests(image, functions)):
        ranges = tuple((at, min(at + 32, size)) for at in range(0, size, 64))
        lines.append(b"%#x  # %s\n" % (start, comment_text(Blocks(digest, ranges))))
    (order := binary.with_suffix(".blocks")).write_bytes(b"".join(lines))
    return order


def _renamed(binary: Path, names: Path) -> Path:
    """An order in which only the fingerprints match."""
    machorewrite.order(binary, names, output=(order := binary.with_suffix(".renamed")))
    order.write_text(order.read_text().replace("_controller_", "_renamed_"))
    return order
