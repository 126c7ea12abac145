"""The small tables that describe code by image offset: function starts, data in code and function variants."""

import struct

import numpy as np

from ..support import MalformedError, check_reuse, reading
from ..support.columns import Buffer, Ints, ints, joined, octets, padded
from .leb import MORE, read_ulebs, ulebs

DATA_IN_CODE = np.dtype([("offset", "<u4"), ("length", "<u2"), ("kind", "<u2")])
_VARIANT_IS_TABLE = 0x80000000


@reading("function starts")
def read_function_starts(table: Buffer) -> Ints:
    """ULEB128 distances from the header and then from each other, ended by 0."""
    data = octets(table)
    ends = np.flatnonzero(data < MORE) + 1
    deltas, _ = read_ulebs(data, np.append(0, ends)[:-1])
    deltas = deltas[: np.append(deltas, 0).argmin()]
    if deltas.max(initial=0) >> 32:
        raise MalformedError("function starts: a function lies over 4 GiB from the one before it")
    return np.cumsum(deltas)


def write_function_starts(offsets: Ints) -> Buffer:
    return padded(ulebs(np.diff(offsets, prepend=0)) + b"\0")


@reading("function variants")
def variant_positions(table: Buffer) -> Ints:
    """Where LC_FUNCTION_VARIANTS holds a 32-bit image offset."""
    if not len(table):
        return ints()
    positions, total = [], 0
    for start in np.frombuffer(table, "<u4", struct.unpack_from("<I", table)[0], 4).tolist():
        _, count = struct.unpack_from("<2I", table, start)
        check_reuse("function variants", total := total + 8 * count, len(table))
        entries = np.frombuffer(table, "<u4", 2 * count, start + 8)[::2]
        positions.append(start + 8 + 8 * np.flatnonzero(entries & _VARIANT_IS_TABLE == 0))
    return joined(positions)
