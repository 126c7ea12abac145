"""`resolve-weak` on a large C++ program."""

import pytest

import machorewrite
from corpus import wild
from harness import complaints, read_slots
from loader.fixups import ORDINAL_WEAK

pytestmark = pytest.mark.wild


def test_node_loses_nearly_all_its_weak_lookups(tmp_path):
    node, out = wild.fetch("node-arm64"), tmp_path / "node"
    machorewrite.resolve_weak(node, output=out, verify=True)
    before, after = ({s.symbol for s in read_slots(path).values() if s.ordinal == ORDINAL_WEAK} for path in (node, out))
    assert len(after) <= 0.05 * len(before) and "__Znwm" in after
    assert complaints(out) == complaints(node)
    out.unlink()
