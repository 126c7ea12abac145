"""What `machorewrite-ld` does around the real linker, with scripts in that linker's place."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import machorewrite
from machorewrite.linker.arguments import Arguments
from wrapper import FLAG, call, launcher, script

ECHO = 'printf "%s\\n" "$@"'


@pytest.fixture
def ld(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.chdir(tmp_path)
    return launcher(tmp_path / "bin")


@pytest.mark.parametrize("line", ["a.o -o a", "-version_details", f"{FLAG} x -r a.o", f"--version {FLAG} x", "@resp"])
def test_passing_through_imports_next_to_nothing(line: str, ld: Path) -> None:
    Path("resp").write_text("'a b.o' -o a")
    done = call(ld, *line.split(), MACHOREWRITE_LD=script(Path("real/ld"), ECHO), PYTHONPROFILEIMPORTTIME="1")
    assert done.stdout.split() == line.replace(f"{FLAG} x", "").split()
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "machorewrite.linker.process" in loaded
    assert not loaded & {"numpy", "click", "machorewrite.passes", "machorewrite.support", "subprocess", "tempfile"}


def test_the_package_still_shows_its_api() -> None:
    code = "import machorewrite as m; print(*dir(m)); from machorewrite import *; reorder, RewriteError"
    assert set(machorewrite.__all__) <= set(call(sys.executable, "-c", code).stdout.split())
    assert not hasattr(machorewrite, "reoder")


@pytest.mark.parametrize("flags", [[], [FLAG, "absent.toml"]])
def test_messages_statuses_and_crashes_are_the_linkers(flags: list[str], ld: Path) -> None:
    Path("a.out").write_text("old")
    done = call(ld, *flags, status=3, MACHOREWRITE_LD=script(Path("real/ld"), "echo out; echo err >&2; exit 3"))
    assert (done.stdout, done.stderr, Path("a.out").read_text()) == ("out\n", "err\n", "old")
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGPIPE):
        crashing = script(Path("real/ld"), f"kill -{number.value} $$")
        assert call(ld, *flags, status=-number, MACHOREWRITE_LD=crashing).stderr == ""


def test_a_cancelled_link_stops_the_linker_and_leaves_no_output(ld: Path) -> None:
    slow = script(Path("real/ld"), "echo $$ > pid; echo half > a.out; exec sleep 60")
    with subprocess.Popen([ld, FLAG, "x"], env=os.environ | {"MACHOREWRITE_LD": str(slow)}) as running:
        while not Path("a.out").exists():
            assert running.poll() is None
            time.sleep(0.02)
        running.terminate()
        assert running.wait(30) == -signal.SIGTERM
    assert not Path("a.out").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


@pytest.mark.parametrize("line", [f"-v {FLAG} x", f"{FLAG} x -o /dev/stdout", f"{FLAG} x -o pipe", "@resp"])
def test_what_is_no_image_is_left_alone(line: str, ld: Path) -> None:
    Path("a.out").write_text("another's")
    Path("resp").write_text(f"-r {FLAG} x")
    os.mkfifo("pipe")
    assert call(ld, *line.split(), MACHOREWRITE_LD="true").stderr == ""
    assert Path("a.out").read_text() == "another's" and Path("pipe").exists()


def test_finding_the_linker(ld: Path, tmp_path: Path) -> None:
    (ld.parent / "ld").symlink_to(ld)
    script(tmp_path / "shim/ld", f'exec "{ld}" "$@"')
    script(tmp_path / "usr/ld", "echo path")
    path = os.pathsep.join(str(tmp_path / name) for name in ("bin", "shim", "usr"))
    assert call(ld, PATH=path).stdout == "path\n"
    starts = call(ld, PATH=f"{ld.parent}{os.pathsep}{tmp_path / 'usr'}", PYTHONPROFILEIMPORTTIME="1").stderr
    assert starts.count("machorewrite.linker.process") == 1
    script(tmp_path / "usr/xcrun", "echo no tools >&2; exit 1")
    assert call(ld, PATH=path).stdout == "path\n"
    script(tmp_path / "usr/xcrun", f'[ "$*" = "-f ld" ] && echo "{script(tmp_path / "X code/ld", "echo xcrun")}"')
    assert call(ld, PATH=path).stdout == "xcrun\n"
    script(tmp_path / "usr/other", "echo named")
    assert call(ld, PATH=path, MACHOREWRITE_LD="other").stdout == "named\n"

    Path("junk").write_bytes(b"\0")
    Path("junk").chmod(0o755)
    for named, problem in [(ld, "leads back"), ("shim/ld", "leads back"), ("absent", "is not a program"),
                           ("./junk", "cannot run"), ("", "found no linker")]:  # fmt: skip
        message = call(ld, status=1, PATH=ld.parent, MACHOREWRITE_LD=named).stderr
        assert message.startswith("error: ") and problem in message and message.count("\n") == 1


def test_the_flag_needs_a_file(ld: Path) -> None:
    assert call(ld, "a.o", FLAG, status=2, MACHOREWRITE_LD="true").stderr.startswith(f"error: {FLAG} needs a file")


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("-o\r\n\tplain\n", "plain"),
        ('\ufeff-o "a b"', "a b"),
        ("-o a' 'b\\ c\"'\"", "a b c'"),
        ('"-o" "a\\"b\\\\"', 'a"b\\'),
        ("-o 'it\\'s'", "it's"),
        ('-o "a""b"', "ab"),
        ("-o first -o é\u00a0x", "é\u00a0x"),
        ("-install_name -o -rpath @loader_path @resp", "a.out"),
    ],
)
def test_words_of_a_response_file(text: str, output: str, ld: Path) -> None:
    Path("resp").write_text(text, "utf-8")
    arguments = Arguments(["@resp"])
    assert (arguments.output, arguments.for_linker("")) == (output, ["@resp"])
