"""Timed programs behave as before, and their timelines show the sleeps that they were written with."""

import shlex
import shutil
from pathlib import Path

import pytest

import loader
import machorewrite
from command_line import cli
from harness import apple, complaints, each, image_of, link, run, run_tool, uuid_of, write_order
from harness.bundles import checked_seals
from harness.products import is_dsym_of
from machorewrite import RewriteError
from timing import EIGHT, MILLISECONDS, each_build, each_cpu, milliseconds, program, record, sleeper, timed
from tracing import system_in
from verifying import faults


@each_build
def test_output_is_the_same_and_the_times_are_the_sleeps(kind, out: Path) -> None:
    app = sleeper(kind)
    before, (after, traces) = record(app, out.parent)[0], record(timed(app, out, verify=True))
    assert (after.stdout, after.status) == (before.stdout, 3)
    assert before.stdout == "base\nchild load\nextra\n2 word\nquick\nmain word\nwarm\n"
    assert list(milliseconds(app, traces).items()) == list(MILLISECONDS.items())
    result = machorewrite.timeline(app, traces)
    assert [round(call["start_us"] / 1000) for call in result["launches"][0]["calls"]] == [0, 40, 50, 70, 130, 135]
    assert round(result["mains"][0]["median_us"] / 1000) == 135
    assert [(each["kind"], each["stage"]) for each in result["functions"][:3]] == [
        ("initializer", None), ("load", None), ("task", "idle")
    ]  # fmt: skip
    assert complaints(out) == {}
    assert not machorewrite.instrument(out, time=True)["changed"]


@each("exceptions", "objc", linker="ld64", form="chained", arch="x86_64")
def test_the_corpus_runs_as_before(variant, out: Path) -> None:
    assert run(variant, timed(variant.path, out)).stdout == run(variant, variant.path).stdout


@each(runnable=False, arch="arm64e")
def test_signed_pointers_stay_signed(variant, out: Path) -> None:
    assert faults(variant.path, timed(variant.path, out)) == []


@each_cpu
def test_a_killed_process_shows_the_call_that_it_was_in(kind, out: Path) -> None:
    """The very first +load hangs, before any initializer could make a file."""
    text = """__attribute__((objc_root_class)) @interface Hang { Class isa; } @end
        @implementation Hang + (void)load { for (;;) usleep(1); } @end
        int main(void) { return 0; }"""
    app, system = program(out.with_name("App"), text, kind, suffix="m"), system_in(out.parent)
    with pytest.raises(loader.Runaway):
        loader.run(timed(app, out), system=system, block_limit=10_000)
    result = machorewrite.timeline(app, system.root)
    assert [(each["name"], each["median_us"], each["unfinished"]) for each in result["functions"]] == [
        ("+[Hang load]", None, 1)
    ]
    assert "+[Hang load] never returned" in result["warnings"][0] and result["mains"] == []


@each_cpu
def test_the_app_runs_without_a_trace_that_cannot_be_made(kind, out: Path) -> None:
    expected = record(sleeper(kind), out.parent)[0].stdout
    timed(sleeper(kind), out)
    for system in loader.System(), system_in(out.parent, can_map=False), system_in(out.parent, largest_file=100):
        assert loader.run(out, system=system, arguments=["word"]).stdout == expected


@each_cpu
def test_an_exception_passes_through(kind, out: Path) -> None:
    text = """void thrower(void) { usleep(2000); throw 7; }
        MACHOREWRITE_TASK("idle", thrower);
        int main() { try { machorewrite_run_stage("idle"); } catch (int number) { return number; } return 1; }"""
    app = program(out.with_name("App"), text, kind, suffix="cpp")
    result, traces = record(timed(app, out))
    assert result.status == 7
    assert milliseconds(app, traces) == {"__Z7throwerv": None}


@each_cpu
def test_calls_nest_and_repeat_and_keep_their_arguments(kind, out: Path) -> None:
    text = """void inner(void) { usleep(3000); }
        MACHOREWRITE_TASK("early", inner);
        __attribute__((constructor)) void outer(void) {
            usleep(10000); machorewrite_run_stage("early"); machorewrite_run_stage("early");
        }
        double mix(int a, int b, int c, int d, int e, int f, double x, double y) { return a+2*b+3*c+4*d+5*e+6*f + x/y; }
        __attribute__((section("__DATA,__ours"))) __typeof(mix) *volatile ours = mix;
        int main(void) { return ours(1, 2, 3, 4, 5, 6, 9, 3); }"""
    app = program(out.with_name("App"), text, kind)
    ran, traces = record(timed(app, out, task_sections=["__DATA,__ours"], verify=True))
    assert ran.status == 94
    result = machorewrite.timeline(app, traces)
    rows = [
        (f["name"], f["calls"], round(f["median_us"] / 1000), round(f["self_us"] / 1000)) for f in result["functions"]
    ]
    assert rows == [("outer", 1, 16, 10), ("inner", 2, 6, 6), ("mix", 1, 0, 0)]
    assert [call["depth"] for call in result["launches"][0]["calls"]] == [0, 1, 1, 0]


