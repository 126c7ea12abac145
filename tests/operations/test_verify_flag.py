"""`--verify` passes what was asked for, and writes nothing when the rewriter goes wrong."""

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

import machorewrite
from command_line import cli
from corpus.build import Variant
from harness import LAUNCH, LAUNCH_ORDER, apple, copy_of, image_of, link, make_fat, patched, run_tool
from harness.bundles import ios_app, snapshot
from machorewrite import RewriteError
from machorewrite.macho import fat
from machorewrite.operations import rewrite_check
from machorewrite.passes import pipeline
from machorewrite.passes.inject import tasks
from machorewrite.passes.rebind import slots as rebind
from reordering import MACROS, fillers, reorder

INTEL = Variant("launch", "x86_64", "ld64", "opcodes")
COMMANDS = [
    "convert App --to chained",
    "reorder App --order app.order",
    "inject App --task _task_one --defer _before_main --stage early --run-stage early",
    "rebind App puts=task_two",
    "rebind App _puts=_puts --from /usr/lib/libother.dylib",
    "instrument App",
    "sign App --identifier other",
    "apply App --to chained --order app.order --rebind _puts=_task_two --defer before_main --stage a --no-sign",
]


@pytest.fixture(autouse=True)
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    copy_of(LAUNCH, tmp_path)
    shutil.copy(LAUNCH_ORDER, tmp_path / "app.order")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def damage_what_is_written(monkeypatch: pytest.MonkeyPatch, where: str = "") -> None:
    """Changes a byte of code after every self-check, in the images whose name ends with `where`."""
    real = pipeline._run_passes

    def damaged(work, result):
        job, content, text = work.job, bytes(real(work, result)), work.image.section("__text")
        at = text.offset + text.size // 8 * 4
        return memoryview(patched(content, at, bytes([content[at] ^ 1])) if job.name.endswith(where) else content)

    monkeypatch.setattr(pipeline, "_run_passes", damaged)


