"""Helpers for tables kept as NumPy columns. Addresses are int64 throughout, so that differences keep their sign."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import searches
from .compiled import is_compiled

Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Octets: TypeAlias = NDArray[np.uint8]
Column: TypeAlias = NDArray[Any]
Buffer: TypeAlias = bytes | bytearray | memoryview
_USES_INDEX = is_compiled(searches.__name__)
_FEW_STARTS, _FEW_WANTED, _STARTS_PER_WANTED = (8, 200, 16) if _USES_INDEX else (100, 50_000, 2)
"""Up to these, a table of the starts costs more than it saves."""
_CROWDED = -3
_BLOCK = 1 << 17
"""Rows to work on at once: few enough for the cache, and enough that threads seldom swap the interpreter's lock."""


def ints(values: ArrayLike = ()) -> Ints:
    return np.asarray(values, dtype=np.int64)


def joined(parts: list[Column]) -> Ints:
    return np.concatenate([ints(), *parts], dtype=np.int64)


def octets(data: Buffer) -> Octets:
    return np.frombuffer(data, np.uint8)


def at_every_byte(data: Octets, dtype: str) -> Column:
    """A view whose element i is the value that starts at byte i, for unaligned gathers and scatters."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray((count,), dtype, data.data, strides=(1,))


def indexed(data: Octets, dtype: str, offsets: Ints) -> tuple[Column, Ints]:
    """A view of the data, and the rows of it that start at the offsets. Aligned ones are twice as quick to reach."""
    width = np.dtype(dtype).itemsize
    if np.bitwise_or.reduce(offsets, axis=None) % width:
        return at_every_byte(data, dtype), offsets
    return data[: len(data) // width * width].view(dtype), offsets >> width.bit_length() - 1


def blocks(count: int, size: int = _BLOCK) -> list[slice]:
    return [slice(at, at + size) for at in range(0, count, size)]


def is_same(one: Buffer, other: Buffer) -> bool:
    """Quicker than memoryview's own test, and it needs no mask as long as a file."""
    left, right = octets(one), octets(other)
    return len(left) == len(right) and all(np.array_equal(left[at], right[at]) for at in blocks(len(left), 4 * _BLOCK))


def blockwise(function: Callable[[Ints], Ints], values: Ints) -> Ints:
    """For a function of each row alone. Its temporary columns stay small, and so need no fresh pages."""
    if len(values) <= _BLOCK:
        return function(values)
    out = np.empty(len(values), np.int64)
    for rows in blocks(len(values)):
        out[rows] = function(values[rows])
    return out


def distinct(values: Column) -> Column:
    """Sorted and without repeats. Much quicker than `np.unique`, which hashes."""
    ordered = values if (values[1:] >= values[:-1]).all() else np.sort(values)
    return ordered[run_starts(ordered)]


def first_rows(values: Column) -> Ints:
    """The row at which each value first appears, ascending."""
    return np.sort(np.unique(values, return_index=True)[1])


