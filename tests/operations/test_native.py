"""The rewritten corpus under the real dyld, kernel and codesign.

Those need macOS, and have not yet been run. The same tests run in the emulator, which shows that they can pass.
"""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

import loader
import machorewrite
from corpus.build import Variant
from harness import each, image_of, read_slots, run_tool, write_order
from tracing import order

needs_macos = pytest.mark.skipif(sys.platform != "darwin", reason="needs macOS")
each_job = pytest.mark.parametrize("job", ["sign", "convert", "reorder", "both"])
Host = Callable[[Variant, Path], str]
"""Runs a program, with the libraries beside it, and returns its output. Traces land in `traces_of(program)`."""


def traces_of(program: Path) -> Path:
    (folder := program.with_name("traces")).mkdir(exist_ok=True)
    return folder


def beside(program: Path, library: Variant) -> Path:
    return program.with_name(f"{library.program}.dylib")


def emulated(variant: Variant, program: Path) -> str:
    assert machorewrite.check_signature(program)["passed"]
    system = loader.System(traces_of(program), {"MACHOREWRITE_TRACE": "/"})
    result = loader.run(program, libraries=[beside(program, library) for library in variant.libraries], system=system)
    assert result.status == 0
    return result.stdout


def native(variant: Variant, program: Path) -> str:
    run_tool("codesign", "--verify", "--strict", program)
    command = ["arch", f"-{variant.arch}"]
    if variant.arch != platform.machine() and subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip(f"this Mac cannot run {variant.arch}")
    program.chmod(0o755)
    environment = os.environ | {"MACHOREWRITE_TRACE": str(traces_of(program))}
    return subprocess.check_output([*command, program], env=environment, text=True)


each_host = pytest.mark.parametrize("host", [emulated, pytest.param(native, marks=needs_macos)])


def functions_by_address(path: Path) -> list[str]:
    """A shift leaves this as it is."""
    image = image_of(path)
    return [name for address, name in sorted((a, n) for n, a in image.symbols.items() if a in image.function_starts)]


def rewrite(variant: Variant, job: str, output: Path) -> None:
    options = {}
    if job in ("convert", "both"):
        options["to"] = "opcodes" if variant.form == "chained" else "chained"
    if job in ("reorder", "both"):
        options["order"] = write_order(output.parent, map(hex, image_of(variant.path).function_starts[::-2]))
    machorewrite.apply(variant.path, output=output, **options)
    assert (functions_by_address(output) != functions_by_address(variant.path)) == ("order" in options)
    assert bool(image_of(output).chained_fixups) == (options.get("to", variant.form) == "chained")


@each_host
@each_job
@each()
@pytest.mark.sweep(7)
def test_it_runs(variant: Variant, job: str, host: Host, out: Path) -> None:
    rewrite(variant, job, out)
    for library in variant.libraries:
        rewrite(library, job, beside(out, library))
    assert host(variant, out) == variant.expected_output


@needs_macos
@each_job
@each()
def test_dyld_info_finds_the_same_fixups(variant: Variant, job: str, out: Path) -> None:
    rewrite(variant, job, out)
    listed = re.findall(r"^ *__\w+ +__\w+ +(0x\w+)", run_tool("xcrun", "dyld_info", "-fixups", out), re.MULTILINE)
    assert {int(address, 16) for address in listed} == set(read_slots(out))


@each_host
@each()
@pytest.mark.sweep(7)
def test_a_trace_becomes_an_order_that_moves_code(variant: Variant, host: Host, out: Path) -> None:
    for library in variant.libraries:
        machorewrite.sign(library.path, output=beside(out, library))
    machorewrite.instrument(variant.path, output=(traced := out.with_name("traced")))
    assert host(variant, traced) == variant.expected_output
    [trace] = traces_of(traced).iterdir()
    listing = out.with_name("traced.order")
    assert "_main" in order(variant.path, trace, output=listing)
    machorewrite.reorder(variant.path, listing, output=out)
    assert functions_by_address(out) != functions_by_address(variant.path)
    assert host(variant, out) == variant.expected_output


@each_host
@each("launch")
def test_tasks_run_from_the_launcher_and_from_a_stage(variant: Variant, host: Host, out: Path) -> None:
    machorewrite.inject(variant.path, ["_task_one"], output=out)
    constructor, *rest = variant.expected_output.splitlines()
    assert host(variant, out).splitlines() == [constructor, "task one", *rest]
    staged = out.with_name("staged")
    machorewrite.inject(out, ["_task_two"], stage="early", run_stages=["early"], output=staged)
    assert host(variant, staged).splitlines() == [constructor, "task two", "task one", *rest]


@each_host
@each("launch")
def test_a_rebound_import_reaches_its_replacement(variant: Variant, host: Host, out: Path) -> None:
    machorewrite.rebind(variant.path, ["_printf=_task_one"], output=out)
    assert host(variant, out).splitlines() == ["task one"] * len(variant.expected_output.splitlines())


@each("objc")
def test_the_root_class_answers_the_first_message_of_the_real_runtime(variant: Variant) -> None:
    """The emulator does not send it."""
    assert "+[Root initialize]" in image_of(variant.path).symbols