def parts(result: dict) -> list[tuple[str, str, bool]]:
    return [(item["path"], item["part"], item["compared"]) for item in result["verified"]]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_right_result_is_written_as_it_would_be_without(command: str) -> None:
    assert json.loads(cli(f"{command} -o plain --json").stdout)["verified"] is None
    result = json.loads(cli(f"{command} --verify --json").stdout)
    assert parts(result) == [("App", "arm64", True)]
    assert Path("App").read_bytes() == Path("plain").read_bytes() != LAUNCH.path.read_bytes()
    assert json.loads(cli(f"{command} --verify --json").stdout)["verified"] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_a_wrong_result_is_not_written(command: str, folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    damage_what_is_written(monkeypatch)
    before = snapshot(folder)
    for more in "", "--dry-run", "-o out --address-map map.json":
        message = cli(f"{command} --verify {more}", status=1).stderr
        assert "nothing was written:\n  App (arm64): " in message and "Please report this" in message
        assert snapshot(folder) == before
    cli(command)
    assert snapshot(folder) != before


def test_its_result_has_the_fields_that_verify_gives() -> None:
    result = machorewrite.reorder("App", "app.order", output="out", verify=True)
    assert result["verified"] == [item | {"path": "App"} for item in machorewrite.verify("App", "out")["checked"]]
    assert "verified matches the original" in cli("reorder App --order app.order --verify --dry-run").stdout
    assert "matches the original" in cli("instrument App --verify --dry-run").stdout


def test_functions_that_are_not_proved_are_told_and_do_not_stop_it(monkeypatch: pytest.MonkeyPatch) -> None:
    real, doubts = rewrite_check.check_slice, [{"function": "_f", "address": 16, "reason": why} for why in "ab"]
    monkeypatch.setattr(rewrite_check, "check_slice", lambda *given: replace(real(*given), unproved=doubts))
    line = "reorder App --order app.order --verify -o out"
    assert "could not prove 1 function. Give -v" in cli(line).stdout
    assert "_f (0x10): b" in cli(f"{line} -v").stdout
    assert json.loads(cli(f"{line} --json").stdout)["verified"][0]["unproved"] == doubts


def debuggable(folder: Path) -> Path:
    source = """#include "system.h"
        __attribute__((used)) static int quiet(const char *text) { return 0; }
        __attribute__((constructor)) static void slow(void) { printf("%d", 1); }
        __attribute__((constructor)) static void other(void) { printf("%d", 2); }
        int main(void) { return puts("main"); }"""
    program = link(folder / "program", {"main.c": source}, compile_flags=["-g"], link_flags=["-map", folder / "map"])
    run_tool("dsymutil-19", program, "-o", folder / "program.dSYM")
    return program


def test_no_dsym_or_page_is_written_either(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    debuggable(folder)
    Path("app.order").write_text("_main\n_other\n")
    damage_what_is_written(monkeypatch)
    before = snapshot(folder)
    line = "reorder program --order app.order --dsym program.dSYM --html page.html --no-sign --verify --json"
    assert "--pin" in json.loads(cli(line, status=1).stdout)["error"]
    assert snapshot(folder) == before


@pytest.mark.parametrize("names", ["--map map", "--dsym program.dSYM"])
def test_names_come_from_where_the_run_finds_them(names: str, folder: Path) -> None:
    run_tool(apple("strip"), program := debuggable(folder))
    assert "_slow" not in image_of(program).symbols
    Path("tasks.toml").write_text('[[task]]\ndefer = "_slow"\nstage = "a"\n')
    line = f"apply program --tasks tasks.toml --rebind puts=quiet {names} --verify --json"
    changes = " ".join(json.loads(cli(line).stdout)["verified"][0]["changes"])
    assert "deferred" in changes and "rebound" in changes


def test_deferring_an_initializer_that_left_a_branch_behind(out: Path) -> None:
    source = MACROS + fillers("a") + "function _main\nmov x0, #0\nret\n.const\n.long _a5 - .\n"
    program = link(out.with_name("program"), {"main.s": source + ".mod_init_func\n.p2align 3\n.quad _a5\n"})
    assert reorder(program, ["_main", "_a5", "_a1"], out)["branches_left"] == 1
    [checked] = machorewrite.inject(out, defer=["_a5"], stage="a", verify=True)["verified"]
    assert "deferred" in " ".join(checked["changes"])


def test_a_rebind_to_another_function_than_was_asked_is_a_fault(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(rebind, "one_function", lambda *_: image_of(LAUNCH.path).symbols["_task_one"])
    with pytest.raises(RewriteError, match=r"was bound to .*_puts"):
        machorewrite.rebind("App", ["_puts=_task_two"], verify=True)


def test_an_initializer_that_nobody_asked_to_defer_is_a_fault(monkeypatch: pytest.MonkeyPatch) -> None:
    real = tasks._register

    def deferring(*arguments):
        return real(*arguments[:3], [replace(task, is_deferred=True) for task in arguments[3]], *arguments[4:])

    monkeypatch.setattr(tasks, "_register", deferring)
    with pytest.raises(RewriteError, match="no longer runs in its turn"):
        machorewrite.inject("App", ["_before_main"], verify=True)


def universal() -> None:
    make_fat(Path("App"), INTEL.path, LAUNCH.path)


def test_each_slice_expects_only_its_own_changes() -> None:
    universal()
    pairs = ["_puts=arm64:_task_one", "_puts=x86_64:_task_two"]
    result = machorewrite.apply("App", rebind=pairs, defer=["_before_main"], stage="a", verify=True, dry_run=True)
    assert parts(result) == [("App", "x86_64", True), ("App", "arm64", True)]


def test_a_slice_that_passes_through_may_have_a_stale_signature() -> None:
    data = LAUNCH.path.read_bytes()
    Path("stale").write_bytes(patched(data, image_of(LAUNCH.path).section("__cstring").offset, b"?"))
    make_fat(Path("App"), INTEL.path, Path("stale"))
    assert not machorewrite.verify("App")["passed"]
    assert parts(machorewrite.instrument("App", archs=["x86_64"], verify=True)) == [("App", "x86_64", True)]


def test_a_lost_slice_is_a_fault(monkeypatch: pytest.MonkeyPatch) -> None:
    universal()
    monkeypatch.setattr(fat, "write_slices", lambda file, contents, keep_offsets: contents[:1])
    with pytest.raises(RewriteError, match="slices are not the original's"):
        machorewrite.convert("App", "chained", verify=True)


CONFIG = """binary = "{}"\nverify = true\nto = "chained"
[image.Widget]\nrebind = ["_puts=_task_one"]\ndefer = ["_before_main"]\nstage = "a"\n"""


@pytest.mark.parametrize("name", ["App.app", "App.ipa"])
def test_bundle_with_a_table_for_one_image(name: str, folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    app = ios_app(folder / "App.app")
    with zipfile.ZipFile("App.ipa", "w") as archive:
        for path in filter(Path.is_file, app.rglob("*")):
            archive.write(path, "Payload" / path.relative_to(folder))
    Path("machorewrite.toml").write_text(CONFIG.format(name))
    before = snapshot(folder)
    with monkeypatch.context() as patch:
        damage_what_is_written(patch, "Kit")
        for line in "apply", "convert --to chained":
            assert "Kit.framework/Kit (arm64): " in cli(line, status=1).stderr
    assert snapshot(folder) == before
    result = json.loads(cli("apply --json").stdout)
    assert parts(result) == [(image["path"], "arm64", True) for image in result["images"] if image["changed"]]
    assert [Path(item["path"]).name for item in result["verified"] if "rebound" in str(item["changes"])] == ["Widget"]


def test_an_image_that_is_only_sealed_again_is_checked_too(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    damage_what_is_written(monkeypatch, "App")
    with pytest.raises(RewriteError, match=r"\n  App \(arm64\): "):
        machorewrite.convert(ios_app(folder / "App.app"), "chained", images=["Kit"], verify=True)
