"""A run touches only what it was asked to, and loses no file."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import machorewrite
from command_line import cli
from harness import need, uuid_of
from harness.bundles import checked_seals, put, snapshot, zipped
from harness.products import KIT, is_dsym_of

pytestmark = pytest.mark.usefixtures("products")
APP, DWARF = "App.app/App", "App.app.dSYM/Contents/Resources/DWARF/App"
REORDER = f"reorder {APP} --order app.order"
COMMAND = [sys.executable, "-m", "machorewrite"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{REORDER} -o app.order", "the input app.order"),
        (f"{REORDER} -o linked.order", "the input app.order"),
        (f"{REORDER} -o ''", "empty"),
        (f"{REORDER} -o New --html New", "overlap"),
        (f"{REORDER} -o New --dsym {DWARF} --dsym-output {APP}", "the input App.app/App"),
        (f"{REORDER} --dsym App.app.dSYM --address-map {DWARF}", "the input App.app.dSYM"),
        (f"{REORDER} --dsym App.app.dSYM --dsym-output New.dSYM --html New.dSYM/page", "overlap"),
        (f"{REORDER} --dsym App.app.dSYM --dsym-output Old.dSYM", "other contents"),
        (f"{REORDER} --dsym . --dsym-output Notes", "other contents"),
        ("sign App.app --dsym App.app.dSYM --dsym Kit.framework.dSYM --dsym-output App.app.dSYM", "the input"),
        ("sign App.app -o Other.app", "other contents"),
        ("sign App.app -o .", "the input App.app"),
        (f"order App.app -o {APP}", "the input App.app"),
        (f"order {APP} --dsym App.app.dSYM -o {DWARF}", "the input App.app.dSYM"),
        ("apply --html kit.order", "the input kit.order"),
        ("inspect --html machorewrite.toml", "the input machorewrite.toml"),
    ],
)
def test_an_output_that_would_lose_a_file_is_refused(line, message):
    Path("machorewrite.toml").write_text('binary = "App.app"\n[image.Kit]\norder = "kit.order"\n')
    shutil.copy("app.order", "kit.order")
    os.link("app.order", "linked.order")
    put(Path("Notes/ideas.txt"), b"mine")
    info = shutil.copytree("App.app", Path("Other.app")) / "Info.plist"
    info.write_bytes(info.read_bytes().replace(b"org.example", b"com.another"))
    before = snapshot(Path())
    assert message in cli(line, status=1).stderr
    assert snapshot(Path()) == before


def test_an_earlier_output_is_replaced():
    cli("sign App.app -o New.app")
    put(Path("New.app/stale"), b"")
    cli("reorder App.app --order app.order -o New.app")
    assert not Path("New.app/stale").exists() and checked_seals(Path("New.app"))


def test_only_changed_files_are_replaced():
    def inodes():
        return {str(path): path.stat().st_ino for path in Path().rglob("*")}

    machorewrite.sign("App.app")
    before = inodes()
    machorewrite.reorder("App.app", "app.order", dsym=".")
    assert {name for name, inode in inodes().items() if before.get(name) != inode} == {APP, DWARF}


@pytest.mark.parametrize("is_zipped", [False, True])
def test_parallel_runs_on_one_bundle_lose_nothing(is_zipped):
    before = {uuid_of(Path(APP)), uuid_of(Path(KIT))}
    Path("symbols").mkdir()
    for name in ("App.app.dSYM", "Kit.framework.dSYM"):
        shutil.move(name, "symbols")
    dsym = zipped(Path("symbols"), Path("symbols.zip")) if is_zipped else "symbols"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: machorewrite.reorder("App.app", "app.order", images=[n], dsym=dsym), ["App", "Kit"]))
    if is_zipped:
        shutil.unpack_archive(dsym, "symbols")
    assert before.isdisjoint({uuid_of(Path(APP)), uuid_of(Path(KIT))})
    assert is_dsym_of("symbols/App.app.dSYM", APP) and is_dsym_of("symbols/Kit.framework.dSYM", KIT)
    assert len(checked_seals(Path("App.app"))) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="Python reads extended attributes only on Linux")
@pytest.mark.parametrize(
    ("line", "written"), [(APP, APP), ("App.app", APP), (f"{APP} -o New", "New"), ("App.app -o New.app", "New.app/App")]
)
def test_owner_and_attributes_survive(line, written):
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for path in (APP, DWARF):
        os.chown(path, *owner)
        try:
            os.setxattr(path, "user.origin", b"vendor")
        except OSError:
            pytest.skip("this file system has no extended attributes")
    cli(f"reorder {line} --order app.order --dsym App.app.dSYM")
    for path in (written, DWARF):
        assert (os.stat(path).st_uid, os.stat(path).st_gid, os.getxattr(path, "user.origin")) == (*owner, b"vendor")


def test_a_read_only_bundle_can_be_copied():
    as_user = []
    if os.geteuid() == 0:
        need("setpriv")
        as_user = ["setpriv", "--bounding-set", "-dac_override", "--inh-caps", "-dac_override"]
    subprocess.run(["chmod", "-R", "a-w", "App.app"], check=True)
    for _ in range(2):
        subprocess.run([*as_user, *COMMAND, "sign", "App.app", "-o", "New.app", "-q"], check=True)
    assert len(checked_seals(Path("New.app"))) == 2
    assert Path("New.app").stat().st_mode == Path("App.app").stat().st_mode


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_no_failure(flags):
    before, (reader, writer) = uuid_of(Path(APP)), os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *REORDER.split(), *flags], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 0 and uuid_of(Path(APP)) != before
    assert done.stderr.startswith("warning:") and done.stderr.count("\n") == 1
