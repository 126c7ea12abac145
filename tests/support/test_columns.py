"""Searches over columns agree with bisect, on both sides of the size where the method changes."""

from bisect import bisect_left, bisect_right

import numpy as np
import pytest

from machorewrite.support import columns
from machorewrite.support.columns import among, covering, find, ints

LOWEST, HIGHEST = -(2**63), 2**63 - 1


@pytest.mark.parametrize(("count", "uses_index"), [(5, False), (3000, False), (300, True)])
@pytest.mark.parametrize(
    "ends", [[], [LOWEST], [HIGHEST], [LOWEST, HIGHEST], [-(2**59), 2**59 - 1], [-(2**61), 2**61 - 1]]
)
@pytest.mark.parametrize("spread", [100, 5000, 2**20, 2**40])
def test_searches_agree_with_bisect(count, uses_index, ends, spread, monkeypatch):
    monkeypatch.setattr(columns, "_USES_INDEX", uses_index)
    monkeypatch.setattr(columns, "_FEW_STARTS", 100)
    monkeypatch.setattr(columns, "_FEW_WANTED", 1000)
    chance = np.random.default_rng(count)
    keys = sorted([*chance.integers(-spread, spread, count).tolist(), *ends])
    wanted = [*chance.integers(-2 * spread, 2 * spread, 20 * count).tolist(), *keys, LOWEST, HIGHEST]
    present = set(keys)
    assert covering(ints(keys), ints(wanted)).tolist() == [bisect_right(keys, value) - 1 for value in wanted]
    assert find(ints(keys), ints(wanted)).tolist() == [bisect_left(keys, v) if v in present else -1 for v in wanted]
    assert among(ints(wanted), ints(keys)).tolist() == [value in present for value in wanted]
