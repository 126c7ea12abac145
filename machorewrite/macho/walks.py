"""The loops over records of which each says where the next one is. They only find positions."""

from __future__ import annotations

from typing import cast

from ..support import cython
from ..support.cython import Bytes, Cells, FixedCells, Flags, Int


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


@cython.final
@cython.cclass
class TrieWalk:
    """Visits the nodes of an export trie, breadth first."""

    _data: Bytes
    _at: Int
    terminals = cython.declare(Int, visibility="readonly")
    edges = cython.declare(Int, visibility="readonly")

    def __init__(self, data: bytes) -> None:
        self._data, self.terminals, self.edges = data, 0, 0

    def run(self, terminal_nodes: Cells, child_fields: Cells, is_seen: Flags) -> str:
        """Fills in the positions of the nodes that have a terminal, and of children's offsets. Returns any fault."""
        visited: Int = 0
        label_bytes: Int = 0
        node: Int = 0
        while True:
            if is_seen[node]:
                return "a node is reached twice"
            is_seen[node], self._at = True, node
            size: Int = self._number()
            if size:
                terminal_nodes[self.terminals] = node
                self.terminals += 1
            children: Int = self._data[self._at + size]
            self._at += size + 1
            while children:
                label_bytes += self._skip_label()
                if label_bytes > len(self._data):
                    return "its nodes overlap"
                child_fields[self.edges] = self._at
                self.edges, children = self.edges + 1, children - 1
                self._number()
            if visited == self.edges:
                return ""
            self._at, visited = child_fields[visited], visited + 1
            node = self._number()

    @cython.cfunc
    def _skip_label(self) -> Int:
        start: Int = self._at
        if not cython.compiled:
            self._at = bytes.index(cast(bytes, self._data), 0, start)
        while self._data[self._at]:
            self._at += 1
        self._at += 1
        return self._at - start

    @cython.cfunc
    def _number(self) -> Int:
        """A ULEB128 that is a size or an offset in the trie."""
        value: Int = 0
        shift: Int = 0
        while True:
            byte: Int = self._data[self._at]
            if shift > 63 or (shift > 32 and byte & 0x7F):
                raise ValueError("LEB128 number is too long")
            value, self._at, shift = value | (byte & 0x7F) << shift, self._at + 1, shift + 7
            if byte < 0x80:
                return value
