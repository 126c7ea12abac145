"""A dSYM follows the code: LLVM gives the same answers from the new one as it gave from the old."""

import json
import plistlib
import random
import shutil
import subprocess

import pytest
from click.testing import CliRunner

import machorewrite
from corpus import build
from debug_builds import (
    DSYMUTIL,
    INLINING,
    MAIN,
    build_with_the_compilers_own_dwarf,
    debug_build,
)
from harness import command_offset, image_of, make_fat, patched, run_tool, uuid_of, write_order
from machorewrite.cli.group import commands
from reordering import FORCES_A_SHIFT
from symbolication import complaints_about, dwarf_file, frames, lost_locations, translated

LC_DYLD_INFO, LC_BUILD_VERSION = 0x22, 0x32
MOST_SAMPLES = 4000


def shuffled(binary, arch=None, seed=0):
    starts = list(image_of(binary, arch).function_starts)
    random.Random(seed).shuffle(starts)
    return [f"{arch}:{start:#x}" if arch else hex(start) for start in starts]


def assert_same_answers(binary, arch, old, new, address_map):
    """Every address of a small program. Of a large one, each function's first and last, and a sample."""
    image, step = image_of(binary, arch), 4 if arch == "arm64" else 1
    text = image.section("__text")
    every = range(text.address, text.address + text.size, step)
    edges = {edge for start in image.function_starts for edge in (start - step, start) if edge in every}
    addresses = sorted({*every[:: len(every) // MOST_SAMPLES | 1], *edges})
    pairs = [pair for pair in zip(addresses, translated(address_map, arch, addresses)) if pair[1] is not None]
    before, after = (frames(dsym, arch, side) for dsym, side in zip((old, new), zip(*pairs)))
    assert len(pairs) > 0.95 * len(addresses) and any(a != b for a, b in pairs)
    assert max(map(len, before)) > 1, "the program has inlined frames"
    assert before == after
    assert not complaints_about(new) - complaints_about(old)
    assert not lost_locations(old, new, arch, address_map)


def outputs(folder):
    return {"output": folder / "New", "dsym_output": folder / "New.dSYM", "address_map": folder / "map.json"}


@pytest.mark.parametrize("arch", ["arm64", "x86_64"])
@pytest.mark.parametrize(("dwarf", "linker"), [(2, "lld"), (4, "ld64"), (5, "lld")])
@pytest.mark.parametrize("move", ["reorder", "shift", "both"])
@pytest.mark.sweep(3)
def test_every_address_gets_the_same_answer(arch, dwarf, linker, move, tmp_path):
    binary, dsym = debug_build(tmp_path, arch, dwarf, linker)
    job = {} if move == "shift" else {"order": write_order(tmp_path, shuffled(binary))}
    job |= {} if move == "reorder" else FORCES_A_SHIFT
    result = machorewrite.apply(binary, dsym=dsym, strict=True, **job, **outputs(tmp_path))
    assert_same_answers(binary, arch, dsym, tmp_path / "New.dSYM", tmp_path / "map.json")
    listing = subprocess.check_output(["llvm-dwarfdump-19", "--uuid", tmp_path / "New.dSYM"], text=True)
    assert result["images"][0]["slices"][0]["uuid"] in listing


@pytest.mark.parametrize(("program", "dwarf"), [("launch", 4), ("launch", 5), ("assembly", 5)])
@pytest.mark.parametrize("arch", ["arm64", "x86_64"])
@pytest.mark.sweep(4)
def test_corpus_programs(program, dwarf, arch, tmp_path):
    names = [name.format(arch=arch) for name in build.PROGRAMS[program].sources]
    binary, dsym = debug_build(tmp_path, arch, dwarf, sources={n: (build.SOURCES / n).read_text() for n in names})
    machorewrite.reorder(binary, write_order(tmp_path, shuffled(binary)[::3]), dsym=dsym, **outputs(tmp_path))
    assert_same_answers(binary, arch, dsym, tmp_path / "New.dSYM", tmp_path / "map.json")


@pytest.mark.parametrize("arch", ["arm64", "x86_64"])
def test_lists_that_are_named_by_index(arch, tmp_path):
    binary, dsym = build_with_the_compilers_own_dwarf(tmp_path, arch)
    forms = run_tool("llvm-dwarfdump-19", "--debug-abbrev", dwarf_file(dsym))
    assert "DW_FORM_rnglistx" in forms and "DW_FORM_loclistx" in forms
    machorewrite.reorder(binary, write_order(tmp_path, shuffled(binary)), dsym=dsym, **outputs(tmp_path))
    assert_same_answers(binary, arch, dsym, tmp_path / "New.dSYM", tmp_path / "map.json")


def test_units_and_line_tables_come_out_the_same_in_separate_batches(tmp_path, monkeypatch):
    binary, dsym = debug_build(tmp_path)
    order = write_order(tmp_path, shuffled(binary))
    machorewrite.reorder(binary, order, dsym=dsym, **outputs(tmp_path))
    together = dwarf_file(tmp_path / "New.dSYM").read_bytes()
    monkeypatch.setattr("machorewrite.dsym.dwarf.lines._BATCH", 1)
    monkeypatch.setattr("machorewrite.dsym.dwarf.values._BATCH", 1)
    machorewrite.reorder(binary, order, dsym=dsym, output=tmp_path / "Other", dsym_output=tmp_path / "Other.dSYM")
    assert dwarf_file(tmp_path / "Other.dSYM").read_bytes() == together


def test_a_rewritten_dsym_can_be_rewritten_again(tmp_path):
    binary, dsym = debug_build(tmp_path, dwarf=4)
    machorewrite.reorder(binary, write_order(tmp_path, ["_work6", "_main"]), dsym=dsym)
    machorewrite.reorder(binary, write_order(tmp_path, ["_work3", "_helper", "_work1"]), dsym=dsym, **outputs(tmp_path))
    assert_same_answers(binary, "arm64", dsym, tmp_path / "New.dSYM", tmp_path / "map.json")


def test_fat_dsym(tmp_path):
    built = {arch: debug_build(tmp_path / arch, arch) for arch in ("arm64", "x86_64")}
    binary = make_fat(tmp_path / "App", *(pair[0] for pair in built.values()))
    dsym = make_fat(tmp_path / "App.dwarf", *(pair[1] / "Contents/Resources/DWARF/App" for pair in built.values()))
    order = write_order(tmp_path, [line for arch in built for line in shuffled(binary, arch)])
    machorewrite.reorder(binary, order, dsym=dsym, **outputs(tmp_path))
    for arch in built:
        assert_same_answers(binary, arch, dsym, tmp_path / "New.dSYM", tmp_path / "map.json")


@pytest.mark.parametrize("linker", ["ld64", "lld"])
def test_dsymutil_works_on_the_rewritten_binary(linker, tmp_path):
    binary, dsym = debug_build(tmp_path, dwarf=4, linker=linker, sources={"main.c": MAIN, "inlining.c": INLINING})
    order = write_order(tmp_path, shuffled(binary))
    result = machorewrite.reorder(binary, order, output=tmp_path / "New", address_map=tmp_path / "map.json")
    assert "any dSYM no longer matches" in result["warnings"][0]
    run_tool(DSYMUTIL, tmp_path / "New", "-o", tmp_path / "New.dSYM")
    text = image_of(binary).section("__text")
    addresses = list(range(text.address, text.address + text.size, 4))
    moved = translated(tmp_path / "map.json", "arm64", addresses)
    assert frames(tmp_path / "New.dSYM", "arm64", moved) == frames(dsym, "arm64", addresses)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_another_builds_dsym_is_refused(tmp_path):
    binary, _ = debug_build(tmp_path / "one")
    _, other = debug_build(tmp_path / "other", dwarf=4, linker="ld64")
    order = write_order(tmp_path, shuffled(binary))
    before = contents(tmp_path)
    with pytest.raises(machorewrite.RewriteError, match=r"is for build .* Give the dSYM that was made with it"):
        machorewrite.reorder(binary, order, dsym=other)
    assert contents(tmp_path) == before


def test_a_load_command_that_is_too_short_is_refused(tmp_path):
    binary, dsym = debug_build(tmp_path)
    data = dwarf_file(dsym).read_bytes()
    dwarf_file(dsym).write_bytes(patched(data, command_offset(data, LC_BUILD_VERSION), bytes([LC_DYLD_INFO])))
    with pytest.raises(machorewrite.RewriteError, match="load command 0x22: truncated"):
        machorewrite.reorder(binary, write_order(tmp_path, shuffled(binary)), dsym=dsym)


@pytest.mark.parametrize("failing", ["output", "dsym_output", "address_map"])
def test_binary_and_dsym_change_together_or_not_at_all(failing, tmp_path):
    binary, dsym = debug_build(tmp_path)
    order = write_order(tmp_path, shuffled(binary))
    before = contents(tmp_path)
    with pytest.raises(machorewrite.RewriteError, match="cannot write"):
        machorewrite.reorder(binary, order, dsym=dsym, **{failing: tmp_path / "missing" / "file"})
    assert contents(tmp_path) == before


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_repeated_run_changes_nothing(elsewhere, tmp_path):
    binary, dsym = debug_build(tmp_path)
    options = {"dsym": dsym, "address_map": tmp_path / "map.json"}
    options |= {"dsym_output": tmp_path / "New.dSYM"} if elsewhere else {}
    order = write_order(tmp_path, ["_work6", "_main"])
    machorewrite.reorder(binary, order, **options)
    before = contents(tmp_path)
    assert not machorewrite.reorder(binary, order, **options)["changed"]
    assert contents(tmp_path) == before


def test_an_archive_finds_its_own_dsym(tmp_path):
    binary, dsym = debug_build(tmp_path)
    app = tmp_path / "App.xcarchive/Products/Applications/App.app"
    app.mkdir(parents=True)
    run_tool("llvm-strip-19", binary, "-o", app / "App")
    (app / "Info.plist").write_bytes(plistlib.dumps({"CFBundleExecutable": "App"}))
    own = shutil.copytree(dsym, tmp_path / "App.xcarchive/dSYMs/App.app.dSYM")
    remapping = own / "Contents/Resources" / f"{str(uuid_of(binary)).upper()}.plist"
    remapping.write_text("remapping")
    order = write_order(tmp_path, ["_work6", "_main", "_work2"])
    result = machorewrite.reorder(tmp_path / "App.xcarchive", order, address_map=tmp_path / "map.json", strict=True)
    assert_same_answers(binary, "arm64", dsym, own, tmp_path / "map.json")
    assert remapping.with_stem(result["images"][0]["slices"][0]["uuid"]).read_text() == "remapping"


def test_translate_goes_both_ways(tmp_path):
    binary = build.Variant("launch", "arm64", "ld64", "chained").path
    machorewrite.reorder(binary, build.CORPUS / "launch.order", output=tmp_path / "New", address_map=tmp_path / "map")
    old, new = (image_of(path).symbols["_window_draw"] + 8 for path in (binary, tmp_path / "New"))

    def translate(*arguments, **options):
        return CliRunner().invoke(commands, ["translate", str(tmp_path / "map"), *arguments], **options).stdout

    assert old != new
    assert translate(hex(new)) == f"{old:#x}\n"
    assert translate("--to", "rewritten", input=f"\ufeff{old:X},\r\n".encode()) == f"{new:#x}\n"
    assert translate("--load-address", "0x104000000", hex(new + 0x4000000)) == f"{old + 0x4000000:#x}\n"
    assert translate("0x900000000") == "?\n"


FORMAT_1 = {"format": "machorewrite address map", "version": 1, "images": [{
    "path": "App", "arch": "arm64", "base": 4096, "original_uuid": None, "rewritten_uuid": None,
    "ranges": [[0, 8192, 0], [8192, 16, 8256], [8208, 48, 8208]], "branches": [[8192, 8192]],
}]}  # fmt: skip


def test_format_1_keeps_opening(tmp_path):
    (tmp_path / "map").write_text(json.dumps(FORMAT_1))
    result = machorewrite.translate(tmp_path / "map", [8260, 8192, 8200, 8210])
    assert [row["translated"] for row in result["addresses"]] == [8196, 8192, None, 8210]


@pytest.mark.parametrize(
    ("text", "message"),
    [(json.dumps(FORMAT_1 | {"version": 3}), "Upgrade"), (json.dumps(FORMAT_1)[:99], "not a whole"), ("[]", "not a")],
)
def test_a_bad_map_is_refused(text, message, tmp_path):
    (tmp_path / "map").write_text(text)
    with pytest.raises(machorewrite.RewriteError, match=message):
        machorewrite.translate(tmp_path / "map", [1])
