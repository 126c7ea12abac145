"""`verify` accepts what the passes write, and says what they did."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner, Result

import machorewrite
from corpus import build
from harness import LAUNCH, LAUNCH_ORDER, each, image_of, link, make_fat, patched, write_order
from machorewrite.cli.group import commands
from verifying import faults


def changes(*paths: Path, expect: tuple[str, ...] = ()) -> str:
    (item,) = machorewrite.verify(*paths, expect=expect)["checked"]
    assert item["faults"] == []
    assert item["compared"]
    return "\n".join(item["changes"])


def shuffled(path: Path, folder: Path) -> Path:
    starts = list(image_of(path).function_starts)
    return write_order(folder, map(hex, random.Random(1).sample(starts, len(starts) // 2 + 1)))


def cli(*arguments: str | Path, status: int = 0) -> Result:
    result = CliRunner().invoke(commands, ["verify", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_the_checker_loads_none_of_the_rewriter() -> None:
    def loaded_by(module: str) -> set[str]:
        script = f"import sys, {module}; print(*sys.modules)"
        return set(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split())

    loaded = loaded_by("machorewrite.checker.check") - loaded_by("machorewrite.results")
    assert {"lief", "capstone"} <= loaded
    assert {name.split(".")[1] for name in loaded if name.startswith("machorewrite.")} <= {"checker", "support"}


@each(runnable=False)
@pytest.mark.sweep(3)
def test_linked_and_reordered_programs_pass(variant: build.Variant, out: Path) -> None:
    assert machorewrite.verify(variant.path, strict=True)["passed"]
    result = machorewrite.reorder(variant.path, shuffled(variant.path, out.parent), output=out)
    assert ("moved" in changes(variant.path, out)) == bool(
        result["images"][0]["slices"][0]["reorder"]["functions_moved"]
    )


@each("fixups", "libfixups", "exceptions", "objc", runnable=False)
def test_converted_programs_pass(variant: build.Variant, out: Path) -> None:
    other = "chained" if variant.form == "opcodes" else "opcodes"
    machorewrite.convert(variant.path, other, output=out)
    assert f"fixups converted from {variant.form} to {other}" in changes(variant.path, out)


@each("launch")
def test_additions_are_listed(variant: build.Variant, out: Path) -> None:
    machorewrite.apply(
        variant.path, tasks=["_task_one"], stage="early", run_stages=["early"], order=LAUNCH_ORDER, output=out
    )
    listed = changes(variant.path, out)
    assert "section added: __DATA,__startup" in listed
    assert "1 initializer added" in listed
    again = out.with_name("again")
    machorewrite.inject(out, ["_task_two"], stage="early", output=again)
    assert "added to __DATA,__startup" in changes(out, again)


def test_a_new_minimum_os_is_listed(out: Path) -> None:
    machorewrite.convert(LAUNCH.path, "chained", min_os="13.1", output=out)
    assert "minimum OS changed from 12.0 to 13.1" in changes(LAUNCH.path, out)


@each("launch")
def test_a_deferred_initializer_must_be_declared(variant: build.Variant, out: Path) -> None:
    machorewrite.inject(variant.path, defer=["_before_main"], stage="late", output=out)
    (fault,) = faults(variant.path, out)
    assert "the initializer _before_main" in fault
    for spelling in "_before_main", "defer:before_main", fault.split()[-1]:
        assert "deferred" in changes(variant.path, out, expect=(spelling,))
    assert faults(variant.path, out, expect=("_task_one",)) == [fault]


@each("launch")
def test_a_rebind_must_be_declared(variant: build.Variant, out: Path) -> None:
    cli_result = CliRunner().invoke(commands, ["rebind", str(variant.path), "_puts=_task_one", "-o", str(out)])
    assert cli_result.exit_code == 0
    assert any("--expect _puts=NEW" in fault for fault in faults(variant.path, out))
    assert faults(variant.path, out, expect=("_puts=_task_two",))
    for spelling in "_puts=_task_one", "rebind:puts=task_one":
        assert "rebound to" in changes(variant.path, out, expect=(spelling,))


@pytest.mark.parametrize("arch", ["arm64", "x86_64"])
def test_identical_functions_without_names_are_told_apart(arch: str, out: Path) -> None:
    source = "#define F __attribute__((noinline, used)) static int\nvolatile int v;\n"
    for n in range(40):
        source += f"F leaf{n}(void) {{ return v; }}\nF one{n}(void) {{ return leaf{n}() + 1; }}\n"
        source += f"F two{n}(void) {{ return leaf{n // 2}() + 1; }}\nF thunk{n}(void) {{ return one{n}(); }}\n"
    source += "int main(void) { return one3() + thunk7(); }\n"
    twins = link(out.with_name("twins"), {"main.c": source}, arch=arch, link_flags=["-x", "-no_deduplicate"])
    machorewrite.reorder(twins, shuffled(twins, out.parent), output=out)
    assert "functions moved" in changes(twins, out)


def test_command_line(out: Path) -> None:
    machorewrite.reorder(LAUNCH.path, LAUNCH_ORDER, output=out)
    assert cli(out).stdout == "out (arm64): follows the loader's rules\n"
    assert "functions moved" in cli(LAUNCH.path, out).stdout
    assert cli(LAUNCH.path, out, "-q").output == ""
    assert json.loads(cli(LAUNCH.path, out, "--json").stdout) == machorewrite.verify(LAUNCH.path, out)
    assert "matches no difference" in cli(LAUNCH.path, out, "--expect", "_a=_b").stderr
    assert "--strict" in cli(LAUNCH.path, out, "--expect", "_a=_b", "--strict", status=1).stderr
    assert "Give OLD=NEW" in cli(LAUNCH.path, out, "--expect", "_a=", status=1).stderr
    assert "no x86_64 slice" in cli(out, "--arch", "x86_64", status=1).stderr
    assert "not a Mach-O file" in cli(LAUNCH_ORDER, status=1).stderr
    assert "Give one file" in cli(out, out, out, status=2).stderr
    out.write_bytes(patched(out.read_bytes(), 0x5000, b"\1\2\3"))
    assert "wrong hash" in cli(out, status=1).stderr


def test_slices_are_paired_by_architecture(out: Path) -> None:
    intel = build.Variant("launch", "x86_64", "ld64", "opcodes").path
    fat = make_fat(out, LAUNCH.path, intel)
    assert faults(fat, intel) == ["only one of the files has this slice"]
    assert machorewrite.verify(fat, intel, archs=["x86_64"])["passed"]


def test_each_image_of_a_bundle_is_checked(tmp_path: Path) -> None:
    app, new = tmp_path / "App.app", tmp_path / "New.app"
    app.mkdir()
    shutil.copy(LAUNCH.path, app / "App")
    shutil.copy(build.Variant("libfixups", "arm64", "ld64", "opcodes").path, app / "libfixups.dylib")
    (app / "Info.plist").write_text("<plist><dict><key>CFBundleExecutable</key><string>App</string></dict></plist>")
    machorewrite.reorder(app, LAUNCH_ORDER, output=new)
    result = machorewrite.verify(app, new)
    assert result["passed"]
    assert [item["path"] for item in result["checked"]] == ["libfixups.dylib", "App"]
    (new / "libfixups.dylib").unlink()
    assert faults(app, new) == ["the image is gone"]
    assert machorewrite.verify(app, new, images=["App"])["passed"]
    assert "two of a kind" in cli(app, LAUNCH.path, status=1).stderr


@each("launch", "exceptions", "assembly", runnable=False)
@pytest.mark.sweep(3)
def test_an_instrumented_binary_is_compared(variant: build.Variant, out: Path) -> None:
    result = machorewrite.instrument(variant.path, output=out)
    hooked = result["images"][0]["slices"][0]["instrument"]["hooked"]
    assert f"{hooked:,} functions hooked" in changes(variant.path, out)
    assert machorewrite.verify(variant.path, out, strict=True)["passed"]


@each("launch", "exceptions", linker="ld64")
def test_a_shift_is_listed(variant: build.Variant, out: Path) -> None:
    too_long = f"/{'long/' * 7000}libSystem.dylib"
    order = shuffled(variant.path, out.parent)
    machorewrite.apply(variant.path, tasks=["_abort"], library=too_long, order=order, output=out)
    listed = changes(variant.path, out)
    assert "contents shifted up" in listed
    assert "library added: /long/" in listed


def test_the_process_ends_quietly() -> None:
    done = subprocess.run([sys.executable, "-m", "machorewrite", "verify", "-q", LAUNCH.path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
