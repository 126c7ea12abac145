"""The rules that GCC wrote hold at every instruction of a copy of random blocks."""

import pytest

from copied import copied_places, copy_everything, frame_rules
from corpus import wild

pytestmark = pytest.mark.wild


def test_same_rules(tmp_path):
    binary = wild.fetch("gfortran-arm64")
    copy_everything(binary, tmp_path, "arm64", seed=1)
    old, new = zip(*copied_places(tmp_path / "map.json"), *copied_places(tmp_path / "map.json", "added"))
    before = frame_rules(binary, old)
    assert len(set(before)) > 1000 and before == frame_rules(tmp_path / "New", new)
    print(len(old), "addresses")
