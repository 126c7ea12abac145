"""`verify` on binaries that other people built, untouched and after each pass. Run with `make test-wild`."""

import random
from pathlib import Path

import pytest

import machorewrite
from corpus import wild
from harness import image_of, slices_of, write_order
from verifying import faults
from wild.test_wild import REFUSALS, archs_of, each_binary, first_function, original, out

__all__ = ["original", "out"]
pytestmark = pytest.mark.wild


def accepted_by(job: str) -> pytest.MarkDecorator:
    return each_binary(without=("dsym", *(name for refused, name in REFUSALS if refused == job)))


@each_binary()
def test_untouched_and_signed(entry: wild.Entry, original: Path, out: Path) -> None:
    assert faults(original) == []
    machorewrite.sign(original, output=out)
    assert faults(original, out) == []


@each_binary(without=("dsym", "classic", "appended-data"))
def test_converted(entry: wild.Entry, original: Path, out: Path) -> None:
    for form in "chained", "opcodes":
        machorewrite.convert(original, form, output=out)
        assert faults(original, out) == []


@accepted_by("inject")
def test_injected(entry: wild.Entry, original: Path, out: Path) -> None:
    for arch in archs_of(original):
        machorewrite.inject(original, [hex(first_function(original, arch))], archs=[arch], output=out)
        assert faults(original, out, archs=(arch,)) == []


@accepted_by("reorder")
def test_reordered(entry: wild.Entry, original: Path, out: Path) -> None:
    for arch in archs_of(original):
        starts = list(image_of(original, arch).function_starts)
        order = write_order(out.parent, map(hex, random.Random(1).sample(starts, len(starts) // 10 + 1)))
        machorewrite.reorder(original, order, archs=[arch], output=out)
        assert slices_of(out)[arch] != slices_of(original)[arch]
        assert faults(original, out, archs=(arch,)) == []
