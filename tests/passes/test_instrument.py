"""Instrumented programs behave as before, and their traces agree with what the emulator saw the originals do."""

from dataclasses import replace
from pathlib import Path

import pytest

import loader
import machorewrite
from corpus.build import Variant
from harness import LAUNCH, LAUNCH_ORDER, complaints, each, image_of, link, read_slots, run, uuid_of
from reordering import bytes_at, each_cpu, number_at
from tracing import instrument, numbers_in, recorded, run_traced, system_in

each_launch = each("launch", linker="ld64", form="chained")


@each()
@pytest.mark.sweep(3)
def test_output_is_the_same_and_first_calls_are_recorded_in_order(variant: Variant, out: Path) -> None:
    """The corpus throws exceptions through hooked functions, and has +load methods and hand-written assembly."""
    before = run(variant, variant.path)
    result = instrument(variant.path, out)
    after, trace = run_traced(out, libraries=[library.path for library in variant.libraries])
    assert (after.stdout, after.status) == (before.stdout, 0)
    hooked = numbers_in(trace, variant.path)
    assert len(hooked) == result["hooked"] == result["functions"] - sum(result["skipped"].values())
    assert recorded(trace, variant.path) == [address for address in before.calls if address in hooked]
    assert len(hooked.keys() & before.calls) >= len(before.calls) * (0.6 if variant.program == "assembly" else 0.9)


@each("objc", linker="ld64", form="chained")
def test_load_methods_are_recorded_though_they_run_before_the_file_exists(variant: Variant, out: Path) -> None:
    instrument(variant.path, out)
    names = ["+[Root load]", "+[Square load]", "+[Cube load]", "+[Square(Scaling) load]", "_after_load", "_main"]
    assert recorded(run_traced(out)[1], variant.path)[:6] == [image_of(variant.path).symbols[name] for name in names]


@each("fixups", linker="lld", form="chained")
def test_each_image_has_a_trace_of_its_own(variant: Variant, tmp_path: Path) -> None:
    originals = {tmp_path / "app": variant.path, tmp_path / "library": variant.libraries[0].path}
    for output, original in originals.items():
        instrument(original, output)
    system = system_in(tmp_path)
    result = loader.run(tmp_path / "app", libraries=[tmp_path / "library"], system=system)
    assert result.stdout == run(variant, variant.path).stdout
    for original in originals.values():
        assert recorded(system.root / f"{original.name}-{uuid_of(original).hex[:8]}-77-0.trace", original)


@each_launch
def test_a_killed_process_leaves_its_calls_so_far(variant: Variant, out: Path) -> None:
    instrument(variant.path, out)
    whole, lengths = recorded(run_traced(out)[1], variant.path), []
    for blocks in range(620, 5000, 45):
        system = system_in(out.parent)
        try:
            loader.run(out, system=system, block_limit=blocks)
            break
        except loader.Runaway:
            calls = recorded(next(system.root.iterdir()), variant.path)
        assert calls == whole[: len(calls)]
        lengths.append(len(calls))
    assert len(set(lengths) - {0, len(whole)}) >= 3


@each_launch
def test_the_folder_comes_from_the_environment(variant: Variant, out: Path) -> None:
    instrument(variant.path, out)
    for environment, folder in [
        ({"MACHOREWRITE_TRACE": "/chosen", "TMPDIR": "/private/"}, "chosen"),
        ({"MACHOREWRITE_TRACE": "", "TMPDIR": "/private/"}, "private"),
        ({}, "tmp"),
    ]:
        system = replace(system_in(out.parent), environment=environment)
        for name in ("chosen", "private", "tmp"):
            (system.root / name).mkdir()
        loader.run(out, system=system)
        assert [path.parent.name for path in system.root.rglob("*.trace")] == [folder]


@each_launch
def test_a_reused_process_number_overwrites_nothing(variant: Variant, out: Path) -> None:
    instrument(variant.path, out)
    system = system_in(out.parent)
    for arguments in ([], ["all"]):
        loader.run(out, system=system, arguments=arguments)
    first, second = (recorded(path, variant.path) for path in sorted(system.root.iterdir()))
    assert 0 < len(first) < len(second)


@each_launch
def test_the_program_runs_when_the_trace_cannot_be_made(variant: Variant, out: Path) -> None:
    instrument(variant.path, out)
    expected = run(variant, variant.path).stdout
    for system, files in [
        (loader.System(None), 0),  # Nothing can be written.
        (replace(system_in(out.parent), environment={"MACHOREWRITE_TRACE": "/missing"}), 0),
        (replace(system_in(out.parent), environment={"TMPDIR": "/" * 2000}), 0),
        (system_in(out.parent, largest_file=100), 1),
        (system_in(out.parent, can_map=False), 1),
    ]:
        result = loader.run(out, system=system)
        assert (result.stdout, result.status) == (expected, 0)
        assert len(list(system.root.iterdir()) if system.root else []) == files


