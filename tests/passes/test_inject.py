"""Injected tasks are found by getsectiondata, and run in the order given."""

from dataclasses import replace
from pathlib import Path

import lief
import pytest

import loader
import machorewrite
from corpus.build import Variant
from harness import LAUNCH, LAUNCH_ORDER, Slot, copy_of, each, image_of, link, make_fat, read_slots, run, uuid_of
from machorewrite.passes.inject.request import injection_for

LAUNCHER = """
#include "system.h"
void early(void) { puts("early"); }
void late(void) { puts("late"); }
%s
int main(void) {
    unsigned long size = 0;
    void (**tasks)(void) = (void (**)(void))getsectiondata(&_mh_execute_header, "__DATA", "__startup", &size);
    for (unsigned long index = 0; index < size / sizeof *tasks; index++)
        tasks[index]();
    return 0;
}
"""


def output_with(*tasks: str) -> str:
    return LAUNCH.expected_output.replace("services", "".join(f"task {task}\n" for task in tasks) + "services")


def records(path: Path, name: str = "__startup") -> list[Slot]:
    section, slots = image_of(path).section(name, "__DATA"), read_slots(path)
    assert section
    return [slots[address] for address in range(section.address, section.address + section.size, 8)]


@each("launch")
def test_tasks_run_in_the_order_given(variant: Variant, out: Path) -> None:
    machorewrite.inject(variant.path, ["_task_two", "task_one"], output=out)
    assert run(variant, out).stdout == output_with("two", "one")


@each("launch")
def test_a_second_run_appends_only_what_is_new(variant: Variant, out: Path) -> None:
    machorewrite.inject(variant.path, ["_task_one"], output=out)
    assert not machorewrite.inject(out, ["_task_one"])["changed"]
    tasks = machorewrite.inject(out, ["_task_one", "_task_two"])["images"][0]["slices"][0]["inject"]["tasks"]
    assert [task["added"] for task in tasks] == [False, True]
    assert run(variant, out).stdout == output_with("one", "two")


@each("launch")
def test_zero_fill_stays_zero_and_other_slots_stay_as_they_were(variant: Variant, out: Path) -> None:
    machorewrite.inject(variant.path, ["_task_one"], output=out)
    before, after = image_of(variant.path), image_of(out)
    assert after.symbols == before.symbols
    task = {after.section("__startup").address: Slot(after.symbols["_task_one"])}
    assert read_slots(out) == read_slots(variant.path) | task
    results, data = after.symbols["_results"], after.segment_at(after.symbols["_results"])
    assert after.data[data.offset + results - data.address :][: 4 * 2048] == bytes(4 * 2048)


@each("launch", linker="lld")
def test_lief_finds_the_section_that_was_asked_for(variant: Variant, out: Path) -> None:
    machorewrite.inject(variant.path, ["_task_one", "_task_two"], section="__DATA,SixteenLetters16", output=out)
    binary = lief.MachO.parse(str(out)).at(0)
    section = binary.get_section("__DATA", "SixteenLetters16")
    rebased = {relocation.address for relocation in binary.relocations}
    assert section.size == 16
    assert {section.virtual_address, section.virtual_address + 8} <= rebased
    assert run(variant, out).stdout == variant.expected_output


def test_fat_file(out: Path) -> None:
    machorewrite.inject(make_fat(out, replace(LAUNCH, arch="x86_64").path, LAUNCH.path), ["_task_one"])
    assert [loader.run(out, arch=arch).stdout for arch in ("arm64", "x86_64")] == [output_with("one")] * 2


def test_task_follows_its_function_when_code_moves_later(out: Path) -> None:
    machorewrite.inject(LAUNCH.path, ["_task_one", "_run_startup_tasks"], section="__DATA,__other", output=out)
    machorewrite.reorder(out, LAUNCH_ORDER)
    symbols = image_of(out).symbols
    assert symbols["_run_startup_tasks"] != image_of(LAUNCH.path).symbols["_run_startup_tasks"]
    assert records(out, "__other") == [Slot(symbols["_task_one"]), Slot(symbols["_run_startup_tasks"])]


def test_task_by_address(out: Path) -> None:
    machorewrite.inject(LAUNCH.path, [hex(image_of(LAUNCH.path).symbols["_task_two"])], output=out)
    assert run(LAUNCH, out).stdout == output_with("two")


def test_address_needs_the_uuid_once_code_has_moved(out: Path) -> None:
    machorewrite.reorder(LAUNCH.path, LAUNCH_ORDER, output=out)
    tasks = [hex(image_of(out).symbols["_task_one"])]
    with pytest.raises(machorewrite.RewriteError, match="may be stale"):
        machorewrite.inject(out, tasks)
    with pytest.raises(machorewrite.RewriteError, match="belong to build"):
        machorewrite.inject(out, tasks, uuid=str(uuid_of(LAUNCH.path)))
    machorewrite.inject(out, tasks, uuid=str(uuid_of(out)))
    assert run(LAUNCH, out).stdout == output_with("one")


@each("fixups", runnable=False, arch="arm64e")
def test_arm64e_task_is_signed_like_the_compilers_function_pointers(variant: Variant, out: Path) -> None:
    machorewrite.inject(variant.path, ["_square"], output=out)
    assert records(out) == [read_slots(out)[image_of(out).symbols["_rebased_function"]]]


@pytest.mark.parametrize("arch", ["arm64", "x86_64"])
@pytest.mark.parametrize("form", ["opcodes", "chained"])
def test_program_with_no_data_of_its_own(arch: str, form: str, out: Path) -> None:
    link(out, {"main.c": LAUNCHER % ""}, arch=arch, form=form, link_flags=["-headerpad", "0x400"])
    assert loader.run(out).stdout == ""
    machorewrite.inject(out, ["_late"])
    assert loader.run(out).stdout == "late\n"


@pytest.mark.parametrize("linker", ["ld64", "lld"])
def test_tasks_from_the_source_run_first(linker: str, out: Path) -> None:
    declared = '__attribute__((used, section("__DATA,__startup"))) static void (*first)(void) = early;'
    link(out, {"main.c": LAUNCHER % declared}, linker=linker, form="chained", link_flags=["-headerpad", "0x400"])
    machorewrite.inject(out, ["_late"])
    assert loader.run(out).stdout == "early\nlate\n"


@pytest.mark.parametrize(
    ("task", "section", "message"),
    [
        ("_task_on", None, "Did you mean _task_one"),
        ("_salt", None, "not a function"),
        (hex(image_of(LAUNCH.path).symbols["_main"] + 4), None, "no function starts at"),
        ("_task_one", "__TEXT,__startup", "not writable"),
        ("_task_one", "__startup", "not a section"),
        ("_task_one", "__DATA,SeventeenLetters7", "at most 16"),
    ],
)
def test_refusals(task: str, section: str | None, message: str, tmp_path: Path) -> None:
    binary = copy_of(LAUNCH, tmp_path)
    with pytest.raises(machorewrite.RewriteError, match=message):
        machorewrite.inject(binary, [task], section=section)
    assert binary.read_bytes() == LAUNCH.path.read_bytes()


def test_the_digest_of_tasks_stays_what_released_uuids_hold() -> None:
    """It is made from the tasks' repr, so renaming a field would change it."""
    assert injection_for({"tasks": ["0x1000", "_f"], "run_stages": ["early"]}).digest.hex() == "c1da"
