"""Finds, among one build's functions, those that another build's fingerprints describe. It guesses, and may be wrong.

Each round gathers a few candidates for every open fingerprint and scores them in bits of evidence. Functions keep their
order from one link to the next, so what one round settles tells the next where to look. The bar drops as it goes.
"""

import numpy as np

from ..support.columns import Column, Ints, Mask, distinct, expand, ints, joined, run_starts
from ..support.records import record
from .fingerprints import SKETCH

# For each round: the least score, and the least lead over the next best candidate.
_ROUNDS = ((24, 8), (18, 4), (14, 1), (12, 0))
_NEAREST_OF_A_KIND, _AROUND, _GUIDES = 2, 2, 2
_ROW_BITS = 30
_BATCH = 1 << 13


class _Index:
    """The functions by one field, and then by position."""

    def __init__(self, values: Column) -> None:
        self._values = ints(values)
        self._keys = np.sort(self._values << _ROW_BITS | np.arange(len(values)))
        first = np.flatnonzero(run_starts(self._keys >> _ROW_BITS))
        count = np.diff(first, append=len(values))
        self._bits = np.empty(len(values), np.float32)
        self._bits[self._keys & (1 << _ROW_BITS) - 1] = np.repeat(np.log2(len(values) / count), count)
        self._bits[values == 0] = 0

    def near(self, values: Column, rows: Ints, each_way: int) -> Ints:
        """For each value, the functions with it that are closest to a row. -1 fills the rest."""
        at = np.searchsorted(self._keys, ints(values) << _ROW_BITS | rows.clip(0, len(self._keys)))
        keys = self._keys.take(at[:, None] + np.arange(-each_way, each_way), mode="clip")
        is_hit = (keys >> _ROW_BITS == values[:, None]) & (values != 0)[:, None]
        return np.where(is_hit, keys & (1 << _ROW_BITS) - 1, -1)

    def evidence(self, values: Column, rows: Ints) -> Column:
        """The rarer a shared value, the more it says."""
        return self._bits[rows] * (self._values[rows] == values)


def _fields(prints: Column) -> dict[str, Column]:
    single = {name: prints[name] for name in ("shape", "content", "callees", "mention")}
    paired = {f"{name}{side}": prints[name][:, side] for name in ("caller", "neighbour") for side in range(2)}
    return {name: np.ascontiguousarray(column) for name, column in (single | paired).items()}


@record
class Namesakes:
    """Fingerprints whose function has one of a few names' places. Both columns ascend together."""

    wanted: Ints
    row: Ints


