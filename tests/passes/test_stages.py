"""Stages: the C header, --run-stage, --defer, imported tasks, and all of these mixed with other passes."""

from itertools import permutations
from pathlib import Path

import pytest

import loader
import machorewrite
from corpus.build import COMPILER, Variant
from harness import OBJDUMP, Slot, complaints, each, image_of, link, read_slots, run, run_tool, write_order
from harness.tools import need_package
from machorewrite import RewriteError
from startup import ALL, Toolchain, each_cpu, every_toolchain, some_toolchains, task_file

APP = """
SAY(one) SAY(two) SAY(three) SAY(compiled)
MACHOREWRITE_TASK("late", compiled);
__attribute__((constructor)) static SAY(first)
__attribute__((constructor)) static SAY(slow)
__attribute__((constructor)) static SAY(last)
int main(void) {
    puts("main");
    machorewrite_run_stage("late");
    return 0;
}
"""
STARTED = "first slow last"


def said(path: Path, *libraries: Path) -> str:
    return " ".join(loader.run(path, libraries=libraries).stdout.split())


@every_toolchain
def test_a_stage_runs_after_the_initializers_and_before_main(toolchain: Toolchain, out: Path) -> None:
    machorewrite.inject(toolchain.build(out, APP), ["one"], run_stages=["early"])
    assert said(out) == f"{STARTED} one main compiled"
    assert not machorewrite.inject(out, ["one"], run_stages=["early"])["changed"]
    machorewrite.inject(out, ["two"], run_stages=["earl"])
    machorewrite.inject(out, ["three"], stage="early")
    assert said(out) == f"{STARTED} one three two main compiled"
    machorewrite.inject(out, defer=["slow"], stage="late")
    assert said(out) == "first last one three two main compiled slow"
    assert not complaints(out)


@each_cpu
def test_a_stage_still_runs_after_a_later_shift(toolchain: Toolchain, out: Path) -> None:
    machorewrite.inject(toolchain.build(out, APP), ["one", "two"], layout="pointer", run_stages=["all"])
    before = image_of(out).symbols["_main"]
    name = f"/{'long/' * 3400}libSystem.dylib"
    machorewrite.inject(out, ["_abort"], library=name, stage="never")
    assert image_of(out).symbols["_main"] > before
    assert said(out) == f"{STARTED} one two main compiled"


@every_toolchain
def test_a_deferred_initializer_runs_only_with_its_stage(toolchain: Toolchain, out: Path) -> None:
    machorewrite.inject(toolchain.build(out, APP), defer=["slow"], stage="late")
    assert said(out) == "first last main compiled slow"
    assert not machorewrite.inject(out, defer=["slow"], stage="late")["changed"]
    machorewrite.inject(out, defer=["first", "last"], stage="never")
    assert said(out) == "main compiled slow"
    assert not complaints(out)
    machorewrite.inject(out, run_stages=["never"])
    assert said(out) == "first last main compiled slow"


def test_only_an_initializer_can_be_deferred(out: Path) -> None:
    with pytest.raises(RewriteError, match="Choose from: _first, _slow, _last"):
        machorewrite.inject(ALL[0].build(out, APP), defer=["one"], stage="late")


@some_toolchains
def test_imported_tasks(toolchain: Toolchain, out: Path) -> None:
    linked = toolchain.library(out.with_name("liba.dylib"), 'SAY(called) void start(void) { puts("a"); }')
    other = toolchain.library(out.with_name("libb.dylib"), 'void start(void) { puts("b"); }')
    toolchain.build(out, APP + "void called(void); void unused(void) { called(); }", linked)
    tasks = task_file(out.parent, """stage = "late"
        task = [{ symbol = "one" }, { symbol = "called" }, { symbol = "start", from = "liba.dylib" },
                { symbol = "start", from = "@rpath/libb.dylib" }, { symbol = "one" }, { symbol = "compiled" }]
    """)  # fmt: skip
    machorewrite.inject(out, task_file=tasks)
    assert said(out, linked, other) == f"{STARTED} main compiled one called a b"
    assert run_tool(OBJDUMP, "--macho", "--dylibs-used", out).count("@rpath/") == 2
    assert not machorewrite.inject(out, task_file=tasks)["changed"]
    assert not complaints(out)


@some_toolchains
def test_a_compiled_record_of_a_weak_definition_is_not_doubled(toolchain: Toolchain, out: Path) -> None:
    toolchain.build(out, APP + '__attribute__((weak)) SAY(shared) MACHOREWRITE_TASK("late", shared);')
    machorewrite.inject(out, ["shared", "one"], stage="late")
    assert said(out) == f"{STARTED} main compiled shared one"


def test_imported_data_is_not_a_task(out: Path) -> None:
    ALL[0].build(out, APP + "extern long __stack_chk_guard; long *guard = &__stack_chk_guard;")
    with pytest.raises(RewriteError, match="may be data"):
        machorewrite.inject(out, ["___stack_chk_guard"])


@some_toolchains
def test_compiled_and_injected_records_mix_across_images(toolchain: Toolchain, out: Path) -> None:
    source = 'SAY(kit) SAY(added) MACHOREWRITE_TASK("late", kit); MACHOREWRITE_TASK("never", kit);'
    library = toolchain.library(out.with_name("libkit.dylib"), source, "-dead_strip")
    machorewrite.inject(toolchain.build(out, APP, library), ["one"], stage="late")
    machorewrite.inject(library, ["kit", "added"], stage="late")
    assert said(out, library) == f"{STARTED} main compiled one kit added"


