"""Links other people's static libraries whole, each into a dylib."""

import shutil
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from corpus import build, wild

from .bitcode import compile_embedded
from .building import Link, run
from .objects import N_WEAK_DEF, members, read_object

LIPO, ARCHIVER = "llvm-lipo-19", "llvm-ar-19"
TOOLS = (build.COMPILER, *build.LINKERS.values(), LIPO, ARCHIVER)


@dataclass(frozen=True)
class Library:
    name: str
    arch: str
    linker: str

    def __str__(self) -> str:
        return f"{self.name}/{self.arch}/{self.linker}"


def libraries() -> list[Library]:
    return [
        Library(entry.name, arch, linker)
        for entry, arch, linker in product(wild.archives(), build.ARCHITECTURES, build.LINKERS)
        if arch in entry.traits
    ]


def link_library(library: Library, workspace: Path) -> Link:
    folder = workspace / str(library)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    archive, traits = folder / "library.a", wild.entries()[library.name].traits
    if "fat" in traits:
        run(LIPO, wild.fetch(library.name), "-thin", library.arch, "-output", archive)
    else:
        shutil.copyfile(wild.fetch(library.name), archive)
    if "bitcode" in traits:
        objects = compile_embedded(archive, f"{library.arch}-apple-ios15.0", folder / "modules")
        _write_archive(archive, objects)
    _drop_repeated_members(archive)

    link = Link(folder / "library.dylib", folder / "library.map", [archive], {})
    run(*link_command(library, archive), "-map", link.map, "-o", link.binary)
    return link


def link_command(library: Library, archive: Path) -> list[str | Path]:
    traits = wild.entries()[library.name].traits
    is_simulator = "ios-simulator" in traits or ("ios" in traits and library.arch == "x86_64")
    platform = "ios-simulator" if is_simulator else "ios" if "ios" in traits else "macos"
    return [build.LINKERS[library.linker], "-arch", library.arch, "-platform_version", platform, "15.0", "15.0",
            "-dylib", "-all_load", archive, "-undefined", "dynamic_lookup", "-ignore_auto_link",
            _system_stub(archive.parent, library.arch, platform)]  # fmt: skip


def _system_stub(folder: Path, arch: str, platform: str) -> Path:
    text = (build.SOURCES / "stubs" / "libSystem.tbd").read_text()
    (folder / "libSystem.tbd").write_text(text.replace(f"{arch}-macos", f"{arch}-{platform}"))
    return folder / "libSystem.tbd"


def _drop_repeated_members(archive: Path) -> None:
    """A library may hold the same definitions twice. An ordinary link takes the first, but -all_load refuses."""
    everything, defined, kept = list(members(archive.read_bytes())), set(), []
    for name, data in everything:
        symbols = read_object(name, data).symbols
        strong = {
            symbol.name for symbol in symbols if symbol.section and symbol.is_global and not symbol.flags & N_WEAK_DEF
        }
        if defined.isdisjoint(strong):
            defined |= strong
            kept.append((archive.parent / "members" / str(len(kept)) / name, data))
    if len(kept) < len(everything):
        for path, data in kept:
            path.parent.mkdir(parents=True)
            path.write_bytes(data)
        _write_archive(archive, [path for path, _ in kept])
        shutil.rmtree(archive.parent / "members")


def _write_archive(archive: Path, objects: list[Path]) -> None:
    archive.unlink()
    run(ARCHIVER, "qcs", "--format=darwin", archive, *objects)
