"""A kill or a full disk at any moment leaves each output as it was, or as it was meant to be."""

import ctypes
import itertools
import os
import resource
import shutil
import signal
import sys
from types import SimpleNamespace

import pytest

import machorewrite
from corpus.build import Variant
from harness import copy_of, link, need, run_tool, write_order
from harness.bundles import flat, snapshot, zipped

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
SMALL = Variant("objc", "x86_64", "ld64", "opcodes")
PROGRAM = "__attribute__((noinline)) int one(int x) { return 3 * x; }\nint main(int n) { return one(n) + 1; }"
DONE, REFUSED, CRASHED = 0, 1, 2
CHANGES = {f"os.{name}" for name in ("mkdir", "rename", "link", "symlink", "remove", "truncate")}


def lone_file(folder):
    copy_of(SMALL, folder)
    return lambda at: machorewrite.convert(at / "App", "chained", min_os="13.0")


def bundle(folder):
    flat(folder / "App.app", SMALL)
    return lambda at: machorewrite.sign(at / "App.app")


def archive(folder):
    flat(folder.parent / "unpacked/Payload/App.app", SMALL)
    zipped(folder.parent / "unpacked", folder / "App.ipa")
    return lambda at: machorewrite.sign(at / "App.ipa")


def with_dsym(folder, *flags):
    need("dsymutil-19")
    app = link(folder.parent / "App", {"main.c": PROGRAM}, arch="x86_64", linker="lld", compile_flags=["-g"])
    run_tool("dsymutil-19", *flags, shutil.move(app, folder), "-o", folder / "App.dSYM")
    order = write_order(folder.parent, ["_main", "_one"])
    return lambda at: machorewrite.reorder(at / "App", order, dsym=at / "App.dSYM")


class Scene:
    """Outputs before and after an undisturbed run, and a way to disturb one on a fresh copy."""

    def __init__(self, folder, make, *arguments):
        self.source, self.work = folder / "source", folder / "work"
        self.source.mkdir()
        self.command = make(self.source, *arguments)
        self.old = self.reset()
        self.command(self.work)
        self.new = self.outputs()
        assert all(self.old[name] != self.new[name] for name in self.old)

    def reset(self):
        shutil.rmtree(self.work, ignore_errors=True)
        shutil.copytree(self.source, self.work)
        return self.outputs()

    def outputs(self):
        entries = snapshot(self.work)
        return {
            top: {name: entry for name, entry in entries.items() if name.split("/")[0] == top}
            for top in os.listdir(self.source)
        }

    def has_litter(self):
        return sorted(os.listdir(self.work)) != sorted(self.old)

    def run(self, disturb):
        self.reset()
        if not (child := os.fork()):
            status = CRASHED
            try:
                disturb()
                self.command(self.work)
                status = DONE
            except machorewrite.RewriteError as error:
                status = REFUSED if "free space" in str(error) else CRASHED
            finally:
                os._exit(status)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def at_each_call(self, act, since="os.mkdir"):
        """Acts before the first change from an event on, then in a new run before the second, and so on."""

        def hook(event, arguments):
            if (calls or event == since) and changes_files(event, arguments):
                calls.append(event)
                if len(calls) == step:
                    act()

        calls = []
        for step in itertools.count(1):  # noqa: B007
            if (status := self.run(lambda: sys.addaudithook(hook))) == DONE:
                return
            yield status, self.outputs()


def changes_files(event, arguments):
    """A kill before any other call is the same as one before the next of these. The swap goes through ctypes."""
    if event == "open":
        return arguments[2] & (os.O_WRONLY | os.O_RDWR)
    return event in CHANGES or event in ("ctypes.dlopen", "shutil.rmtree")


def sending(number):
    return lambda: os.kill(os.getpid(), number)


def assert_survives_kills(scene):
    seen = []
    for status, outputs in scene.at_each_call(sending(signal.SIGKILL)):
        assert status == -signal.SIGKILL
        for top, entries in outputs.items():
            old, new = scene.old[top], scene.new[top]
            assert all(entries.get(name) in (old.get(name), new.get(name)) for name in {*entries, *old})
        seen.append(outputs)
    assert seen[0] == scene.old and seen[-1] == scene.new


@pytest.mark.parametrize("make", [lone_file, bundle, archive, with_dsym])
def test_a_kill_leaves_each_file_old_or_new(make, tmp_path):
    assert_survives_kills(Scene(tmp_path, make))


def test_the_next_run_mends_a_bundle_that_a_kill_left_mixed(tmp_path):
    def nested(folder):
        flat(flat(folder / "App.app", SMALL) / "Frameworks/Kit.framework", SMALL)
        machorewrite.sign(folder / "App.app")
        return lambda at: machorewrite.convert(at / "App.app", "chained", images=["Kit"])

    scene, mixed = Scene(tmp_path, nested), 0
    for _, outputs in scene.at_each_call(sending(signal.SIGKILL), since="ctypes.dlopen"):
        mixed += outputs not in (scene.old, scene.new)
        scene.command(scene.work)
        assert scene.outputs() == scene.new
    assert mixed


def test_no_file_goes_missing_where_the_file_system_cannot_swap(tmp_path, monkeypatch):
    failing = SimpleNamespace(renameat2=lambda *_: -1, renamex_np=lambda *_: -1)
    scene = Scene(tmp_path, with_dsym, "--flat")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: failing)
    assert_survives_kills(scene)


def test_a_cancelled_build_keeps_a_binary_and_its_dsym_together(tmp_path):
    scene = Scene(tmp_path, with_dsym, "--flat")
    outcomes = [
        (status, outputs, scene.has_litter())
        for status, outputs in scene.at_each_call(sending(signal.SIGTERM), since="ctypes.dlopen")
    ]
    assert outcomes and all(outcome == (-signal.SIGTERM, scene.new, False) for outcome in outcomes)


@pytest.mark.parametrize("make", [lone_file, bundle, archive, with_dsym])
def test_a_full_disk_changes_nothing(make, tmp_path):
    scene = Scene(tmp_path, make)
    largest = max(len(content) for output in scene.new.values() for _, content in output.values())
    for limit in (0, 1, 4096, largest // 2, largest - 1):
        assert scene.run(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))) == REFUSED  # noqa: B023
        assert scene.outputs() == scene.old and not scene.has_litter()


def test_a_failed_last_rename_puts_the_dsym_back(tmp_path):
    def hook(event, arguments):
        if event == "os.rename" and os.path.basename(arguments[1]) == "App":
            raise OSError("no room for the entry")

    scene = Scene(tmp_path, with_dsym)
    assert scene.run(lambda: sys.addaudithook(hook)) == REFUSED
    assert scene.outputs() == scene.old and not scene.has_litter()
