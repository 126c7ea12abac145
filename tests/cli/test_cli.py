"""The command line as scripts see it: what it prints, its status, and what happens to the files."""

import json
import re
import shutil
import stat
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import loader
import machorewrite
from command_line import cli
from harness import LAUNCH, LAUNCH_ORDER, apple, command_offset, link, make_fat, patched, run_tool, write_order

ORIGINAL = LAUNCH.path.read_bytes()
COMMANDS = ["apply --to chained", "convert --to chained", "reorder --order app.order", "inject --task _main", "sign"]
LC_ENCRYPTION_INFO_64 = 0x2C


@pytest.fixture(autouse=True)
def app(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Each test starts in a folder that holds App and app.order."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(LAUNCH_ORDER, "app.order")
    return Path(shutil.copy(LAUNCH.path, "App"))


def files() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def refusal(line: str) -> str:
    """The message of a command that must be refused with every file left as it was."""
    before, result = files(), cli(line, status=1)
    assert files() == before
    assert result.stdout == ""
    assert result.stderr.startswith("error: ")
    return result.stderr


def assert_transcript(actual: str, expected: str) -> None:
    """`...` stands for any text within a line."""
    patterns = [".*".join(map(re.escape, line.split("..."))) for line in expected.strip("\n").splitlines()]
    assert re.fullmatch("\n".join(patterns) + "\n", actual), actual


def test_the_main_job() -> None:
    result = cli("apply App --to chained --order app.order --task _task_one -o App.fast")
    assert_transcript(
        result.stdout,
        """
App (arm64)
  fixups   269 converted from opcodes to chained (264 rebases, 5 binds)
           tables 104 -> ... bytes; pages dirtied at launch 2 -> 1
           __DATA_CONST: linked at page-in
           __DATA: linked by dyld: ...
  tasks    _task_one added to __DATA,__startup
  order    27 of 27 lines matched; ... of 263 functions moved
  pages    startup code 6 -> 1 pages of 16 KiB (fewest possible 1)
  signed   ad hoc as launch-arm64-ld64-opcodes
  note     used ... bytes of header padding, which leaves ...
Wrote App.fast.
""",
    )
    assert_transcript(
        result.stderr,
        """
warning: App (arm64): 4 lazy imports will be bound at launch. ...
warning: App (arm64): its code moved, so any dSYM no longer matches. ...
""",
    )
    assert "task one" in loader.run("App.fast").stdout


def test_the_same_job_again() -> None:
    cli("apply App --to chained --order app.order --task _task_one")
    before = files()
    lines = cli("apply App --to chained --order app.order --task _task_one").stdout.splitlines()
    assert {"  fixups   already chained", "  order    already applied"} <= set(lines)
    assert lines[-1] == "Nothing to change."
    assert files() == before


def test_unknown_lines_are_counted_and_verbose_lists_them(tmp_path: Path) -> None:
    absent = [f"_absent_{number}" for number in range(5)]
    write_order(tmp_path, ["_main", "_show", *absent])
    brief, verbose = (cli(f"reorder App --order app.order --dry-run {flag}").stdout for flag in ("", "-v"))
    assert "2 of 7 lines matched" in brief
    assert "5 unknown, as there is no such symbol: _absent_0" in brief
    assert absent[-1] not in brief
    assert set(absent) <= set(verbose.split())


def test_quiet_prints_only_warnings() -> None:
    result = cli("convert App --to chained -q")
    assert result.stdout == ""
    assert result.stderr.startswith("warning: ")


def test_json_is_what_the_api_returns() -> None:
    expected = machorewrite.apply("App", to="chained", order="app.order", tasks=["_task_one"], output="out")
    document = json.loads(cli("apply App --to chained --order app.order --task _task_one -o out --json").stdout)
    assert document == expected
    assert document["version"] == 1


def test_json_holds_a_refusal_too() -> None:
    document = json.loads(cli("inject App --task _absent --json", status=1).stdout)
    assert document["version"] == 1
    assert "no symbol _absent" in document["error"]


@pytest.mark.parametrize("command", COMMANDS)
def test_dry_run_writes_nothing(command: str) -> None:
    before = files()
    assert cli(f"{command} App --dry-run").stdout.endswith("Dry run: App would be written.\n")
    assert cli(f"{command} App --dry-run -o out").stdout.endswith("Dry run: out would be written.\n")
    assert files() == before


@pytest.mark.parametrize("command", COMMANDS)
def test_output_elsewhere_is_what_in_place_would_be(command: str) -> None:
    cli(f"{command} App -o out")
    assert files()["App"] == ORIGINAL
    cli(f"{command} App")
    assert files().keys() == {"App", "app.order", "out"}
    assert files()["App"] == files()["out"] != ORIGINAL


def test_strict_fails_only_on_a_warning() -> None:
    assert "lazy imports" in refusal("convert App --to chained --strict")
    assert "dSYM" in refusal("reorder App --order app.order --strict")
    assert cli("inject App --task _task_one --strict").stderr == ""


@pytest.mark.parametrize("mode", [0o755, 0o640, 0o555], ids=oct)
def test_mode_is_kept(mode: int, app: Path) -> None:
    app.chmod(mode)
    cli("convert App --to chained -o out")
    cli("convert App --to chained")
    assert stat.S_IMODE(app.stat().st_mode) == stat.S_IMODE(Path("out").stat().st_mode) == mode


def test_symbolic_link_is_followed(app: Path) -> None:
    Path("Current").symlink_to("App")
    cli("convert Current --to chained")
    assert Path("Current").is_symlink()
    assert loader.Image(app).chained_fixups


def test_the_file_is_replaced_and_not_overwritten(app: Path) -> None:
    Path("twin").hardlink_to(app)
    cli("convert App --to chained")
    assert files()["twin"] == ORIGINAL != files()["App"]


@pytest.mark.parametrize(
    "line", ["convert App", "convert App --to both", "reorder App", "inject App", "sign App --bogus", "shrink App"]
)
def test_usage_errors(line: str) -> None:
    assert "Usage:" in cli(line, status=2).stderr
    assert files()["App"] == ORIGINAL


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sign Absent", "cannot read Absent"),
        ("sign app.order", "not a Mach-O file"),
        ("sign App -o absent/App", "cannot write absent/App"),
        ("sign App --arch x86_64", "no x86_64 slice. Choose from: arm64"),
        ("sign App --entitlements app.order", "app.order"),
        ("reorder App --order absent.order", "cannot read absent.order"),
        ("reorder App --order App", "not text"),
        ("convert App --to chained --min-os 10.9", "cannot load chained fixups"),
        ("apply App --pin app.order", "--pin does nothing without --order"),
        ("apply App --to chained --order app.order --task _absent -o out", "no symbol _absent"),
    ],
)
def test_mistakes_are_refused(line: str, message: str) -> None:
    assert message in refusal(line)


