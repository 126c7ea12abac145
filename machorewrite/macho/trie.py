"""The export trie.

A node is the size of its terminal, the terminal (flags, then one or two image offsets, or a re-export), a count of
children, and for each child a NUL-terminated label and the child's offset. All numbers but the count are ULEB128.
Moving code changes no name, so the trie is edited as a list of numbers and never taken apart into names.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..columns import Buffer, Ints, ints, joined, octets, padded
from ..errors import MalformedError, reading
from .leb import read_uleb, read_ulebs, uleb_widths, write_ulebs

KIND_MASK, KIND_ABSOLUTE = 0x03, 0x02
WEAK_DEFINITION, REEXPORT, STUB_AND_RESOLVER = 0x04, 0x08, 0x10
_LONGEST_NAME = 1 << 16


class Export(NamedTuple):
    flags: int
    offset: int | None
    """From the Mach header. None for a re-export or an absolute symbol."""


class _Numbers(NamedTuple):
    position: Ints
    end: Ints
    value: Ints


@dataclass(frozen=True)
class Trie:
    data: Buffer
    _offsets: _Numbers
    _owner: Ints
    """For each image offset, its row in `_sizes`."""
    _sizes: _Numbers
    _children: _Numbers

    @property
    def offsets(self) -> Ints:
        """Every image offset, in an order that depends only on the trie's shape."""
        return self._offsets.value

    def with_offsets(self, offsets: Ints) -> Buffer:
        """The trie with new values for `offsets`. Numbers keep their width where they fit in it."""
        old = octets(self.data)
        old_widths = self._offsets.end - self._offsets.position
        widths = np.maximum(old_widths, uleb_widths(offsets))
        if (widths == old_widths).all():
            out, changed = old.copy(), offsets != self.offsets
            write_ulebs(out, self._offsets.position[changed], offsets[changed], widths[changed])
            return out.tobytes()

        sizes = self._sizes.value + ints(np.bincount(self._owner, widths - old_widths, len(self._sizes.value)))
        position, end, _ = map(np.concatenate, zip(self._offsets, self._sizes, self._children))
        widths, children = end - position, self._children.value
        while True:
            values = np.concatenate([offsets, sizes, children])
            needed = np.maximum(widths, uleb_widths(values))
            if (needed == widths).all():
                break
            widths = needed
            growth = np.zeros(len(old) + 1, np.int64)
            growth[end] = widths - (end - position)
            moved = np.arange(len(growth)) + np.cumsum(growth)
            children = moved[self._children.value]
        out = np.zeros(moved[-1], np.uint8)
        out[moved[:-1]] = old
        write_ulebs(out, moved[position], values, widths)
        return padded(out.tobytes())


@reading("export trie")
def read_trie(table: Buffer) -> Trie:
    """Visits all nodes of one depth together."""
    data = octets(table)
    label_ends = np.flatnonzero(data == 0) + 1
    seen = np.zeros(len(data), bool)
    nodes, visited = ints([0] if len(data) else []), 0
    sizes, children = [_Numbers(ints(), ints(), ints())], [_Numbers(ints(), ints(), ints())]
    while len(nodes):
        visited += len(nodes)
        if nodes.min() < 0 or seen[nodes].any() or visited > len(data):
            raise MalformedError("export trie: a node is reached twice")
        seen[nodes] = True
        size, terminal = read_ulebs(data, nodes)
        sizes.append(_Numbers(nodes[size != 0], terminal[size != 0], size[size != 0]))
        cursor, remaining = terminal + size + 1, data[terminal + size]
        found = []
        for child in range(int(remaining.max())):
            cursor, remaining = cursor[remaining > child], remaining[remaining > child]
            start = label_ends[np.searchsorted(label_ends, cursor, "right")]
            node, cursor = read_ulebs(data, start)
            children.append(_Numbers(start, cursor, node))
            found.append(node)
        nodes = joined(found)

    terminals = _Numbers(*map(np.concatenate, zip(*sizes)))
    flags, first = read_ulebs(data, terminals.end)
    plain = np.flatnonzero((flags & REEXPORT == 0) & (flags & KIND_MASK != KIND_ABSOLUTE))
    with_resolver = plain[flags[plain] & STUB_AND_RESOLVER != 0]
    position = np.concatenate([first[plain], read_ulebs(data, first[with_resolver])[1]])
    value, end = read_ulebs(data, position)
    owner = np.concatenate([plain, with_resolver])
    return Trie(table, _Numbers(position, end, value), owner, terminals, _Numbers(*map(np.concatenate, zip(*children))))


@reading("export trie")
def find_export(table: bytes, name: bytes) -> Export | None:
    node = 0
    while table:
        size, position = read_uleb(table, node)
        if not name:
            if not size:
                return None
            flags, position = read_uleb(table, position)
            has_offset = not flags & REEXPORT and flags & KIND_MASK != KIND_ABSOLUTE
            return Export(flags, read_uleb(table, position)[0] if has_offset else None)
        position += size + 1
        for _ in range(table[position - 1]):
            label = table[position : table.index(0, position)]
            node, position = read_uleb(table, position + len(label) + 1)
            if label and name.startswith(label):
                name = name[len(label) :]
                break
        else:
            break
    return None


@reading("export trie")
def export_names(table: bytes) -> dict[int, bytes]:
    """A name for each exported image offset. Slow, and only for a trie that `read_trie` has accepted."""
    names, pending = {}, [(0, b"")] if table else []
    while pending:
        node, name = pending.pop()
        size, position = read_uleb(table, node)
        flags, after_flags = read_uleb(table, position) if size else (REEXPORT, 0)
        if not flags & REEXPORT and flags & KIND_MASK != KIND_ABSOLUTE:
            names[read_uleb(table, after_flags)[0]] = name
        position += size + 1
        for _ in range(table[position - 1]):
            label = table[position : table.index(0, position)]
            child, position = read_uleb(table, position + len(label) + 1)
            pending.append((child, (name + label)[-_LONGEST_NAME:]))
    return names
