"""Columns of addresses, and the variable-length numbers that tables store them as."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Column: TypeAlias = NDArray[Any]
NOTHING = -1
_MORE, _DIGITS, _SIGN = 0x80, 0x7F, 0x40
_LONGEST_NUMBER = 70


def column(values: Iterable[int] = ()) -> Column:
    return np.fromiter(values, np.int64)


def joined(parts: Iterable[Column]) -> Column:
    return np.concatenate([column(), *parts])


def signed(value: Any, bits: int) -> Any:
    sign = 1 << (bits - 1)
    return ((value & (2 * sign - 1)) ^ sign) - sign


def runs(starts: Column, counts: Column) -> Column:
    """Every index of every run, end to end."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def holder(starts: Column, ends: Column, addresses: Column) -> Column:
    """Which of these sorted ranges holds each address, or NOTHING."""
    if not len(starts):
        return np.full(len(addresses), NOTHING)
    index = np.searchsorted(starts, addresses, "right")
    index -= 1
    index[addresses >= ends[index]] = NOTHING
    return index


def position(ordered: Column, values: Column) -> Column:
    if not len(ordered):
        return np.full(len(values), NOTHING)
    index = np.searchsorted(ordered, values, "right")
    index -= 1
    index[ordered[index] != values] = NOTHING
    return index


def distinct(*parts: Column) -> Column:
    """Sorted. NumPy's own set operations hash, which takes several times as long."""
    values = joined(parts)
    values.sort()
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


def among(values: Column, others: Column) -> Column:
    return position(np.sort(others), values) >= 0


def in_both(values: Column, others: Column) -> Column:
    return (values := distinct(values))[among(values, others)]


def without(values: Column, others: Column) -> Column:
    return (values := distinct(values))[~among(values, others)]


def inside(ranges: Iterable[tuple[int, int]], addresses: Column) -> Column:
    found = np.zeros(len(addresses), bool)
    for start, end in ranges:
        found |= (addresses >= start) & (addresses < end)
    return found


def at_every_byte(data: bytes | memoryview, kind: str) -> Column:
    """The integer that starts at each offset."""
    return np.ndarray(max(len(data) - np.dtype(kind).itemsize + 1, 0), kind, data, strides=(1,))


class Cursor:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def take(self, size: int) -> bytes:
        self.at += size
        return self.data[self.at - size : self.at]

    def fixed(self, size: int, is_signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=is_signed)

    def number(self, is_signed: bool = False) -> int:
        value = 0
        for shift in range(0, _LONGEST_NUMBER, 7):
            byte = self.byte()
            value |= (byte & _DIGITS) << shift
            if not byte & _MORE:
                return value - (1 << shift + 7) if is_signed and byte & _SIGN else value
        raise ValueError("overlong number")

    def string(self) -> bytes:
        start, self.at = self.at, self.data.index(0, self.at) + 1
        return self.data[start : self.at - 1]