def median(values: Ints) -> int:
    """Rounded down. `np.median` would import `numpy.ma`."""
    middle = [(len(values) - 1) // 2, len(values) // 2]
    return sum(np.partition(values, middle)[middle].tolist()) // 2


def run_starts(*columns: Column) -> Mask:
    """True for each row that differs from the one before it."""
    starts = np.ones(len(columns[0]), bool)
    starts[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return starts


def find(keys: Ints, wanted: Ints) -> Ints:
    """The position of each wanted value among the sorted keys, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    position = np.minimum(covering(keys, wanted - 1) + 1, len(keys) - 1)
    position[wanted == keys[0]] = 0  # Taking 1 from the lowest int64, which is a real addend, wraps around.
    return np.where(keys[position] == wanted, position, -1)


def among(wanted: Ints, keys: Ints) -> Mask:
    """Whether each wanted value is one of the sorted keys."""
    return keys[covering(keys, wanted)] == wanted if len(keys) else np.zeros(len(wanted), bool)


def covering(starts: Ints, wanted: Ints) -> Ints:
    """The position of the last of the sorted starts at or below each wanted value, or -1."""
    return Starts(starts).covering(wanted)


class Starts:
    """Sorted numbers to search, maybe many times."""

    def __init__(self, starts: Ints) -> None:
        self._starts = starts
        self._table: Callable[[Ints], Ints] | None = None

    def covering(self, wanted: Ints) -> Ints:
        starts = self._starts
        if not self._table:
            is_few = len(starts) < _FEW_STARTS or len(wanted) < max(len(starts) // _STARTS_PER_WANTED, _FEW_WANTED)
            if is_few or not -(1 << 59) <= starts[0] <= starts[-1] < 1 << 59:
                return np.searchsorted(starts, wanted, "right") - 1
            if _USES_INDEX:
                self._table = partial(_covering_by, searches.Index(np.ascontiguousarray(starts, np.int64).data))
            else:
                self._table = partial(blockwise, _Buckets(starts).covering)
        return self._table(wanted)


def _covering_by(index: searches.Index, wanted: Ints) -> Ints:
    rows = np.empty(len(wanted), np.int64)
    index.cover(np.ascontiguousarray(wanted, np.int64).data, rows.data)
    return rows


class _Buckets:
    """A binary search misses the cache at every step. A table of equal ranges of values misses it once.

    `(entry + value) >> shift` is the answer, since a bucket's one start makes that sum carry. For a bucket with several
    starts it is `_CROWDED` less the row before them.
    """

    def __init__(self, starts: Ints) -> None:
        self._starts, self._origin = starts, int(starts[0]) - 1
        offset, row = starts - self._origin, np.arange(len(starts))
        self._shift = shift = (int(offset[-1]) // (4 * len(starts))).bit_length()
        bucket = offset >> shift
        self._table = np.repeat(row - 1 << shift, np.diff(bucket, prepend=-1))
        self._table -= np.arange(len(self._table)) << shift
        self._table[bucket] = (row << shift) - offset
        first = np.flatnonzero(run_starts(bucket))
        count = np.diff(first, append=len(starts))
        first = first[count > 1]
        self._table[bucket[first]] = _CROWDED - (first - 1) - bucket[first] << shift
        self._steps = [1 << bit for bit in reversed(range(int(count.max()).bit_length()))]

    def covering(self, wanted: Ints) -> Ints:
        starts = self._starts
        offset = wanted.clip(self._origin, starts[-1])
        offset -= self._origin
        rows = self._table.take(offset >> self._shift)
        rows += offset
        rows >>= self._shift
        if len(crowded := np.flatnonzero(rows < -1)):
            row, value = _CROWDED - rows[crowded], wanted[crowded]
            for step in self._steps:
                row += step * (starts.take(row + step, mode="clip") <= value)
            rows[crowded] = np.minimum(row, len(starts) - 1)
        return rows


def within(values: Ints, starts: Ints, ends: Ints) -> Mask:
    """Whether each address lies in one of the sorted, disjoint ranges."""
    return values < np.append(ends, 0)[covering(starts, values)]


def latest(mask: Mask) -> Ints:
    """For each row, the nearest true row at or before it, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1))


def offsets_of(sizes: Column) -> Ints:
    """Where each item starts when they are laid end to end."""
    return np.cumsum(sizes, dtype=np.int64) - sizes


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """One row per counted item: the row that it came from, and its position within that row."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - offsets_of(counts)[owner]


def spans(size: int, firsts: Ints, ends: Ints) -> Mask:
    """A mask that is true from each first position up to, and excluding, its end."""
    return np.cumsum(np.bincount(firsts, minlength=size + 1) - np.bincount(ends, minlength=size + 1))[:size] > 0


def signed(values: Ints, bits: int | Ints) -> Ints:
    """The low bits of each value, as two's complement."""
    return values << (64 - bits) >> (64 - bits)


def fits(values: Ints, bits: int) -> Mask:
    return signed(values, bits) == values


def round_up(value: int, alignment: int) -> int:
    return value + -value % alignment


def padded(data: Buffer, alignment: int = 8) -> Buffer:
    return bytes(data) + bytes(-len(data) % alignment) if len(data) % alignment else data