@each_cpu
def test_a_full_trace_counts_what_it_lacks(kind, out: Path) -> None:
    text = """int count; void tick(void) { count++; }
        __attribute__((section("__DATA,__startup"))) void (*volatile task)(void) = tick;
        int main(void) { for (int i = 0; i < 1030; i++) task(); return count == 1030; }"""
    app = program(out.with_name("App"), text, kind)
    ran, traces = record(timed(app, out))
    result = machorewrite.timeline(app, traces)
    assert (ran.status, result["functions"][0]["calls"]) == (1, 1025)
    assert "lacks the last 5 calls" in result["warnings"][0]


@each_cpu
def test_threads_that_race_to_the_first_call_lose_none(kind, out: Path) -> None:
    library = """void job(void) { usleep(0); }
        __attribute__((section("__DATA,__startup"))) void (*volatile task)(void) = job;
        void *work(void *unused) { for (int i = 0; i < 4; i++) task(); return 0; }"""
    text = """int pthread_create(long *, void *, void *(*)(void *), void *), pthread_join(long, void *);
        void *work(void *);
        int main(void) {
            long threads[3];
            for (int i = 0; i < 3; i++) pthread_create(threads + i, 0, work, 0);
            for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
        }"""
    kit = program(out.with_name("Kit"), library, kind, "-dylib", "-install_name", "Kit")
    app = program(out.with_name("App"), text, kind, kit)
    traces = record(app, libraries=[timed(kit, out)], block_limit=2_000_000)[1]
    [launch] = machorewrite.timeline(kit, traces)["launches"]
    assert sorted(call["thread"] for call in launch["calls"] if call["returned"]) == [1] * 4 + [2] * 4 + [3] * 4


@each_cpu
def test_imported_and_weak_functions_are_timed(kind, out: Path) -> None:
    kit = program(out.with_name("Kit"), "void shared(void) { usleep(4000); }", kind, "-dylib", "-install_name", "Kit")
    text = """void shared(void); __attribute__((weak)) void soft(void) { usleep(2000); }
        __attribute__((weak_import)) void function_from_a_later_os(void);
        MACHOREWRITE_TASK("idle", shared); MACHOREWRITE_TASK("idle", soft);
        MACHOREWRITE_TASK("idle", function_from_a_later_os);
        int main(void) { return machorewrite_run_stage("idle"); }"""
    app = program(out.with_name("App"), text, kind, kit)
    result, traces = record(timed(app, out, verify=True), libraries=[kit])
    assert (result.status, milliseconds(app, traces)) == (2, {"_shared": 4, "_soft": 2})


def test_an_init_routine_is_wrapped(out: Path) -> None:
    kit = program(
        out.with_name("Kit"), "void first(void) {}", ("x86_64", "ld64", "opcodes"), "-dylib", "-init", "_first"
    )
    [piece] = machorewrite.instrument(kit, time=True, output=out, verify=True)["images"][0]["slices"]
    assert piece["instrument"]["timed"] == {"load_methods": 0, "initializers": 1, "tasks": 0, "main": False}
    listing = run_tool(apple("otool"), "-l", out)
    assert int(listing.split("init_address")[1].split()[0], 16) in set(image_of(out).function_starts) - {
        image_of(out).symbols["_first"]
    }


def reversed_order(binary: Path) -> Path:
    return write_order(binary.parent, [f"# uuid: {uuid_of(binary)}", *map(hex, image_of(binary).function_starts[::-2])])


PASSES = {
    "convert": lambda path, kind: machorewrite.convert(path, "opcodes" if kind[2] == "chained" else "chained"),
    "reorder": lambda path, kind: machorewrite.reorder(path, reversed_order(path)),
    "inject": lambda path, kind: machorewrite.inject(path, "spare", run_stages=["early"]),
}