@pytest.mark.parametrize("name", ["main.c", "main.cpp", "main.m", "main.mm"])
@pytest.mark.parametrize("has_sdk", [False, True])
def test_the_header_compiles_cleanly(name: str, has_sdk: bool, out: Path) -> None:
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    if has_sdk:
        zig = need_package("ziglang")  # It ships the macOS headers.
        resources = run_tool(COMPILER, "-print-resource-dir").strip()
        flags += [
            "-isystem",
            f"{resources}/include",
            "-isystem",
            f"{zig}/lib/libc/include/any-darwin-any",
            "-isystem",
            f"{zig}/lib/libc/include/any-macos-any",
        ]
    source = """#include "machorewrite.h"
        static int count;
        static void add(void) { count += 10; }
        MACHOREWRITE_TASK("a", add); MACHOREWRITE_TASK("b", add); MACHOREWRITE_TASK("a", add);
        int main(void) { int ran = (int)machorewrite_run_stage("a"); return ran + count; }\n"""
    out.with_name("machorewrite.h").write_text(machorewrite.header())
    assert loader.run(link(out, {name: source}, compile_flags=flags)).status == 22


@each("fixups", runnable=False, arch="arm64e")
def test_arm64e_stage_signs_and_authenticates(variant: Variant, out: Path) -> None:
    machorewrite.inject(variant.path, ["_square"], run_stages=["early"], output=out)
    machorewrite.inject(out, ["_getpid"], stage="early", library="libSystem.B.dylib")
    image, slots = image_of(out), read_slots(out)
    signed, records = slots[image.symbols["_rebased_function"]], image.section("__startup_tasks").address
    assert slots[records].auth is None
    assert slots[records + 8] == signed
    assert slots[records + 24] == Slot(0, "_getpid", slots[records + 24].ordinal, auth=signed.auth)
    runner = slots[image.section("__startup_init").address + image.section("__startup_init").size - 8]
    assert runner == Slot(image.section("__text").address, auth=signed.auth)
    assert "blraaz\tx16" in run_tool(OBJDUMP, "-d", out)
    assert not complaints(out)


@some_toolchains
@pytest.mark.sweep(3)
def test_passes_work_in_any_order(toolchain: Toolchain, out: Path) -> None:
    source = toolchain.build(out.with_name("source"), APP)
    order = write_order(out.parent, ["_main", "_two", "_slow", "_one"])
    steps = [
        {"to": "chained" if toolchain.form == "opcodes" else "opcodes"},
        {"order": order},
        {"tasks": ["two", "one"], "defer": ["slow"], "run_stages": ["early"]},
    ]
    for sequence in [*permutations(steps), [steps[0] | steps[1] | steps[2]]]:
        out.write_bytes(source.read_bytes())
        for options in sequence:
            machorewrite.apply(out, **options)
        assert said(out) == "first last two one slow main compiled"
        symbols = image_of(out).symbols
        assert symbols["_main"] < symbols["_two"] < symbols["_slow"] < symbols["_one"]
        assert not machorewrite.apply(out, **steps[0] | steps[1] | steps[2])["changed"]


@each_cpu
def test_a_function_that_left_a_branch_behind_is_still_known(toolchain: Toolchain, out: Path) -> None:
    held = r'__asm(".const\n.p2align 2\n_held: .long _compiled - _held\n.long 0x7fffffff\n_too: .long _slow - _too");'
    toolchain.build(out, APP + held + 'void tail(void) { two(); } MACHOREWRITE_TASK("late", tail);')
    result = machorewrite.reorder(out, write_order(out.parent, ["_slow", "_main", "_compiled"]))
    assert result["images"][0]["slices"][0]["reorder"]["branches_left"] == 2
    machorewrite.inject(out, ["compiled", "two"], defer=["slow"], stage="late")
    assert said(out) == "first last main compiled two two slow"


def test_a_job_with_addresses_can_be_repeated_after_it_shifts_the_code(out: Path) -> None:
    ALL[3].build(out, APP)
    tasks = [hex(image_of(out).symbols["_one"])]
    machorewrite.inject(out, tasks, run_stages=["early"])
    assert hex(image_of(out).symbols["_one"]) not in tasks
    assert not machorewrite.inject(out, tasks, run_stages=["early"])["changed"]
    assert said(out) == f"{STARTED} one main compiled"


@each("exceptions", "objc", linker="ld64", form="chained")
def test_programs_behave_the_same_with_a_stage(variant: Variant, out: Path) -> None:
    options = {"library": "libSystem.B.dylib", "stage": "never", "run_stages": ["empty"]}
    machorewrite.inject(variant.path, ["abort"], output=out, **options)
    assert run(variant, out).stdout == variant.expected_output


@each_cpu
def test_a_link_map_still_serves_once_code_was_added(toolchain: Toolchain, out: Path) -> None:
    maps = [out.with_name("app.map")]
    toolchain.build(out, APP, "-headerpad", "0x1000", "-x", "-map", maps[0])
    machorewrite.inject(out, defer=["slow"], run_stages=["early"], maps=maps)
    assert not machorewrite.inject(out, defer=["slow"], run_stages=["early"], maps=maps)["changed"]
    machorewrite.reorder(out, write_order(out.parent, ["_main", "_last"]), maps=maps)
    assert said(out) == "first last slow main compiled"
