"""What `inspect` reports, against llvm-objdump and against the emulator."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

import loader
import machorewrite
from command_line import cli
from corpus import build, wild
from harness import (
    LAUNCH,
    LAUNCH_ORDER,
    OBJDUMP,
    apple,
    each,
    image_of,
    link,
    make_fat,
    patched,
    read_slots,
    relink,
    run_tool,
    slices_of,
    write_order,
)
from harness.bundles import ios_app
from harness.commands import example
from wild.test_wild import CPUS, each_binary

TABLES = {"rebases": "--rebase", "binds": "--bind", "lazy_binds": "--lazy-bind", "weak_binds": "--weak-bind"}


@pytest.fixture(autouse=True)
def app(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.chdir(tmp_path)
    shutil.copy(LAUNCH_ORDER, "app.order")
    return Path(shutil.copy(LAUNCH.path, "App"))


def inspected(path: Path | str, **options):
    (piece,) = machorewrite.inspect(path, **options)["slices"]
    return piece


def assert_counts_agree(path: Path, piece) -> None:
    def dump(flag: str) -> str:
        return run_tool(OBJDUMP, "--macho", f"--arch={piece['arch']}", flag, path)

    headers, fixups = dump("--private-headers"), piece["fixups"]
    libraries = re.findall(r"cmd LC_(?!ID_)\w+_DYLIB\n.*\n +name (.*) \(offset", headers)
    assert [library["name"] for library in piece["libraries"]] == libraries
    # LLVM reads past the end of an empty table.
    is_empty = re.search(r"LC_FUNCTION_STARTS\n.*\n.*\n +datasize 0\n", headers)
    starts = [] if is_empty else re.findall(r"^[0-9a-f]{16}$", dump("--function-starts"), re.MULTILINE)
    assert piece["functions"] == len(set(starts))
    sections = re.findall(r"size (0x\w+)\n(?:.*\n){4} +type S_(MOD_INIT_FUNC_POINTERS|INIT_FUNC_OFFSETS)", headers)
    initializers = sum(int(size, 16) // (8 if "POINTERS" in kind else 4) for size, kind in sections)
    assert len(piece["initializers"]) == initializers + headers.count("cmd LC_ROUTINES_64")
    assert (piece["signature"]["kind"] != "none") == ("cmd LC_CODE_SIGNATURE" in headers)

    if piece["arch"] == "arm64e":  # LLVM 19 cannot read these pointers.
        slots = read_slots(path, "arm64e").values()
        assert fixups["rebases"] == sum(slot.symbol is None for slot in slots)
        assert fixups["binds"] == sum(slot.symbol is not None for slot in slots)
    elif "LC_DYLD_CHAINED_FIXUPS" in headers:
        kinds = Counter(re.findall(r" 0x[0-9A-F]{16} +(rebase|bind) ", dump("--dyld-info")))
        assert (fixups["form"], fixups["rebases"], fixups["binds"]) == ("chained", kinds["rebase"], kinds["bind"])
    else:
        assert fixups["form"] == ("opcodes" if "LC_DYLD_INFO" in headers else "classic")
        rows = {kind: re.findall(r"^\S+ +\S+ +0x[0-9A-F]+", dump(flag), re.MULTILINE) for kind, flag in TABLES.items()}
        assert {kind: fixups[kind] for kind in TABLES} == {kind: len(found) for kind, found in rows.items()}


@each("fixups", "libfixups", "exceptions", "objc", runnable=False, arch=("arm64", "arm64e"), linker="ld64")
def test_counts_agree_with_objdump(variant: build.Variant) -> None:
    assert_counts_agree(variant.path, inspected(variant.path))


@each("fixups", "launch", "assembly", arch="x86_64", linker="lld")
def test_counts_agree_for_the_other_cpu_and_linker(variant: build.Variant) -> None:
    assert_counts_agree(variant.path, inspected(variant.path))


@pytest.mark.wild
@each_binary()
def test_counts_agree_on_real_binaries(entry: wild.Entry) -> None:
    path, page = wild.fetch(entry.name), Path("page.html")
    pieces = machorewrite.inspect(path, html=page)["slices"]
    assert page.stat().st_size
    page.unlink()
    assert [piece["arch"] for piece in pieces] == [arch for arch in slices_of(path) if arch in CPUS]
    for piece in pieces:
        assert_counts_agree(path, piece)


def test_the_transcript_in_the_docs() -> None:
    command, _, expected = example("inspect.md", "console").partition("\n")
    assert cli(command.removeprefix("$ machorewrite ")).stdout == expected
    assert Path("App").read_bytes() == LAUNCH.path.read_bytes()


@each("objc")
def test_launch_is_told_in_the_order_it_runs(variant: build.Variant) -> None:
    piece = inspected(variant.path)
    told = [*piece["class_loads"], *piece["category_loads"], *piece["initializers"], piece["main"]]
    addresses = [entry["address"] for entry in told]
    assert len(addresses) == 6
    assert addresses == [address for address in loader.run(variant.path).calls if address in addresses]
    assert addresses == [image_of(variant.path).symbols[entry["name"]] for entry in told]


def test_a_library_with_no_imports_is_flagged(tmp_path: Path) -> None:
    text = cli(f"inspect {relink(LAUNCH, tmp_path, build.SOURCES / 'stubs/libobjc.tbd')}").stdout
    assert "libobjc.A.dylib: nothing is imported from it" in text
    assert "libSystem.B.dylib: 5 imports" in text


def test_tasks_are_listed_by_stage() -> None:
    cli("inject App --task _task_one --stage early")
    cli("inject App --task _task_two --stage late")
    assert re.search(r"stage early:\s+_task_one\s+stage late:\s+_task_two\s+main", cli("inspect App").stdout)


def test_a_broken_signature_is_reported(app: Path) -> None:
    app.write_bytes(patched(app.read_bytes(), 0x8000, b"edit"))
    piece = inspected(app)
    assert piece["signature"]["faults"]
    assert piece["suggestions"][-1]["command"] == "machorewrite sign App"


@each("launch", linker="ld64", form="chained")
def test_pages_are_those_that_the_emulator_touches(variant: build.Variant, out: Path) -> None:
    piece = inspected(variant.path, order="app.order", fault_cost=2)
    machorewrite.reorder(variant.path, "app.order", output=out)
    before, after = (len(loader.run(path).pages) for path in (variant.path, out))
    assert (piece["order"]["pages_before"], piece["order"]["pages_after"]) == (before, after)
    assert piece["estimated_saving_ms"] == 2 * (before - after) > 0
    assert inspected(out, order="app.order")["order"]["pages_before"] == after


def test_unknown_and_pinned_lines_have_reasons(tmp_path: Path) -> None:
    write_order(tmp_path, ["_main", "_show", "_absent"])
    write_order(tmp_path, ["_show"], "pins")
    text = cli("inspect App --order app.order --pin pins").stdout
    assert "1 unknown, as there is no such symbol: _absent" in text
    assert re.search("1 pinned, as .+: _show", text)


@pytest.mark.parametrize("kind", ["thin", "fat", "bundle", "stripped", "mapped"])
def test_every_suggested_command_works(kind: str, tmp_path: Path) -> None:
    target, flags = tmp_path / "My App", "--order app.order"
    if kind == "bundle":
        target = ios_app(tmp_path / "My App.app", version="12.0")
    elif kind == "fat":
        make_fat(target, LAUNCH.path, build.Variant("launch", "x86_64", "ld64", "opcodes").path)
    elif kind == "thin":
        shutil.copy(LAUNCH.path, target)
        flags += f" --pin {write_order(tmp_path, ['_task_one'], 'pins')}"
    else:
        run_tool(apple("strip"), relink(LAUNCH, tmp_path, "-map", tmp_path / "app.map"), "-o", target)
        flags = f"{flags} --map app.map" if kind == "mapped" else ""
    document = json.loads(cli(f"inspect '{target}' {flags} --json").stdout)
    commands = [each["command"] for piece in document["slices"] for each in piece["suggestions"]]
    assert {"convert", "reorder" if flags else "instrument", "inject"} <= {command.split()[1] for command in commands}
    assert all(command.endswith(flags) for command in commands if " reorder " in command and kind == "thin")
    for command in commands:
        assert "would be written" in cli(command.removeprefix("machorewrite") + " --dry-run").stdout


def test_timing_and_deferring_are_suggested_for_load_methods(tmp_path: Path) -> None:
    shutil.copy(build.Variant("objc", "arm64", "ld64", "chained").path, "Loads")
    commands = {each["kind"]: each["command"] for each in inspected("Loads")["suggestions"]}
    before = len(inspected("Loads")["class_loads"])
    for kind in ("time", "defer-load"):
        cli(commands[kind].removeprefix("machorewrite"))
    assert len(inspected("Loads")["class_loads"]) == before - 1
    assert "time" not in {each["kind"] for each in inspected("traced")["suggestions"]}


def test_the_initializer_that_runs_stages_is_not_suggested() -> None:
    def deferrable() -> list[int]:
        return [each["weight"] for each in inspected("App")["suggestions"] if each["kind"] == "defer"]

    before = deferrable()
    cli("inject App --task _task_one --stage early --run-stage early")
    assert deferrable() == before and len(inspected("App")["initializers"]) == before[0] + 1


def test_an_initializer_that_inject_cannot_find_is_not_suggested(tmp_path: Path, out: Path) -> None:
    source = "volatile int v; __attribute__((constructor)) static void f(void) { v = 1; } int main(void) { return 0; }"
    program = link(tmp_path / "bare", {"main.c": source}, link_flags=["-no_function_starts"])
    run_tool(apple("strip"), program, "-o", out)
    piece = inspected(out)
    assert len(piece["initializers"]) == 1
    assert [each["command"].split()[1] for each in piece["suggestions"]] == ["convert"]


def test_an_instrumented_binary_gets_no_advice_on_ordering() -> None:
    cli("instrument App")
    assert "machorewrite instrument" not in cli("inspect App").stdout
    assert "it is instrumented" in cli("inspect App --order app.order", status=1).stderr


def test_max_pages_judges_the_binary_as_it_is() -> None:
    pages = len(loader.run("App").pages)
    cli(f"inspect App --order app.order --max-pages {pages}")
    failed = cli(f"inspect App --order app.order --max-pages {pages - 1} --json --html page.html", status=1)
    assert f"on {pages} pages, over the limit of {pages - 1}" in failed.stderr
    assert json.loads(failed.stdout)["passed"] is False
    assert Path("page.html").exists()
    cli("reorder App --order app.order")
    cli("inspect App --order app.order --max-pages 1")
    cli("inspect App --order app.order --max-pages 0", status=1)


@pytest.mark.parametrize("command", ["reorder", "apply"])
def test_max_pages_judges_the_result_of_a_reorder(command: str, app: Path) -> None:
    assert "over the limit" in cli(f"{command} App --order app.order --max-pages 0 --html page.html", status=1).stderr
    assert app.read_bytes() == LAUNCH.path.read_bytes()
    assert not Path("page.html").exists()
    cli(f"{command} App --order app.order --max-pages 1")
    assert len(loader.run(app).pages) == 1


def test_max_pages_does_not_pass_what_it_cannot_count(tmp_path: Path) -> None:
    write_order(tmp_path, map(hex, loader.run("App").calls))
    cli("reorder App --order app.order")
    assert "no pages were counted" in cli("inspect App --order app.order").stderr
    assert "no pages were counted" in cli("inspect App --order app.order --max-pages 0", status=1).stderr


def test_lines_that_cannot_be_counted_bring_a_warning(tmp_path: Path) -> None:
    write_order(tmp_path, ["_main", *map(hex, loader.run("App").calls[-2:])])
    cli("reorder App --order app.order")
    assert "2 lines could not be counted" in cli("inspect App --order app.order --max-pages 9").stderr


def test_names_cannot_steer_a_terminal(tmp_path: Path) -> None:
    source = '__attribute__((constructor)) void init(void) __asm("_a\\033[2Jb"); volatile int v;'
    program = link(tmp_path / "odd", {"main.c": source + "void init(void) { v = 1; } int main(void) { return 0; }"})
    assert [entry["name"] for entry in inspected(program)["initializers"]] == ["_a\\x1b[2Jb"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect App --max-pages 3", "does nothing without --order"),
        ("apply App --max-pages 0", "does nothing without --order"),
        ("inspect App --pin app.order", "without --order"),
        ("inspect App --fault-cost nan", "cannot be nan"),
        ("inspect App --html App", "would change the input"),
        ("inspect App --order app.order --html app.order", "would change the input"),
        ("reorder App --order app.order -o out --html out", "overlap"),
        ("apply App --html page.html", "without --order"),
        ("inspect App --html absent/page.html", "cannot write"),
        ("inspect app.order", "not a Mach-O file"),
    ],
)
def test_mistakes_are_refused(line: str, message: str) -> None:
    assert message in cli(line, status=1).stderr
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {
        "App": LAUNCH.path.read_bytes(),
        "app.order": LAUNCH_ORDER.read_bytes(),
    }
