"""What the tests of startup tasks share."""

import importlib.util
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pytest

import machorewrite
from harness import link

PRELUDE = """
#include "system.h"
#include "machorewrite.h"
#define SAY(name) NOINLINE void name(void) { puts(#name); }
#define EACH(type, record, section)                                                                     \\
    unsigned long size_##record = 0;                                                                    \\
    type *first_##record = (type *)getsectiondata(&_mh_execute_header, "__DATA", section, &size_##record); \\
    for (type *record = first_##record; record < first_##record + size_##record / sizeof *record; record++)
typedef void (*task)(void);
"""


class Toolchain(NamedTuple):
    arch: str
    linker: str
    form: str

    def __str__(self) -> str:
        return "-".join(self)

    def build(
        self, output: Path, source: str, *flags: str | Path, name: str = "main.c", compile_flags: Sequence[str] = ()
    ) -> Path:
        """With the least header padding that the linker allows."""
        output.with_name("machorewrite.h").write_text(machorewrite.header())
        return link(output, {name: PRELUDE + source}, **self._asdict(), compile_flags=compile_flags,
                    link_flags=["-headerpad", "0", *flags])  # fmt: skip

    def library(self, output: Path, source: str, *flags: str | Path) -> Path:
        return self.build(output, source, "-dylib", "-install_name", f"@rpath/{output.name}", *flags)


ALL = [Toolchain(*each) for each in product(("arm64", "x86_64"), ("ld64", "lld"), ("opcodes", "chained"))]
every_toolchain = pytest.mark.parametrize("toolchain", ALL, ids=str)
# Between them, these have every pair of CPU, linker and form.
some_toolchains = pytest.mark.parametrize("toolchain", [ALL[0], ALL[3], ALL[5], ALL[6]], ids=str)
each_cpu = pytest.mark.parametrize("toolchain", [ALL[0], ALL[7]], ids=str)
needs_keystone = pytest.mark.skipif(not importlib.util.find_spec("keystone"), reason="needs the asm extra")


def task_file(folder: Path, text: str) -> Path:
    (folder / "tasks.toml").write_text(text)
    return folder / "tasks.toml"


def notes_of(result: machorewrite.results.RewriteResult) -> str:
    return "\n".join(result["images"][0]["slices"][0]["notes"])
