"""Build the corpus programs with Apple's ld64 and with lld, for each CPU and each fixup form.

    python corpus/build.py [PROGRAM...]

Tests import `build` to relink one program with flags of their own, and `variants` to list the committed files.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

CORPUS = Path(__file__).resolve().parent
SOURCES = CORPUS / "src"
BUILT = CORPUS / "built"
EXPECTED = CORPUS / "expected"

COMPILER = "clang-19"
ARM64E_ASSEMBLER = "llvm-mc-21"  # The assembler in clang 19 silently drops @AUTH from Mach-O pointers.
LINKERS = {"ld64": "arm64-apple-darwin20.0.0-ld", "lld": "ld64.lld-19"}
ARCHITECTURES = ("arm64", "x86_64")
FORMS = {"opcodes": "-no_fixup_chains", "chained": "-fixup_chains"}
MINIMUM_OS = "12.0"


class BuildError(Exception):
    """A tool is missing, or it failed."""


@dataclass(frozen=True)
class Program:
    sources: tuple[str, ...]
    stubs: tuple[str, ...] = ("libSystem",)
    link_flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    has_arm64e: bool = False


PROGRAMS = {
    "launch": Program(("launch.c",), link_flags=("-headerpad", "0x1000")),
    "libfixups": Program(
        ("libfixups.c",),
        link_flags=("-dylib", "-install_name", "@executable_path/libfixups.dylib", "-U", "_only_in_executable"),
        has_arm64e=True,
    ),
    "fixups": Program(("fixups.c",), link_flags=("-U", "_atoi"), libraries=("libfixups",), has_arm64e=True),
    "exceptions": Program(("exceptions.cpp", "frameless.cpp"), stubs=("libc++", "libSystem")),
    "objc": Program(("objc.m",), stubs=("libobjc", "libSystem"), link_flags=("-no_objc_category_merging",)),
    "assembly": Program(("assembly.c", "assembly-{arch}.S")),
}

SOURCE_FLAGS = {"frameless.cpp": ("-fomit-frame-pointer",)}


@dataclass(frozen=True)
class Variant:
    """One program, linked one way."""

    program: str
    arch: str
    linker: str
    form: str

    def __str__(self) -> str:
        return f"{self.program}-{self.arch}-{self.linker}-{self.form}"

    @property
    def path(self) -> Path:
        """The committed file."""
        return BUILT / str(self)

    @property
    def libraries(self) -> list["Variant"]:
        """The corpus dylibs that this program loads, linked the same way."""
        return [replace(self, program=name) for name in PROGRAMS[self.program].libraries]

    @property
    def runnable(self) -> bool:
        """Whether the test loader can execute it."""
        return self.arch in ARCHITECTURES and "-dylib" not in PROGRAMS[self.program].link_flags

    @property
    def expected_output(self) -> str:
        return (EXPECTED / f"{self.program}.txt").read_text()


def variants(*programs: str) -> list[Variant]:
    """Every committed variant of these programs, or of all programs."""
    found = []
    for name in programs or PROGRAMS:
        toolchains = list(itertools.product(ARCHITECTURES, LINKERS))
        if PROGRAMS[name].has_arm64e:
            toolchains.append(("arm64e", "ld64"))  # lld cannot link arm64e.
        found += [Variant(name, arch, linker, form) for arch, linker in toolchains for form in FORMS]
    return found


def missing_tools() -> list[str]:
    """The tools that arm64 and x86_64 builds need and that are not on PATH."""
    return [tool for tool in (COMPILER, *LINKERS.values()) if shutil.which(tool) is None]


def build(variant: Variant, folder: Path, link_flags: Sequence[str | Path] = ()) -> Path:
    """Compile and link one variant into `folder`, and return the new file.

    `link_flags` come last, so they override the program's own.
    """
    program = PROGRAMS[variant.program]
    output = folder.resolve() / str(variant)
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        objects = [_compile(source.format(arch=variant.arch), variant, scratch) for source in program.sources]
        libraries = [build(library, scratch) for library in variant.libraries]
        stubs = [SOURCES / "stubs" / f"{name}.tbd" for name in program.stubs]
        flags = ["-arch", variant.arch, "-platform_version", "macos", MINIMUM_OS, MINIMUM_OS, FORMS[variant.form]]
        if variant.linker == "lld":
            flags.append("--threads=1")  # Its UUID otherwise depends on the number of cores.
        if "libobjc" in program.stubs and (variant.linker, variant.arch) != ("lld", "x86_64"):
            flags.append("-objc_relative_method_lists")  # lld 19 crashes on this flag for x86_64.
        inputs = [*objects, *libraries, *stubs]
        _run(LINKERS[variant.linker], *flags, *program.link_flags, *inputs, "-o", output, *link_flags)
    return output


def _compile(source: str, variant: Variant, folder: Path) -> Path:
    output = folder / f"{Path(source).stem}.o"
    target = f"{variant.arch}-apple-macos{MINIMUM_OS}"
    flags = ["-target", target, "-O2", "-nostdinc", "-Wall", "-Werror", *SOURCE_FLAGS.get(source, ())]
    if variant.arch == "arm64e":
        assembly = output.with_suffix(".s")
        _run(COMPILER, *flags, "-fptrauth-calls", "-fptrauth-returns", "-S", SOURCES / source, "-o", assembly)
        _run(ARM64E_ASSEMBLER, "-triple", target, "-filetype=obj", assembly, "-o", output)
    else:
        _run(COMPILER, *flags, "-c", SOURCES / source, "-o", output)
    return output


def _run(tool: str, *arguments: str | Path) -> None:
    if shutil.which(tool) is None:
        raise BuildError(f"{tool} is not on PATH. See corpus/README.md for how to install it.")
    finished = subprocess.run([tool, *arguments], capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        raise BuildError(f"{tool} failed:\n{finished.stderr.rstrip()}")


def main() -> int:
    parser = argparse.ArgumentParser(description="Rebuild the files in corpus/built.")
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=f"any of {', '.join(PROGRAMS)} (default: all)")
    programs = parser.parse_args().programs
    if unknown := [name for name in programs if name not in PROGRAMS]:
        parser.error(f"no program named {unknown[0]}")
    try:
        for variant in variants(*programs):
            print(build(variant, BUILT).name)
    except BuildError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
