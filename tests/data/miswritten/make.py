"""Builds samples.tar.xz with a release that still has these faults. README.md says how."""

import io
import random
import tarfile
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import loader
import machorewrite
from harness import image_of, link, write_order

HERE = Path(__file__).parent
CFI = "-flto -fvisibility=hidden -fsanitize=cfi-icall -fsanitize-trap=cfi-icall -fno-sanitize-ignorelist"
SIGNATURES = "-fsanitize=function -fsanitize-trap=function"
ORDERS_TRIED = 3


class Program(NamedTuple):
    sources: str
    flags: str = ""
    archs: tuple[str, ...] = ("arm64", "x86_64")
    linkers: tuple[str, ...] = ("lld", "ld64")
    is_instrumented: bool = False


PROGRAMS = {
    "padding": Program("padding.S"),
    "returning_call": Program("returning_call.S"),
    "named_constant": Program("named_constant.S"),
    "inner_constant": Program("inner_constant.S"),
    "switch": Program("switch.c"),
    "cfi": Program("indirect.c", CFI, ("arm64",), ("lld",)),
    "cfi_unoptimized": Program("indirect.c", CFI + " -O0", ("arm64",), ("lld",)),
    "slots": Program("slots.S"),
    "signature": Program("indirect.c", SIGNATURES + " -DSHOWS_PREFIX"),
    "bare_signature": Program("signature.S", archs=("x86_64",)),
    "kcfi": Program("indirect.c", "-Xclang -fsanitize=kcfi -DSHOWS_PREFIX"),
    "patchable": Program("indirect.c", "-Xclang -fpatchable-function-entry=6 -Xclang "
                         "-fpatchable-function-entry-offset=4 -DSHOWS_PREFIX"),
    "prefix_data": Program("prefix_data.S"),
    "biased": Program("biased.c"),
    "biased_lea": Program("biased_lea.c", archs=("x86_64",)),
    "section": Program("section.c"),
    "offsets32": Program("offsets.S use_offsets.c", "-DWIDTH=.long -DTYPE=int -DORIGIN=_handlers -DBASE=handlers"),
    "offsets64": Program("offsets.S use_offsets.c", "-DWIDTH=.quad -DTYPE=long -DORIGIN=. -DBASE=(handlers+x)"),
    "hooked_page": Program("page.S", is_instrumented=True),
    "hooked_cfi": Program("indirect.c", CFI, ("arm64",), ("lld",), is_instrumented=True),
    "hooked_slots": Program("slots.S", archs=("arm64",), is_instrumented=True),
}  # fmt: skip


def behaviour(path: Path) -> object:
    try:
        result = loader.run(path)
    except loader.LoaderError as error:
        return type(error)
    return result.status, result.stdout


def miswritten(program: Program, before: Path) -> Iterator[Path]:
    """The program, and what the release makes of it if that is wrong."""
    yield before
    after = before.with_name("after")
    if program.is_instrumented:
        machorewrite.instrument(before, output=after, sign=False)
        yield after
        return
    starts, expected = image_of(before).function_starts, behaviour(before)
    for seed in range(ORDERS_TRIED):
        order = write_order(before.parent, map(hex, random.Random(seed).sample(starts, len(starts))), "order")
        machorewrite.reorder(before, order, output=after, sign=False)
        if behaviour(after) != expected:
            yield after
            return


def main() -> None:
    with tarfile.open(HERE / "samples.tar.xz", "w:xz") as archive, tempfile.TemporaryDirectory() as scratch:
        for name, program in PROGRAMS.items():
            sources = {file: (HERE / "src" / file).read_text() for file in [*program.sources.split(), "main.c"]}
            for arch, linker in product(program.archs, program.linkers):
                # Half of the samples have no local symbols.
                strip = ["-x"] if (arch == "arm64") == (linker == "ld64") else []
                flags = [*program.flags.split(), "-I", str(HERE / "src")]
                output = Path(tempfile.mkdtemp(dir=scratch), "before")
                before = link(output, sources, arch=arch, linker=linker, compile_flags=flags, link_flags=strip)
                for path in miswritten(program, before):
                    member = tarfile.TarInfo(f"{name}-{arch}-{linker}/{path.name}")
                    member.size = path.stat().st_size
                    archive.addfile(member, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    main()
