"""The loops over records of which each says where the next one is. They only find positions."""

from __future__ import annotations

from ..support import cython
from ..support.cython import Bytes, Cells, FixedCells, Int


@cython.cfunc
@cython.inline
def _u32(data: Bytes, at: Int) -> Int:
    top: Int = data[at + 3]
    return data[at] | data[at + 1] << 8 | data[at + 2] << 16 | top << 24


def follow_chains(
    data: Bytes, firsts: FixedCells, next_shift: Int, next_mask: Int, stride: Int, offsets: Cells, lengths: Cells
) -> Int:
    """Fills in each chain's length, and its slots' offsets while there is room. The link is in a slot's last 16 bits.

    Returns the number of slots, or gives up once there are more than the data could hold.
    """
    count: Int = 0
    chain: Int
    for chain in range(len(firsts)):
        at: Int = firsts[chain]
        before: Int = count
        step: Int = 1
        while step and count <= len(data) // 4:
            if count < len(offsets):
                offsets[count] = at
            step = (data[at + 6] | data[at + 7] << 8) >> next_shift - 48 & next_mask
            at, count = at + step * stride, count + 1
        lengths[chain] = count - before
    return count


def follow_lengths(data: Bytes, positions: Cells) -> Int:
    """For records that start with their length, in 32 bits, and take 8 bytes or more. Returns how many there are."""
    count: Int = 0
    at: Int = 0
    while at + 8 <= len(data):
        length: Int = _u32(data, at)
        if length:
            positions[count] = at
            count += 1
        at += 4 + length
    return count
