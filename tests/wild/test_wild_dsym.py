"""Real dSYMs give the same answers after a reorder and after a shift."""

import random

import pytest

import machorewrite
from copied import copy_everything
from corpus import wild
from harness import image_of, write_order
from reordering import FORCES_A_SHIFT
from symbolication import assert_copies_are_described, complaints_about, frames, lost_locations, map_faults, translated

pytestmark = pytest.mark.wild
SAMPLES = 12_000


@pytest.mark.parametrize("move", ["reorder", "shift"])
@pytest.mark.parametrize(
    ("name", "arch"), [("expo-core-ios", "arm64"), ("detox-app-sim", "arm64"), ("detox-app-sim", "x86_64")]
)
def test_same_answers(name, arch, move, tmp_path):
    binary, old, new, address_map = wild.fetch(name), wild.fetch(f"{name}-dsym"), tmp_path / "dwarf", tmp_path / "map"
    image, generator = image_of(binary, arch), random.Random(1)
    half = generator.sample(image.function_starts, len(image.function_starts) // 2)
    job = {"order": write_order(tmp_path, map(hex, half))}
    if move == "shift":
        job = FORCES_A_SHIFT
    outputs = {"output": tmp_path / "out", "dsym_output": new, "address_map": address_map}
    machorewrite.apply(binary, archs=[arch], dsym=old, **job, **outputs)

    text = image.section("__text")
    addresses = range(text.address, text.address + text.size, 4 if arch == "arm64" else 1)
    addresses = generator.sample(addresses, min(SAMPLES, len(addresses)))
    pairs = [pair for pair in zip(addresses, translated(address_map, arch, addresses)) if pair[1] is not None]
    before, after = (frames(dsym, arch, side) for dsym, side in zip((old, new), zip(*pairs)))
    assert len(pairs) > 0.99 * len(addresses) and sum(answer[0][2] > 0 for answer in before) > len(pairs) // 4
    assert before == after
    assert not complaints_about(new) - complaints_about(old)
    assert not lost_locations(old, new, arch, address_map)
    assert not map_faults(address_map, arch, binary, tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "arch"),
    [("crypto-arm64", "arm64"), ("dav1d-arm64", "arm64"), ("ninja-fat", "x86_64"), ("gssapi-x86-64", "x86_64")],
)
def test_the_map_covers_code_with_much_padding(name, arch, tmp_path, out):
    binary = wild.fetch(name)
    starts = image_of(binary, arch).function_starts
    order = write_order(tmp_path, map(hex, random.Random(1).sample(starts, len(starts) // 10)))
    machorewrite.reorder(binary, order, archs=[arch], output=out, address_map=tmp_path / "map")
    assert not map_faults(tmp_path / "map", arch, binary, out)


@pytest.mark.parametrize(
    ("name", "arch", "seed"),
    [("expo-core-ios", "arm64", 1), ("expo-core-ios", "arm64", None), ("detox-app-sim", "x86_64", None)],
)
def test_copies_give_the_same_answers(name, arch, seed, tmp_path):
    binary, old, new = wild.fetch(name), wild.fetch(f"{name}-dsym"), tmp_path / "dwarf"
    copies = copy_everything(binary, tmp_path, arch, seed, dsym=old, dsym_output=new)
    assert copies["functions"] > 0.9 * len(image_of(binary, arch).function_starts)
    print(assert_copies_are_described(binary, arch, old, new, tmp_path / "map.json", old_body_step=27), "addresses")
