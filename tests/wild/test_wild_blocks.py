"""`instrument --blocks` on binaries that other people built. Run with `make test-wild`."""

from pathlib import Path

import pytest

import machorewrite
from corpus import wild
from harness import complaints
from verifying import faults
from wild.test_wild import each_binary, original, out

__all__ = ["original", "out"]
pytestmark = pytest.mark.wild


@each_binary("asm", without=("x86_64", "large", "openblas-arm64"))
def test_hooks_in_assembly_are_proved(entry: wild.Entry, original: Path, out: Path) -> None:
    result = machorewrite.instrument(original, blocks=True, output=out)["images"][0]["slices"][0]["instrument"]
    assert result["blocks"]["hooked"] > 5 * result["hooked"] > 4 * result["functions"]
    assert faults(original, out) == []
    assert complaints(out).keys() <= complaints(original).keys()
