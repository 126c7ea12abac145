"""The table of x86_64 forms must read every encoding as capstone does."""

from dataclasses import fields

import numpy as np
import pytest

from corpus import wild
from harness import image_of
from machorewrite.arch.x86_64 import disassembly

BASE, ROOM = 0x1_0000_0000, 24
MAPS = ["", "0f", "0f38", "0f3a"]
PREFIXES = ["", "66", "f2", "f3", "f0", "65", "662e", "6666666666662e", "666666666666662e", "67", "66f2", "2e"]
# In a pattern, x is a random nibble. VEX's last byte is tried with its register field unused, too.
LEGACY = [prefix + rex + space for prefix in PREFIXES for rex in ("", "4x") for space in MAPS]
VEX = [head + last for head in ("c5", "c4x1", "c4x2", "c4x3") for last in ("xx", "7x", "fx")]


def disagreements(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[str]:
    ways = (disassembly._decode_by_forms, disassembly._decode_by_capstone)
    ours, theirs = (decode(data, starts, BASE + starts, BASE + ends) for decode in ways)
    wrong = np.setxor1d(ours.address, theirs.address).tolist()
    _, left, right = np.intersect1d(ours.address, theirs.address, return_indices=True)
    for column in fields(ours):
        wrong += ours.address[left][getattr(ours, column.name)[left] != getattr(theirs, column.name)[right]].tolist()
    return [data[address - BASE :][:15].tobytes().hex(" ") for address in sorted(set(wrong))]


def encodings(pattern: str, modrms: np.ndarray, seed: int) -> np.ndarray:
    """One row for each opcode with each of its ModRM bytes, and random bytes after them."""
    rows = np.random.default_rng(seed).integers(0, 256, (modrms.size, ROOM), np.uint8)
    fixed = np.frombuffer(bytes.fromhex(pattern.replace("x", "0")), np.uint8)
    free = np.frombuffer(bytes.fromhex("".join("f" if digit == "x" else "0" for digit in pattern)), np.uint8)
    rows[:, : len(fixed)] = rows[:, : len(fixed)] & free | fixed
    rows[:, len(fixed)], rows[:, len(fixed) + 1] = np.repeat(np.arange(256), modrms.shape[1]), modrms.ravel()
    return rows


def check(rows: np.ndarray, pattern: str) -> None:
    starts = np.arange(len(rows)) * ROOM
    # Room for nearly any operands, and little for more instructions.
    assert disagreements(rows.ravel(), starts, starts + len(pattern) // 2 + 11)[:20] == []


@pytest.mark.sweep(100)
@pytest.mark.parametrize("pattern", LEGACY + VEX)
def test_every_opcode_with_every_modrm(pattern: str) -> None:
    check(encodings(pattern, np.tile(np.arange(256), (256, 1)), 0), pattern)


@pytest.mark.parametrize("pattern", [pattern for pattern in LEGACY[:56] if "0f3" not in pattern] + VEX)
def test_every_opcode_with_some_modrms(pattern: str) -> None:
    check(encodings(pattern, np.random.default_rng(1).integers(0, 256, (256, 6)), 2), pattern)


def test_ranges_that_end_anywhere_even_with_the_data() -> None:
    random = np.random.default_rng(3)
    data, starts = random.integers(0, 256, 100_000, np.uint8), np.arange(0, 100_000, 10)
    assert disagreements(data, starts, starts + random.integers(0, 11, len(starts))) == []
    whole = bytes.fromhex("90 66 66 2e 0f 1f 84 00 00 00 00 00")
    for size in range(1, len(whole) + 1):
        assert disagreements(np.frombuffer(whole[:size], np.uint8), np.array([0]), np.array([size])) == []


@pytest.mark.wild
@pytest.mark.parametrize("name", ["crypto-x86-64", "jpeg-x86-64", "swift-concurrency-sim", "zstd-x86-64"])
def test_real_code(name: str) -> None:
    image = image_of(wild.fetch(name), "x86_64")
    text = image.section("__text")
    data = np.frombuffer(image.data, np.uint8, text.size, text.address - image.base)
    for block in range(0, len(data), 1 << 20):
        # Decoding stops at data, so it starts again often.
        starts = np.arange(block, min(block + (1 << 20), len(data)), 512)
        assert disagreements(data, starts, np.minimum(starts + 512, len(data)))[:20] == []
