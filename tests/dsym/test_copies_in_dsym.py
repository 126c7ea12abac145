"""A copy has the function, lines, inlined frames and variables of its original."""

import json

import pytest

import machorewrite
from copied import copied_places, copy_everything
from debug_builds import DSYMUTIL, build_with_the_compilers_own_dwarf, debug_build
from harness import image_of, run_tool, write_order
from reordering import FORCES_A_SHIFT, bytes_at
from symbolication import assert_copies_are_described, frames, translated


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("arch", "dwarf", "linker", "seed"),
    [("arm64", 4, "ld64", 1), ("arm64", 5, "lld", 2), ("arm64", 2, "lld", None), ("x86_64", 5, "lld", None)],
)
def test_every_copied_address_gets_the_same_answer(arch, dwarf, linker, seed, tmp_path):
    binary, dsym = debug_build(tmp_path, arch, dwarf, linker)
    copy_everything(binary, tmp_path, arch, seed, dsym=dsym, dsym_output=tmp_path / "New.dSYM", strict=True)
    assert_copies_are_described(binary, arch, dsym, tmp_path / "New.dSYM", tmp_path / "map.json")


@pytest.mark.sweep
def test_lists_by_index(tmp_path):
    binary, dsym = build_with_the_compilers_own_dwarf(tmp_path, "arm64")
    copy_everything(binary, tmp_path, "arm64", 3, dsym=dsym, dsym_output=tmp_path / "New.dSYM")
    assert_copies_are_described(binary, "arm64", dsym, tmp_path / "New.dSYM", tmp_path / "map.json")


@pytest.mark.sweep
def test_a_shift_in_the_same_run(tmp_path):
    binary, dsym = debug_build(tmp_path)
    copy_everything(binary, tmp_path, "arm64", 1, dsym=dsym, dsym_output=tmp_path / "New.dSYM", **FORCES_A_SHIFT)
    assert_copies_are_described(binary, "arm64", dsym, tmp_path / "New.dSYM", tmp_path / "map.json")


def test_a_later_dsymutil_gives_only_names_and_is_warned_of(tmp_path, out):
    binary, dsym = debug_build(tmp_path)
    order, address_map = write_order(tmp_path, ["_work1"]), tmp_path / "map"
    [warning] = machorewrite.reorder(binary, order, copy=True, output=out, address_map=address_map)["warnings"]
    assert "no lines for its copies" in warning
    run_tool(DSYMUTIL, out, "-o", tmp_path / "New.dSYM")
    old, new = copied_places(address_map)[2]
    in_copy, in_old_body = frames(tmp_path / "New.dSYM", "arm64", [new, *translated(address_map, "arm64", [old])])
    assert in_copy == [("work1", "", 0, 0)] and [in_old_body] == frames(dsym, "arm64", [old])


@pytest.mark.sweep
def test_a_later_shift_takes_the_copies_along(tmp_path):
    binary, dsym = debug_build(tmp_path)
    copy_everything(binary, tmp_path, "arm64", 1, dsym=dsym, dsym_output=tmp_path / "New.dSYM")
    old, new = zip(*copied_places(tmp_path / "map.json"))
    machorewrite.apply(tmp_path / "New", dsym=tmp_path / "New.dSYM", address_map=tmp_path / "next", **FORCES_A_SHIFT)
    assert json.loads((tmp_path / "next").read_text())["version"] == 1, "an older release can read it"
    shifted = translated(tmp_path / "next", "arm64", new)
    assert shifted != list(new) and frames(tmp_path / "New.dSYM", "arm64", shifted) == frames(dsym, "arm64", old)


def test_translate_leads_from_a_copy_to_the_same_instruction(tmp_path):
    binary, _ = debug_build(tmp_path)
    copy_everything(binary, tmp_path, "arm64", 1)
    assert json.loads((tmp_path / "map.json").read_text())["version"] == 2
    before, after = image_of(binary), image_of(tmp_path / "New")
    text, copies = before.section("__text"), after.section("__text_copies")
    addresses = range(copies.address, copies.address + copies.size, 4)
    found = [row["translated"] for row in machorewrite.translate(tmp_path / "map.json", addresses)["addresses"]]
    pairs = [(old, new) for old, new in zip(found, addresses) if any(bytes_at(after, new, 4))]
    assert all(text.address <= old < text.address + text.size for old, _ in pairs)
    assert sum(bytes_at(before, old, 4) == bytes_at(after, new, 4) for old, new in pairs) > len(pairs) // 2


FORMAT_2 = {"format": "machorewrite address map", "version": 2, "images": [{
    "path": "App", "arch": "arm64", "base": 4096, "original_uuid": None, "rewritten_uuid": None,
    "ranges": [[8192, 64, 8192]], "branches": [], "copies": [[8200, 8, 5000]], "added": [[8204, 8, 5008]],
}]}  # fmt: skip


def test_format_2_keeps_opening(tmp_path):
    (tmp_path / "map").write_text(json.dumps(FORMAT_2))
    result = machorewrite.translate(tmp_path / "map", [5000, 5004, 5008, 5015, 5016, 8200])
    assert [row["translated"] for row in result["addresses"]] == [8200, 8204, 8204, 8204, None, 8200]
    assert translated(tmp_path / "map", "arm64", [8200]) == [8200], "the old body is still there"
