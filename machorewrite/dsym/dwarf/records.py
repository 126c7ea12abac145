"""Writes many records of varying size at once, a field at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...macho.leb import uleb_widths, write_ulebs
from ...support.columns import Ints, Octets, at_every_byte, offsets_of

EVERY = slice(None)


class Records:
    """Each call appends a field to some distinct rows. Values are for those rows alone."""

    def __init__(self, count: int) -> None:
        self.sizes = np.zeros(count, np.int64)
        self._fields: list[tuple[Ints | slice, Ints, Callable[[Octets, Ints], None]]] = []

    def fixed(self, rows: Ints | slice, values: Ints | int, size: int = 1) -> None:
        self._add(rows, size, lambda out, at: put(out, at, values, size))

    def uleb(self, rows: Ints | slice, values: Ints) -> None:
        widths = uleb_widths(values)
        self._add(rows, widths, lambda out, at: write_ulebs(out, at, values, widths))

    def sleb(self, rows: Ints | slice, values: Ints) -> None:
        widths = uleb_widths((values ^ values >> 63) << 1)
        self._add(rows, widths, lambda out, at: write_ulebs(out, at, values, widths))

    def copy(self, rows: Ints | slice, source: Octets, starts: Ints, sizes: Ints) -> None:
        content = gathered(source, starts, sizes)
        self._add(rows, sizes, lambda out, at: out.put(_every_byte(at, sizes), content))

    def write(self, out: Octets, starts: Ints) -> None:
        for rows, offsets, write in self._fields:
            write(out, starts[rows] + offsets)

    def _add(self, rows: Ints | slice, sizes: Ints | int, write: Callable[[Octets, Ints], None]) -> None:
        self._fields.append((rows, offsets := self.sizes[rows].copy(), write))
        self.sizes[rows] = offsets + sizes


def gathered(source: Octets, starts: Ints, sizes: Ints) -> Octets:
    """The stretches, end to end."""
    return source[_every_byte(starts, sizes)]


def _every_byte(starts: Ints, sizes: Ints) -> Ints:
    positions: Ints = np.repeat(starts - offsets_of(sizes), sizes)
    positions += np.arange(len(positions))
    return positions


def put(out: Octets, positions: Ints, values: Any, size: int) -> None:
    """Little-endian numbers of any one size."""
    if size in (1, 2, 4, 8):
        at_every_byte(out, f"<u{size}")[positions] = values
    else:
        for index in range(size):
            out[positions + index] = values >> min(8 * index, 63) & 0xFF


def in_groups(sizes: Ints, group: Ints, before: Ints, after: Ints | int) -> tuple[Ints, Ints, Ints]:
    """Lays out items, which ascend by group, with room around each group. Item starts, group starts and group sizes."""
    ends = np.append(0, np.cumsum(sizes))
    bounds = ends[np.append(0, np.cumsum(np.bincount(group, minlength=len(before))))]
    group_sizes = before + np.diff(bounds) + after
    starts = offsets_of(group_sizes)
    return ends[:-1] + (starts + before - bounds[:-1])[group], starts, group_sizes
