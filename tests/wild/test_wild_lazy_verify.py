"""`verify` raises no false alarm on a real binary in which every library that can be is made lazy."""

import random
from pathlib import Path

import pytest

import machorewrite
from corpus import wild
from harness import image_of, slices_of, uuid_of, write_order
from machorewrite.analysis.library_uses import uses_of
from machorewrite.edit.lazy import make_lazy
from machorewrite.image.model import Image
from machorewrite.image.writer import write_image
from verifying import faults
from wild.test_wild import REFUSALS, each_binary, original, out

__all__ = ["original", "out"]
pytestmark = pytest.mark.wild


@each_binary(without=("dsym", "classic", "appended-data"))
def test_every_library_that_can_be_lazy(entry: wild.Entry, original: Path, out: Path) -> None:
    """The libraries are not at hand, so this goes beneath the command and its checks of them."""
    before, after, has_any = out.with_name("before"), out, False
    may_reorder = ("reorder", entry.name) not in REFUSALS
    for arch, data in slices_of(original).items():
        image = Image(memoryview(data)) if arch in ("arm64", "x86_64") else None
        found = uses_of(image, range(1, len(image.libraries) + 1), lambda *_: None) if image else {}
        if not (free := [uses for uses in found.values() if not uses.blockers]):
            continue
        make_lazy(image, free)
        before.write_bytes(data)
        after.write_bytes(write_image(image, None))
        assert len(image_of(after).dependencies) == len(image_of(before).dependencies) - len(free)
        assert faults(before, after) == []
        if may_reorder:
            starts = image_of(after).function_starts
            shuffled = random.Random(0).sample(starts, len(starts))
            order = write_order(out.parent, [f"# uuid: {uuid_of(after)}", *map(hex, shuffled)])
            machorewrite.reorder(after, order, sign=False)
            assert faults(before, after) == []
        has_any = True
    if not has_any:
        pytest.skip("no library can be lazy")
