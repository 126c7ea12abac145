"""What the fuzzer starts from: the corpus, and files made from it."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np

import machorewrite
from corpus import build
from harness import link, make_fat, run_tool, write_order
from machorewrite.image.model import Image
from machorewrite.macho.linkedit import Table

CORPUS = Path(build.__file__).parent
_SLOW = ("launch", "assembly-x86_64", "assembly-arm64-lld")
PROGRAM = """
int counter;
static inline int inner(int value) { int twice = value * counter; counter += twice; return twice; }
static inline int outer(int value) { for (int i = 0; i < value; i++) counter ^= inner(i); return 1; }
__attribute__((noinline)) int one(int x) { return outer(x + 1) + inner(1); }
__attribute__((noinline)) int two(int x) { static int calls; return one(calls++) + outer(x); }
int main(int count, char **words) { return two(count); }
"""
ORDER = b"""# uuid: 4C4C44A1-5555-3144-A1B2-0123456789AB
_main # at 0x100000400
arm64:launch.o:_task_one
libx.a(a.o):_two
x86_64:0x100000500
# only: _one at 0x100000600
# begin remaining symbols
"""
TASKS = b"""version = 1
stage = "early"
[layouts.own]
section = "__DATA,__own"
fields = [{name = "stage", type = "string"}, {name = "n", type = "u8", value = 1}, {name = "f", type = "function"}]
[[task]]
symbol = "_main"
priority = 2
[[task]]
layout = "own"
symbol = "_puts"
from = "/usr/lib/libSystem.B.dylib"
n = 3
"""
CONFIG = b"""version = 1
binary = "App"
to = "chained"
min_os = "13.0"
order = "app.order"
min_match = 0.5
max_pages = 9
fault_cost = 0.25
archs = ["x86_64"]
tasks = ["_main"]
rebind = ["_printf=_main"]
identifier = "com.example.app"
"""


@cache
def binaries() -> list[Path]:
    """All but those that take seconds to reorder under instrumentation."""
    return [path for path in sorted((CORPUS / "built").iterdir()) if not path.name.startswith(_SLOW)]


def images(form: str = "") -> list[Image]:
    return [Image(memoryview(path.read_bytes())) for path in binaries() if path.name.endswith(form)]


def tables(table: Table) -> list[bytes]:
    return [bytes(image.table(table)) for image in images()]


def sections(name: str) -> list[bytes]:
    return [bytes(image.contents(section)) for image in images() if (section := image.section(name))]


def fat_file(folder: Path) -> Path:
    return make_fat(folder / "fat", *(CORPUS / f"built/libfixups-{arch}-lld-chained" for arch in ("x86_64", "arm64")))


def debug_build(folder: Path, arch: str = "x86_64", dwarf: int = 5) -> Path:
    """A folder with App, its DWARF file, link map and address map, and an order file that moves its code."""
    (folder := folder / f"{arch}-{dwarf}").mkdir(exist_ok=True)
    app = link(folder / "App", {"main.c": PROGRAM}, arch=arch, linker="lld", compile_flags=[f"-gdwarf-{dwarf}"],
               link_flags=["-map", str(folder / "App.map")])  # fmt: skip
    run_tool("dsymutil-19", "--flat", app, "-o", folder / "App.dwarf")
    order = shutil.move(write_order(folder, ["_main", "_two", "_one"]), folder / "app.order")
    machorewrite.reorder(app, order, output=folder / "New", address_map=folder / "map.json")
    return folder


def busy_offsets(data: bytes) -> list[int]:
    """Most of a small binary is padding, where a change teaches nothing."""
    return np.flatnonzero(np.convolve(np.frombuffer(data, np.uint8) != 0, np.ones(9), "same")).tolist()
