"""Builds one cell of the matrix: a program, under a flag set, for a CPU, with a linker."""

import hashlib
import itertools
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import loader
from corpus import build

from .flag_sets import FLAG_SETS, UNBUILDABLE

SOURCES = build.CORPUS / "matrix"
STRIP = "arm64-apple-darwin20.0.0-strip"
LINE_DUMPER = "llvm-dwarfdump-19"
TOOLS = (build.COMPILER, *build.LINKERS.values(), STRIP, LINE_DUMPER)

PROGRAMS = {
    "compiled": ("main.c", "switches.c", "pointers.c", "classes.cpp", "messages.m", "runtime.c"),
    "assembly": ("routines.c", "switches.c", "routines-{arch}.s", "pointers.c", "runtime.c"),
}
_STUBS = [build.SOURCES / "stubs" / f"{name}.tbd" for name in ("libSystem", "libc++", "libobjc")]


@dataclass(frozen=True)
class Link:
    """A linked file, and what it was made from."""

    binary: Path
    map: Path
    inputs: list[Path]
    listed: dict[str, list[int]]
    """For each object that was written in assembly, by name, the address of every instruction."""


@dataclass(frozen=True)
class Cell:
    flag_set: str
    arch: str
    linker: str
    program: str

    def __str__(self) -> str:
        return f"{self.flag_set}/{self.arch}/{self.linker}/{self.program}"


def cells() -> list[Cell]:
    every = itertools.product(FLAG_SETS, build.ARCHITECTURES, build.LINKERS, PROGRAMS)
    return [Cell(*parts) for parts in every if parts[:2] not in UNBUILDABLE]


def run(tool: str, *arguments: str | Path, folder: Path | None = None) -> str:
    if shutil.which(tool) is None:
        raise build.BuildError(f"{tool} is not on PATH. See corpus/README.md for how to install it.")
    finished = subprocess.run([tool, *arguments], capture_output=True, text=True, errors="replace", cwd=folder)
    if finished.returncode != 0:
        raise build.BuildError(f"{tool} failed:\n{finished.stderr.rstrip()[-1500:]}")
    return finished.stdout


def build_cell(cell: Cell, workspace: Path) -> Link:
    """Objects are kept in `workspace`, for other cells and later runs."""
    flag_set, folder = FLAG_SETS[cell.flag_set], workspace / str(cell)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    objects, listed = [], {}
    for name in PROGRAMS[cell.program]:
        source = SOURCES / name.format(arch=cell.arch)
        objects.append(_compile(source, cell.arch, _flags_for(source, flag_set.for_compiler(cell.arch)), workspace))
        if source.suffix == ".s":
            listed[objects[-1].name] = _instruction_addresses(objects[-1])

    target = ["-arch", cell.arch, "-platform_version", "macos", build.MINIMUM_OS, build.MINIMUM_OS, *_STUBS]
    objects.append(_biased_table(1, cell.arch, workspace))
    if any(map(_is_bitcode, objects)):
        objects = _optimize_together(objects, target, folder)
    flags = flag_set.for_linker(cell.linker)
    if "-fixup_chains" not in flags:
        flags.append("-no_fixup_chains")
    elif (cell.linker, cell.arch) != ("lld", "x86_64"):  # lld 19 crashes on this flag for x86_64.
        flags.append("-objc_relative_method_lists")
    link = Link(folder / "program", folder / "program.map", objects, listed)
    rest = [*target, *flags, "-map", link.map, "-o", link.binary]
    run(build.LINKERS[cell.linker], *objects, *rest)
    objects[-1] = _biased_table(_bias_into_function(link.binary), cell.arch, workspace)
    run(build.LINKERS[cell.linker], *objects, *rest)
    if flag_set.is_stripped:
        run(STRIP, link.binary)
    return link


def _flags_for(source: Path, flags: list[str]) -> list[str]:
    if source.suffix == ".s":
        # With -g, the assembler lists each instruction in the line table, and no data.
        return ["-g", *(flag for flag in flags if flag.startswith("-D"))]
    return ["-O2"] if source.name == "runtime.c" else flags


def _biased_table(first_index: int, arch: str, workspace: Path) -> Path:
    return _compile(SOURCES / "biased.c", arch, [f"-DFIRST_INDEX={first_index}"], workspace)


def _bias_into_function(binary: Path) -> int:
    """Aims at the inside of a function. At an entry, nothing could tell the pointer from that function's address."""
    image = loader.Image(binary)
    starts = image.function_starts
    start = next(start for start, end in itertools.pairwise(starts[len(starts) // 3 :]) if end - start >= 32)
    return image.symbols["_levels"] - (start + 4)


@cache
def _headers() -> bytes:
    return (SOURCES / "matrix.h").read_bytes() + (build.SOURCES / "system.h").read_bytes()


def _compile(source: Path, arch: str, flags: list[str], workspace: Path) -> Path:
    flags = ["-target", f"{arch}-apple-macos{build.MINIMUM_OS}", "-nostdinc", "-I", str(build.SOURCES), *flags]
    key = hashlib.sha256(repr(flags).encode() + _headers() + source.read_bytes()).hexdigest()[:16]
    output = workspace / "objects" / key / f"{source.stem}.o"
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        run(build.COMPILER, *flags, "-c", source, "-o", output, folder=output.parent)
    return output


def _is_bitcode(path: Path) -> bool:
    return not path.read_bytes().startswith(b"\xcf\xfa\xed\xfe")


def _optimize_together(objects: list[Path], target: list[str | Path], folder: Path) -> list[Path]:
    """Has lld turn the bitcode into objects, which then serve either linker."""
    products = folder / "lto"
    products.mkdir()
    run(build.LINKERS["lld"], *objects, *target, "-object_path_lto", products, "-o", folder / "first-link")
    return [*sorted(products.iterdir()), *(path for path in objects if not _is_bitcode(path))]


@cache
def _instruction_addresses(path: Path) -> list[int]:
    rows = run(LINE_DUMPER, "--debug-line", path).splitlines()
    return [int(row.split()[0], 16) for row in rows if row.startswith("0x") and "end_sequence" not in row]
