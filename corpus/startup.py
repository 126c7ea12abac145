"""Builds the programs in drivers/, each of which uses a real library as an app might at startup."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from corpus import build, wild

DRIVERS = build.CORPUS / "drivers"


@dataclass(frozen=True)
class Workload:
    """Libraries are named as in wild.json, less the CPU."""

    title: str
    library: str
    others: tuple[str, ...] = ()
    input: str | Path | None = None
    """A pin or a file, which the driver finds in `__DATA,__input`."""


WORKLOADS = {
    "capstone": Workload("Capstone", "capstone"),
    "charls": Workload("CharLS", "charls"),
    "crypto": Workload("libcrypto", "crypto"),
    "harfbuzz": Workload("HarfBuzz", "harfbuzz", input="dejavu-sans"),
    "jpeg": Workload("libjpeg", "jpeg"),
    "lua": Workload("Lua", "lua54", input=DRIVERS / "startup.lua"),
    "lzma": Workload("liblzma", "lzma"),
    "png": Workload("libpng", "png", others=("zlib",)),
    "zlib": Workload("zlib-ng", "zlib"),
    "zstd": Workload("Zstandard", "zstd"),
}


def libraries_of(name: str, arch: str) -> list[Path]:
    """The one that is measured comes first."""
    workload = WORKLOADS[name]
    return [wild.fetch(f"{library}-{arch.replace('_', '-')}") for library in (workload.library, *workload.others)]


def build_driver(name: str, arch: str, folder: Path) -> Path:
    library, data = libraries_of(name, arch)[0], WORKLOADS[name].input
    # Nothing can link to a Python extension, so its functions are looked up at launch.
    flags: list[str | Path] = [library] if library.suffix == ".dylib" else []
    if data:
        flags += ["-sectcreate", "__DATA", "__input", data if isinstance(data, Path) else wild.fetch(data)]
    return compile_and_link([DRIVERS / f"{name}.c"], arch, folder / name, flags)


def compile_and_link(sources: Sequence[Path], arch: str, output: Path, link_flags: Sequence[str | Path]) -> Path:
    objects = [output.with_name(f"{output.name}-{source.stem}.o") for source in sources]
    flags = ["-target", f"{arch}-apple-macos14", "-O2", "-fno-builtin", "-nostdlibinc", "-Wall", "-Werror"]
    for source, compiled in zip(sources, objects):
        subprocess.run([build.COMPILER, *flags, "-c", source, "-o", compiled], check=True)
    platform = ["-arch", arch, "-platform_version", "macos", "14", "14", "-undefined", "dynamic_lookup"]
    system = build.SOURCES / "stubs" / "libSystem.tbd"
    subprocess.run([build.LINKERS["lld"], *platform, *objects, system, *link_flags, "-o", output], check=True)
    return output
