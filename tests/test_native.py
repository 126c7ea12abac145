"""The rewritten corpus under the real dyld, kernel and codesign. These tests need macOS, and have not yet been run."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

import machorewrite
from corpus import build
from support import each, image_of, read_slots, run_tool, write_order

pytestmark = pytest.mark.skipif(sys.platform != "darwin", reason="needs macOS")


def rewrite(variant: build.Variant, job: str, output: Path) -> None:
    options = {}
    if job in ("convert", "both"):
        options["to"] = "opcodes" if variant.form == "chained" else "chained"
    if job in ("reorder", "both"):
        options["order"] = write_order(output.parent, map(hex, image_of(variant.path).function_starts[::-2]))
    machorewrite.apply(variant.path, output=output, **options)
    output.chmod(0o755)


def run_natively(variant: build.Variant, program: Path) -> str:
    command = ["arch", f"-{variant.arch}"]
    if variant.arch != platform.machine() and subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip(f"this Mac cannot run {variant.arch}")
    return run_tool(*command, program)


@pytest.mark.parametrize("job", ["sign", "convert", "reorder", "both"])
@each()
def test_apple_accepts_it_and_it_runs(variant: build.Variant, job: str, out: Path) -> None:
    rewrite(variant, job, out)
    for library in variant.libraries:
        rewrite(library, job, out.with_name(f"{library.program}.dylib"))
    run_tool("codesign", "--verify", "--strict", out)
    fixups = run_tool("xcrun", "dyld_info", "-fixups", out)
    assert {int(address, 16) for address in re.findall(r"^ *__\w+ +__\w+ +(0x\w+)", fixups, re.MULTILINE)} == set(
        read_slots(out)
    )
    assert run_natively(variant, out) == variant.expected_output


@each("launch")
def test_an_injected_task_runs(variant: build.Variant, out: Path) -> None:
    machorewrite.inject(variant.path, ["_task_one"], output=out)
    out.chmod(0o755)
    run_tool("codesign", "--verify", "--strict", out)
    assert "task one" in run_natively(variant, out)
