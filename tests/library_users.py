"""Links programs against a library that exports whatever they lack, and asks how they use it."""

from pathlib import Path

from corpus import build
from harness import link, run_tool
from machorewrite.analysis.library_uses import LibraryUses, uses_of
from machorewrite.image.model import Image

KIT = "@rpath/libkit.dylib"
TARGETS = "[ x86_64-macos, arm64-macos, arm64e-macos ]"
OBJC, CPP = (build.SOURCES / "stubs" / f"{name}.tbd" for name in ("libobjc", "libc++"))


def stub_library(folder: Path, name: str = KIT, **exports: list[str]) -> Path:
    lists = "".join(f"    {kind.replace('_', '-')}: {names}\n" for kind, names in exports.items())
    path = folder / "libkit.tbd"
    path.write_text(f"--- !tapi-tbd\ntbd-version: 4\ntargets: {TARGETS}\ninstall-name: '{name}'\n"
                    f"exports:\n  - targets: {TARGETS}\n{lists}...\n")  # fmt: skip
    return path


def user(folder: Path, sources: dict[str, str], library: Path, *flags: str | Path, **options) -> Image:
    path = link(folder / "user.dylib", sources, link_flags=["-dylib", library, *flags], **options)
    return Image(memoryview(path.read_bytes()))


def kit_uses(image: Image, is_function: bool | None = None, name: str = KIT) -> LibraryUses:
    ordinal = image.libraries.index(name.encode()) + 1
    return uses_of(image, [ordinal], lambda ordinal, name: is_function)[ordinal]


def labels(path: Path) -> dict[str, int]:
    rows = (line.split() for line in run_tool("llvm-nm-19", "--defined-only", path).splitlines())
    return {name: int(address, 16) for address, _, name in rows}