THREADS, OWN = 3, 6
THREADED = """#include "system.h"
int pthread_create(void **, void *, void *(*)(void *), void *), pthread_join(void *, void **);
static void *threads[%(threads)d];
static volatile long totals[%(threads)d];
NOINLINE long shared(long n) { return n * 3 + totals[0] * 0; }
%(functions)s
static void *(*const workers[])(void *) = {%(workers)s};
__attribute__((objc_root_class)) @interface Early @end
@implementation Early
+ (void)load { for (int i = 0; i < %(threads)d; i++) pthread_create(&threads[i], 0, workers[i], 0); }
@end
int main(void) {
    for (int i = 0; i < %(threads)d; i++) pthread_join(threads[i], 0), printf("%%ld\\n", totals[i]);
}
"""


@each_cpu
def test_threads_lose_no_call_even_while_the_file_is_being_made(arch: str, tmp_path: Path, out: Path) -> None:
    own = [[f"step{thread}_{step}" for step in range(OWN)] for thread in range(THREADS)]
    functions = ""
    for thread, names in enumerate(own):
        functions += "".join(f"NOINLINE void {name}(void) {{ totals[{thread}] += shared({len(functions) + step}); }}\n"
                             for step, name in enumerate(names))  # fmt: skip
        functions += f"void *worker{thread}(void *unused) {{ {'(); '.join(names)}(); return 0; }}\n"
    workers = ", ".join(f"worker{thread}" for thread in range(THREADS))
    source = THREADED % {"threads": THREADS, "functions": functions, "workers": workers}
    program = link(tmp_path / "program", {"main.m": source}, arch=arch, link_flags=["-undefined", "dynamic_lookup"])
    instrument(program, out)
    symbols, expected, orders = image_of(program).symbols, loader.run(program).stdout, set()
    for seed in range(6):
        result, trace = run_traced(out, seed=seed)
        assert result.stdout == expected
        numbers = numbers_in(trace, program)
        assert all(numbers.values()) and len(set(numbers.values())) == len(numbers)
        for names in own:
            sequence = [numbers[symbols[f"_{name}"]] for name in names]
            assert sequence == sorted(sequence)
        orders.add(tuple(recorded(trace, program)))
    assert len(orders) > 1


@each("launch", linker="lld", form="opcodes")
def test_other_tools_accept_the_result_and_no_code_is_writable(variant: Variant, out: Path) -> None:
    instrument(variant.path, out)
    assert complaints(out) == {}
    assert {segment.protection for segment in image_of(out).segments} <= {0, 1, 3, 5}


def test_instrumenting_again_changes_nothing_and_reordering_is_refused(out: Path) -> None:
    instrument(LAUNCH.path, out)
    once = out.read_bytes()
    assert instrument(out, out)["already_applied"]
    with pytest.raises(machorewrite.RewriteError, match="it is instrumented"):
        machorewrite.reorder(out, LAUNCH_ORDER)
    assert out.read_bytes() == once


@each("fixups", arch="arm64e", runnable=False)
def test_arm64e_signs_its_new_pointers_and_keeps_return_signing(variant: Variant, out: Path) -> None:
    pacibsp, restore, blr_x16, blraaz_x16 = 0xD503237F, 0xA8C97BF0, 0xD63F0200, 0xD63F0A1F
    instrument(variant.path, out)
    before, after, slots = image_of(variant.path), image_of(out), read_slots(out)
    state, code = after.section("__trace_state"), after.section("__trace_code")
    imports = [slots[state.address + 8 * index] for index in range(7)]
    assert " ".join(slot.symbol for slot in imports) == "_getenv _getpid _snprintf _open _write _mmap _close"
    initializer = slots[after.section("__trace_init").address]
    assert {slot.auth for slot in [*imports, initializer]} == {(0, 0, 0)}  # Key IA and no diversity, for BLRAAZ.
    assert code.address <= initializer.value < code.address + code.size
    words = memoryview(bytes_at(after, code.address, code.size)).cast("I").tolist()
    assert (words.count(blraaz_x16), words.count(blr_x16)) == (7, 0)

    def destination(site: int) -> int:
        word = number_at(after, site)
        assert word >> 26 == 0b000101
        return site + 4 * ((word & 0x1FFFFFF) - (word & 0x2000000))

    # The return address is signed with the stack pointer, so both must be back as they were by then.
    trampoline = destination(after.symbols["_main"])
    assert number_at(before, before.symbols["_main"]) == pacibsp
    assert [number_at(after, trampoline + offset) for offset in (24, 28)] == [restore, pacibsp]
    assert destination(trampoline + 32) == after.symbols["_main"] + 4
