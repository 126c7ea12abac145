"""Apple's cctools, built for Linux, and LLVM accept what is written, and what they make of it still runs."""

import struct
from dataclasses import replace
from pathlib import Path

import pytest

import machorewrite
from corpus.build import Variant
from harness import (
    LAUNCH,
    LAUNCH_ORDER,
    apple,
    command_offset,
    complaints,
    each,
    image_of,
    make_fat,
    patched,
    run,
    run_tool,
    write_order,
)

LC_FUNCTION_STARTS = 0x26
WITH_TASK = LAUNCH.expected_output.replace("services", "task one\nservices")


def main_job(variant: Variant, output: Path, sign: bool = True) -> Path:
    to = "chained" if variant.form == "opcodes" else "opcodes"
    order = LAUNCH_ORDER if variant.arch == "arm64" else None
    machorewrite.apply(variant.path, to=to, order=order, tasks=["_task_one"], output=output, sign=sign)
    return output


def test_the_tools_do_object_to_a_table_out_of_place(out: Path) -> None:
    data = LAUNCH.path.read_bytes()
    out.write_bytes(patched(data, command_offset(data, LC_FUNCTION_STARTS) + 8, struct.pack("<I", len(data) - 1024)))
    assert complaints(out).keys() == {"strip", "install_name_tool", "codesign_allocate", "llvm-objdump"}


@each("libfixups", "fixups", "exceptions", "objc", runnable=False)
def test_converted(variant: Variant, out: Path) -> None:
    machorewrite.convert(variant.path, "chained" if variant.form == "opcodes" else "opcodes", output=out)
    assert complaints(out) == {}


@each("exceptions", "objc", "assembly", arch="arm64")
def test_reordered(variant: Variant, out: Path) -> None:
    symbols = image_of(variant.path).symbols
    backwards = sorted(symbols, key=symbols.__getitem__, reverse=True)
    machorewrite.reorder(variant.path, write_order(out.parent, backwards), output=out)
    assert image_of(out).symbols != symbols
    assert complaints(out) == {}


@each("launch")
@pytest.mark.parametrize("sign", [True, False], ids=["signed", "unsigned"])
def test_every_pass_at_once(variant: Variant, sign: bool, out: Path) -> None:
    assert complaints(main_job(variant, out, sign)) == {}


@each("launch")
def test_output_still_runs_after_the_rest_of_a_build(variant: Variant, out: Path) -> None:
    final = out.with_name("final")
    run_tool(apple("install_name_tool"), "-add_rpath", "@executable_path/Frameworks", main_job(variant, out))
    run_tool(apple("strip"), out)
    run_tool(apple("codesign_allocate"), "-i", out, "-a", variant.arch, "32768", "-o", final)
    assert run(variant, final).stdout == WITH_TASK


@each("launch", arch="arm64")
def test_stripped_input_is_reordered_by_address(variant: Variant, out: Path) -> None:
    run_tool(apple("strip"), variant.path, "-o", out)
    machorewrite.reorder(out, write_order(out.parent, map(hex, run(variant, out).calls)))
    result = run(variant, out)
    assert (result.stdout, len(result.pages)) == (variant.expected_output, 1)


def test_lipo_takes_a_rewritten_fat_file_apart(out: Path) -> None:
    intel, thin = replace(LAUNCH, arch="x86_64"), out.with_name("thin")
    machorewrite.apply(make_fat(out, intel.path, LAUNCH.path), to="chained", tasks=["_task_one"])
    assert complaints(out) == {}
    for variant in (intel, LAUNCH):
        run_tool(apple("lipo"), out, "-thin", variant.arch, "-output", thin)
        assert run(variant, thin).stdout == WITH_TASK
