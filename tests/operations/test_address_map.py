"""The address map accounts for every function, and gives no two bytes the same place."""

import random

import pytest

import machorewrite
from harness import image_of, link, write_order
from reordering import FORCES_A_SHIFT, each_cpu, filler, reorder
from symbolication import map_faults


def padded_program(folder, arch, generator):
    """Functions of mixed alignments, so that small ones are packed into the padding of others."""
    source = ".text\n"
    for index in range(40):
        source += f".p2align {generator.choice([2, 2, 4, 6, 8])}\n" + filler(
            f"f{index}", generator.choice([8, 12, 40]), arch
        )
    return link(folder / "program", {"program.s": source + filler("main", 8, arch)}, arch=arch, linker="lld")


@each_cpu
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.sweep(3)
def test_functions_that_are_packed_into_padding(arch, seed, shift, tmp_path, out):
    generator = random.Random(seed)
    binary = padded_program(tmp_path, arch, generator)
    order = write_order(tmp_path, [f"_f{index}" for index in generator.sample(range(40), 3 + 5 * seed)])
    job = FORCES_A_SHIFT if shift else {}
    machorewrite.apply(binary, order=order, output=out, address_map=tmp_path / "map", **job)
    assert not map_faults(tmp_path / "map", arch, binary, out)


@each_cpu
def test_a_first_function_that_stays_while_code_grows_below_it(arch, tmp_path, out):
    source = ".text\n.p2align 12\n" + "".join(filler(name, 16, arch) for name in ("first", "a", "b", "c", "main"))
    binary = link(tmp_path / "program", {"program.s": source}, arch=arch, linker="lld")
    reorder(binary, ["_b", "_a", "_first", "_main"], out, address_map=tmp_path / "map")
    before, after = image_of(binary).symbols, image_of(out).symbols
    assert after["_a"] < after["_first"] == before["_first"]
    assert not map_faults(tmp_path / "map", arch, binary, out)
