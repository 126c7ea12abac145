"""Programs to rewrite: the committed corpus, and tiny ones that a test writes itself."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import pytest

import loader
from corpus import build

from .tools import need, run_tool

LAUNCH = build.Variant("launch", "arm64", "ld64", "opcodes")
LAUNCH_ORDER = build.CORPUS / "launch.order"


def each(*programs: str, runnable: bool = True, **fields: str | Sequence[str]) -> pytest.MarkDecorator:
    """Parametrizes `variant` over these programs (default: all), keeping those with these field values.

    `runnable=False` also admits what the loader cannot run: libraries and arm64e.
    """
    allowed = {name: [value] if isinstance(value, str) else value for name, value in fields.items()}
    chosen = [
        variant
        for variant in build.variants(*programs)
        if (variant.runnable or not runnable) and all(getattr(variant, name) in allowed[name] for name in allowed)
    ]
    assert chosen, "no variant matches"
    return pytest.mark.parametrize("variant", chosen, ids=str)


def run(variant: build.Variant, path: Path, *arguments: str, libraries: Sequence[Path] | None = None) -> loader.Result:
    """Runs `path` in the place of a corpus program, by default with that program's own libraries."""
    if libraries is None:
        libraries = [library.path for library in variant.libraries]
    result = loader.run(path, libraries=libraries, arguments=arguments)
    assert result.status == 0
    return result


def copy_of(variant: build.Variant, folder: Path, name: str = "App") -> Path:
    return Path(shutil.copy(variant.path, folder / name))


def write_order(folder: Path, lines: Iterable[str], name: str = "app.order") -> Path:
    (folder / name).write_text("".join(f"{line}\n" for line in lines))
    return folder / name


def relink(variant: build.Variant, folder: Path, *link_flags: str | Path) -> Path:
    """A corpus program, linked again with more flags."""
    need(build.COMPILER, build.LINKERS[variant.linker])
    return build.build(variant, folder, link_flags)


def link(
    output: Path,
    sources: dict[str, str],
    *,
    arch: str = "arm64",
    linker: str = "ld64",
    form: str = "opcodes",
    compile_flags: Sequence[str] = (),
    link_flags: Sequence[str | Path] = (),
) -> Path:
    """Builds a program from texts, keyed by file name: `{"main.c": ..., "edge.s": ...}`.

    C may include the corpus's "system.h". Each object file is left beside `output`, as `main.o` and so on.
    """
    need(build.COMPILER, build.LINKERS[linker])
    objects = []
    for name, text in sources.items():
        source = output.with_name(name)
        source.write_text(text)
        objects.append(source.with_suffix(".o"))
        flags = ["-target", f"{arch}-apple-macos{build.MINIMUM_OS}", "-O2", "-nostdinc", "-I", build.SOURCES]
        run_tool(build.COMPILER, *flags, *compile_flags, "-c", source, "-o", objects[-1])
    flags = ["-arch", arch, "-platform_version", "macos", build.MINIMUM_OS, build.MINIMUM_OS, build.FORMS[form]]
    stub = build.SOURCES / "stubs" / "libSystem.tbd"
    run_tool(build.LINKERS[linker], *flags, *objects, stub, "-o", output, *link_flags)
    return output