@each_cpu
@pytest.mark.parametrize("name", PASSES)
def test_other_passes_may_come_before_or_after(kind, name: str, out: Path) -> None:
    app, earlier = sleeper(kind), Path(shutil.copy(sleeper(kind), out.with_name("earlier")))
    assert PASSES[name](earlier, kind)["changed"]
    expected = record(earlier)[0].stdout
    result, traces = record(timed(earlier, out))
    assert (result.stdout, faults(app, out)) == (expected, [])
    assert milliseconds(earlier, traces) == MILLISECONDS | ({"_spare": 7} if name == "inject" else {})

    once = Path(shutil.copy(timed(app, out), out.with_name("once")))
    assert PASSES[name](out, kind)["changed"]
    result, traces = record(out)
    assert (result.stdout, faults(app, out), faults(once, out)) == (expected, [], [])
    assert milliseconds(app, traces) == MILLISECONDS


@each_cpu
def test_inject_sees_through_the_wrappers(kind, out: Path) -> None:
    timed(sleeper(kind), out)
    assert not machorewrite.inject(out, "warm", stage="idle")["changed"]
    machorewrite.inject(out, defer=["quick", "+[Child load]"], stage="idle", verify=True)
    assert record(out)[0].stdout == "base\nextra\n2 word\nmain word\nwarm\nchild load\nquick\n"
    assert faults(sleeper(kind), out, expect=["quick", "+[Child load]"]) == []


@pytest.mark.parametrize(("kind", "is_stripped"), [(EIGHT[1], True), (EIGHT[6], False)])
def test_the_commands_take_everything_off_the_launch(kind, is_stripped: bool, out: Path) -> None:
    """What they defer then shows where it really runs."""
    app = Path(shutil.copy(sleeper(kind), out.with_name("My App")))
    if is_stripped:
        run_tool(apple("strip"), app)
        machorewrite.sign(app)
    for function in reversed(MILLISECONDS.values()):
        rows = machorewrite.timeline(app, record(timed(app, out))[1])["functions"]
        [command] = [each["defer"] for each in rows if round(each["median_us"] / 1000) == function]
        if command:
            cli(shlex.join(shlex.split(command)[1:]))
    result = machorewrite.timeline(app, record(timed(app, out), arguments=["a"])[1])
    assert [round(each["median_us"] / 1000) for each in result["functions"]] == list(MILLISECONDS.values())
    assert {(each["stage"], each["defer"]) for each in result["functions"]} == {("idle", None)}
    assert result["functions"][1]["name"] == "+[Base load]"
    [launch] = result["launches"]
    assert launch["main_us"] == 0 and all(call["start_us"] > 0 for call in launch["calls"])


def test_a_bundle_is_sealed_and_its_dsyms_follow(products) -> None:
    [app] = Path().glob("*.app")
    result = machorewrite.instrument(app, time=True, all_images=True, dsym=".", verify=True)
    assert result["changed"] and checked_seals(app)
    for image in result["images"]:
        assert any(is_dsym_of(dsym, app / image["path"]) for dsym in Path().glob("*.dSYM"))


def test_a_library_with_nothing_to_time_is_left_as_it_is(out: Path) -> None:
    kit = link(out, {"kit.c": "int f(void) { return 1; }"}, link_flags=["-dylib"])
    assert "nothing, as it has no +load" in cli(f"instrument {kit} --time").stdout
    assert not machorewrite.instrument(kit, time=True)["changed"]


def test_a_program_that_never_slides_gets_a_warning(out: Path) -> None:
    text = "__attribute__((constructor)) void first(void) { usleep(1); } int main(void) { return 0; }"
    app = program(out.with_name("App"), text, ("x86_64", "ld64", "opcodes"), "-no_pie", "-headerpad", "0x4000")
    assert "Link it with -pie" in machorewrite.instrument(app, time=True, verify=True)["warnings"][0]


def test_a_config_can_ask_for_it(out: Path) -> None:
    config = out.with_name("profile.toml")
    config.write_text("version = 1\ntime = true\n")
    machorewrite.apply(sleeper(EIGHT[0]), config=config, output=out)
    assert milliseconds(sleeper(EIGHT[0]), record(out)[1]) == MILLISECONDS
    with pytest.raises(RewriteError, match="in a run of its own"):
        machorewrite.apply(sleeper(EIGHT[0]), config=config, to="chained", output=out)


def test_the_two_kinds_of_instrumenting_do_not_mix(out: Path) -> None:
    with pytest.raises(RewriteError, match="it is timed"):
        machorewrite.instrument(timed(sleeper(EIGHT[0]), out))
    machorewrite.instrument(sleeper(EIGHT[0]), output=out)
    with pytest.raises(RewriteError, match="it records every function"):
        machorewrite.instrument(out, time=True)