def match(wanted: Column, found: Ints, namesakes: Namesakes, own: Column, is_free: Mask) -> Ints:
    """The row of `own` for each wanted fingerprint, or -1. `found` has those that are known already."""
    matcher = _Matcher(wanted, namesakes, own)
    found, is_free = found.copy(), is_free.copy()
    for least, lead in _ROUNDS:
        is_free[found[found >= 0]] = False
        if not len(unsettled := np.flatnonzero(found < 0)):
            break
        expected = _expected_rows(ints(wanted["position"]), found)
        batches = np.array_split(unsettled, -(-len(unsettled) // _BATCH))
        scored = [matcher.scored(batch, expected[batch], is_free, least - lead) for batch in batches]
        number, row, score = map(np.concatenate, zip(*scored))
        _settle(number, row, score, least, lead, found)
    return found


class _Matcher:
    def __init__(self, wanted: Column, namesakes: Namesakes, own: Column) -> None:
        self._wanted, self._namesakes, self._wanted_fields = wanted, namesakes, _fields(wanted)
        self._indexes = {name: _Index(column) for name, column in _fields(own).items()}
        self._sizes = own["size"].astype(np.float32), wanted["size"].astype(np.float32)
        self._sketches = np.ascontiguousarray(own["sketch"]), np.ascontiguousarray(wanted["sketch"])
        self._signposted = np.full((len(wanted), 2), -1)
        """Where each of a fingerprint's landmarks says that it is."""
        for side, way in enumerate((1, -1)):
            row = self._indexes["content"].near(wanted["landmark"][:, side], ints(wanted["position"]), 1).max(axis=1)
            self._signposted[:, side] = np.where(row >= 0, row + way * ints(wanted["steps"][:, side]), -1)

    def scored(self, numbers: Ints, expected: Ints, is_free: Mask, least: float) -> tuple[Ints, Ints, Column]:
        """Each fingerprint's candidates. `expected` has a column for each guide."""
        places = np.hstack([self._signposted[numbers], expected])
        centre = np.where(expected[:, 0] >= 0, expected[:, 0], places.max(axis=1))
        centre = np.where(centre >= 0, centre, self._wanted["position"][numbers])
        columns = [
            index.near(self._wanted_fields[name][numbers], centre, _NEAREST_OF_A_KIND)
            for name, index in self._indexes.items()
            if not name.startswith("neighbour")
        ]
        columns += [np.where(places >= 0, places + step, -1) for step in range(-_AROUND, _AROUND + 1)]
        rows = np.sort(np.hstack(columns), axis=1)
        is_new = (rows >= 0) & (rows < len(is_free)) & (rows != np.roll(rows, 1, axis=1))
        which, row = np.nonzero(is_new)[0], rows[is_new]

        low, high = (np.searchsorted(self._namesakes.wanted, numbers, side) for side in ("left", "right"))
        named, index = expand(high - low)
        is_open = (high == low)[which]
        which, row = joined([which[is_open], named]), joined([row[is_open], self._namesakes.row[low[named] + index]])
        which, row = which[is_free[row]], row[is_free[row]]
        score = self._likeness(numbers[which], row) + _closeness(places[which], row) + 8 * (high > low)[which]
        return numbers[which][score >= least], row[score >= least], score[score >= least]

    def _likeness(self, number: Ints, row: Ints) -> Column:
        bits = {name: index.evidence(self._wanted_fields[name][number], row) for name, index in self._indexes.items()}
        sizes = self._sizes[0][row], self._sizes[1][number]
        ratio = np.minimum(*sizes) / np.maximum(*sizes)
        alike = (self._sketches[0][row] == self._sketches[1][number]).sum(axis=1, dtype=np.float32) / SKETCH
        # Each of the three hashes includes the one before it.
        same = np.maximum(np.maximum(bits["shape"], bits["content"]), bits["callees"])
        same += 1.5 * ((bits["content"] > 0).astype(np.float32) + (bits["callees"] > 0))
        return (
            np.maximum(same, bits["mention"] * 0.75)
            + 8 * alike
            + 8 * (ratio - 1)
            + 0.4 * (bits["caller0"] + bits["caller1"])
            + 0.3 * (bits["neighbour0"] + bits["neighbour1"])
        )


def _closeness(places: Ints, row: Ints) -> Column:
    distance = np.abs(places - row[:, None]).astype(np.float32)
    return (np.maximum(3 - 0.4 * np.log2(1 + 4 * distance), 0) * (places >= 0)).sum(axis=1)


def _expected_rows(position: Ints, found: Ints) -> Ints:
    """Where each would be if it had moved as far as its nearest settled neighbours on either side. -1 if unknown."""
    settled = np.flatnonzero(found >= 0)
    if not len(settled):
        return np.full((len(position), 2 * _GUIDES), -1)
    settled = settled[np.argsort(position[settled], kind="stable")]
    steps = ints([step for away in range(_GUIDES) for step in (-1 - away, away)])
    guide = settled.take(np.searchsorted(position[settled], position)[:, None] + steps, mode="clip")
    return np.maximum(position[:, None] + found[guide] - position[guide], 0)


def _settle(number: Ints, row: Ints, score: Column, least: float, lead: float, found: Ints) -> None:
    """Pairs each fingerprint with its best candidate, unless another fingerprint has a better claim on that."""
    order = np.argsort(-score, kind="stable")
    order = order[np.argsort(number[order], kind="stable")]
    number, row, score = number[order], row[order], score[order]
    while len(number):
        is_best = run_starts(number)
        rival = np.where(np.roll(is_best, -1), -np.inf, np.roll(score, -1))
        best = np.flatnonzero(is_best & (score >= least) & (score - rival >= lead))
        best = best[np.argsort(-score[best], kind="stable")]
        best = best[np.unique(row[best], return_index=True)[1]]
        found[number[best]] = row[best]
        if lead or not len(best):
            return
        is_left = (found[number] < 0) & ~np.isin(row, distinct(row[best]))
        number, row, score = number[is_left], row[is_left], score[is_left]