def test_object_files_and_archives_are_refused(tmp_path: Path) -> None:
    link(tmp_path / "program", {"main.c": "int main(void) { return 0; }"})
    run_tool(apple("libtool"), "-static", "main.o", "-o", "libmain.a")
    run_tool(apple("lipo"), "-create", "libmain.a", "-output", "libfat.a")
    assert "an object file" in refusal("convert main.o --to chained")
    assert "a static library" in refusal("convert libmain.a --to chained")
    assert "a static library" in refusal("convert libfat.a --to chained")


def with_encryption_command(cryptid: int) -> bytes:
    count, size = struct.unpack_from("<2I", ORIGINAL, 16)
    command = struct.pack("<6I", LC_ENCRYPTION_INFO_64, 24, 0x4000, 0x4000, cryptid, 0)
    return patched(patched(ORIGINAL, 32 + size, command), 16, struct.pack("<2I", count + 1, size + len(command)))


@pytest.mark.parametrize("command", COMMANDS)
def test_encrypted_binary_is_refused_but_one_not_yet_encrypted_is_not(command: str, app: Path) -> None:
    app.write_bytes(with_encryption_command(1))
    assert "encrypted" in refusal(f"{command} App")
    app.write_bytes(with_encryption_command(0))
    cli(f"{command} App")
    assert command_offset(app.read_bytes(), LC_ENCRYPTION_INFO_64)


@pytest.mark.parametrize("is_fat", [False, True], ids=["thin", "fat"])
@pytest.mark.parametrize("length", [0, 3, 4, 8, 20, 31, 32, 100, 1000, 0x4010, 0x20000, -3000, -1])
def test_truncated_file_is_refused(length: int, is_fat: bool, app: Path) -> None:
    whole = make_fat(app, LAUNCH.path).read_bytes() if is_fat else ORIGINAL
    app.write_bytes(whole[:length])
    assert re.search("not a Mach-O file|looks damaged", refusal("apply App --to chained --order app.order"))


def test_as_a_real_process() -> None:
    def process(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([sys.executable, "-m", "machorewrite", *arguments], capture_output=True, text=True)

    assert process("--version").stdout.startswith(f"machorewrite, version {machorewrite.__version__}\n")
    assert process("--help").stdout.split() == cli("--help").stdout.split()
    refused = process("sign", "app.order")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert process("reorder", "App", "--order", "app.order", "-o", "out").returncode == 0
    cli("reorder App --order app.order")
    assert files()["out"] == files()["App"]
