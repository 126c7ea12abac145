"""Bytes that move a piece at a time, to save memory, end up as if they had moved at once."""

from pathlib import Path

import numpy as np
import pytest

from harness import link
from machorewrite.image.model import Image
from reordering import MACROS, each_cpu, fillers, reorder


@pytest.fixture
def library(arch: str, tmp_path: Path) -> Path:
    source = MACROS + fillers("a", arch, 300) + ".subsections_via_symbols\n"
    return link(tmp_path / "library", {"library.s": source}, arch=arch, link_flags=["-dylib"])


@each_cpu
@pytest.mark.parametrize("count", [16, 1000, 1 << 20])
@pytest.mark.parametrize("state", ["read", "prepare_edit", "edit"])
def test_zeros_are_inserted_with_or_without_room(library: Path, count: int, state: str, monkeypatch) -> None:
    monkeypatch.setattr("machorewrite.image.model._COPY_BLOCK", 16 * 100)
    image = Image(memoryview(library.read_bytes()))
    first = len(image.command_bytes())
    expected = np.insert(image.data, first + 8, np.zeros(count, np.uint8))
    if state != "read":
        getattr(image, state)()
    image.insert_zeros(first + 8, count)
    assert image.data[first:].tobytes() == expected[first:].tobytes()


@each_cpu
@pytest.mark.parametrize("at_once", [1, 7])
def test_atoms_move_a_few_at_a_time(library: Path, at_once: int, out: Path, monkeypatch) -> None:
    order = [f"_a{number}" for number in np.random.default_rng(0).permutation(300)[:150]]
    reorder(library, order, out)
    expected = out.read_bytes()
    monkeypatch.setattr("machorewrite.edit.permute._ATOMS_AT_ONCE", at_once)
    reorder(library, order, out)
    assert out.read_bytes() == expected != library.read_bytes()
