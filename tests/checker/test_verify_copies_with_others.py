"""`verify` proves copies beside the work of other passes: in one run, before them and after them."""

from pathlib import Path

import pytest

import deferring
import lazy_programs
import machorewrite
from harness import image_of, uuid_of, write_order
from machorewrite.analysis.blocks import digests
from machorewrite.code import Functions
from machorewrite.image.model import Image
from machorewrite.inputs.block_comments import Blocks, comment_text
from reordering import FORCES_A_SHIFT
from startup import ALL, Toolchain
from verifying import faults

TASKS = """
SAY(chore)
__attribute__((constructor)) void slow(void) { puts("slow"); }
__attribute__((constructor)) void quick(void) { puts("quick"); }
__attribute__((weak, noinline)) int shared(void) { return 3; }
int my_puts(const char *text) { return printf("%s!\\n", text); }
int (*volatile pointer)(const char *) = puts;
int main(void) { return pointer("main") + shared() < 0; }
"""
CASES = {
    "convert": {"to": "chained"},
    "shift": FORCES_A_SHIFT,
    "task": {"tasks": ["_chore"], "defer": ["_slow"], "stage": "idle"},
    "rebind": {"rebind": ["_puts=_my_puts"]},
    "resolve-weak": {"resolve_weak": True},
    "lazy": {"lazy": [lazy_programs.KIT]},
    "load": {"defer": [deferring.BASE], "stage": "idle"},
}
QUICK = [("task", ALL[0]), ("lazy", ALL[6]), ("load", ALL[3])]


def program(case: str, toolchain: Toolchain, folder: Path) -> Path:
    if case == "lazy":
        return lazy_programs.build(toolchain, folder).main
    if case == "load":
        return deferring.build(toolchain, folder / "App", deferring.FAMILY)
    return toolchain.build(folder / "App", TASKS)


@pytest.mark.parametrize(
    ("case", "toolchain"),
    [
        pytest.param(case, toolchain, marks=() if (case, toolchain) in QUICK else pytest.mark.sweep)
        for case in CASES
        for toolchain in (ALL[0], ALL[3], ALL[5], ALL[6])
    ],
    ids=str,
)
def test_no_false_alarm(case: str, toolchain: Toolchain, tmp_path: Path) -> None:
    original, options = program(case, toolchain, tmp_path), CASES[case]
    expect = [*options.get("defer", ()), *options.get("rebind", ())]

    def step(before: Path, name: str, copies: bool, **others: object) -> Path:
        if copies:
            lines = [f"# uuid: {uuid_of(before)}", *map(hex, image_of(before).function_starts)]
            others |= {"order": write_order(tmp_path, lines), "copy": True}
        machorewrite.apply(before, output=tmp_path / name, **others)
        assert not copies or image_of(tmp_path / name).section("__text_copies", "__TEXT")
        for earlier in {before, original}:
            assert not faults(earlier, tmp_path / name, expect=expect), (earlier.name, name)
        return tmp_path / name

    step(original, "together", True, **options)
    step(step(original, "copied", True), "copied-first", False, **options)
    step(step(original, "edited", False, **options), "edited-first", True)


@pytest.mark.parametrize("toolchain", [ALL[0], ALL[3]], ids=str)
def test_a_gate_is_copied_whole_though_only_part_of_it_ran(toolchain: Toolchain, tmp_path: Path, out: Path) -> None:
    original, gated = program("load", toolchain, tmp_path), tmp_path / "gated"
    machorewrite.apply(original, output=gated, **CASES["load"])
    image = Image(memoryview(gated.read_bytes()))
    functions = Functions.of(image)
    functions = functions[functions.movable]
    comments = (comment_text(Blocks(digest, ((0, 12),))).decode() for digest in digests(image, functions))
    lines = [f"{start:#x}  # {comment}" for start, comment in zip(functions.start.tolist(), comments)]
    machorewrite.reorder(gated, write_order(tmp_path, [f"# uuid: {uuid_of(gated)}", *lines]), output=out)
    assert image_of(out).section("__text_copies", "__TEXT")
    assert not faults(original, out, expect=[deferring.BASE])
