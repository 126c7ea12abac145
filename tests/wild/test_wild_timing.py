"""`instrument --time` on binaries that other people built. Run with `make test-wild`."""

from pathlib import Path

import pytest

import machorewrite
from corpus import wild
from harness import complaints
from machorewrite.checker.readers import Binary, Side
from machorewrite.checker.readers.container import read_slices
from machorewrite.checker.readers.loads import load_sites
from verifying import faults
from wild.test_wild import each_binary, original, out

__all__ = ["original", "out"]
pytestmark = pytest.mark.wild


def load_methods(path: Path) -> dict[str, tuple[list[int], set[int]]]:
    """For each slice, where its +load methods lead, and its function starts."""
    sides = {piece.arch: Side(Binary(piece)) for piece in read_slices(path.read_bytes()) if piece.is_supported}
    return {arch: ([load.target for load in load_sites(side)], set(side.binary.starts)) for arch, side in sides.items()}


@each_binary("objc")
def test_every_load_is_timed(entry: wild.Entry, original: Path, out: Path) -> None:
    result = machorewrite.instrument(original, time=True, output=out)
    before, after = load_methods(original), load_methods(out)
    for piece in (piece for piece in result["images"][0]["slices"] if "instrument" in piece):
        (old, old_starts), (new, new_starts) = before[piece["arch"]], after[piece["arch"]]
        assert piece["instrument"]["timed"]["load_methods"] == len(old) == len(new)
        # The added functions come first.
        assert set(new) <= set(sorted(new_starts)[: len(new_starts) - len(old_starts)])
    assert faults(original, out) == []
    assert complaints(out).keys() <= complaints(original).keys()
