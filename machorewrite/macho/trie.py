"""The export trie.

A node is the size of its terminal, the terminal (flags, then one or two image offsets, or a re-export), a count of
children, and for each child a NUL-terminated label and the child's offset. All numbers but the count are ULEB128.
Moving code changes no name, so the trie is edited as a list of numbers and never taken apart into names.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..columns import Buffer, Column, Ints, at_every_byte, covering, ints, joined, octets, padded
from ..errors import MalformedError, check_reuse, reading
from .leb import read_uleb, read_ulebs, uleb_widths, write_ulebs

KIND_MASK, KIND_ABSOLUTE = 0x03, 0x02
WEAK_DEFINITION, REEXPORT, STUB_AND_RESOLVER = 0x04, 0x08, 0x10
_ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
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
        values, old_widths = np.concatenate([offsets, sizes, self._children.value]), end - position
        widths, first_child = np.maximum(old_widths, uleb_widths(values)), len(offsets) + len(sizes)
        # A number that grows pushes later nodes back, which can make the offsets of those grow in turn.
        while True:
            grown = np.flatnonzero(widths != old_widths)
            inserted = np.sort(np.repeat(end[grown], (widths - old_widths)[grown]))
            values[first_child:] = self._children.value + covering(inserted, self._children.value) + 1
            needed = np.maximum(widths[first_child:], uleb_widths(values[first_child:]))
            if (needed == widths[first_child:]).all():
                break
            widths[first_child:] = needed
        out = np.insert(old, inserted, 0)
        changed = (values != np.concatenate([self.offsets, self._sizes.value, self._children.value])) | (
            widths != old_widths
        )
        position = position[changed]
        write_ulebs(out, position + covering(inserted, position) + 1, values[changed], widths[changed])
        return padded(out.tobytes())


def _after_labels(words: Column, cursor: Ints) -> Ints:
    """Finds each label's NUL eight bytes at a time. `words` has the eight bytes at each position."""
    after, longer = cursor.copy(), np.arange(len(cursor))
    scanned = 0
    while len(longer):
        check_reuse("export trie", scanned := scanned + 8 * len(longer), len(words))
        word = words[after[longer]]
        zeros = (word - _ONES) & ~word & _HIGH_BITS
        after[longer] += np.bitwise_count(zeros ^ zeros - np.uint64(1)) >> 3
        longer = longer[zeros == 0]
    return after


@reading("export trie")
def read_trie(table: Buffer) -> Trie:
    """Visits all nodes of one depth together."""
    data = octets(table)
    words = at_every_byte(np.append(data, np.zeros(8, np.uint8)), "<u8")
    seen = np.zeros(len(data), bool)
    nodes, visited, label_bytes = ints([0] if len(data) else []), 0, 0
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
            start = _after_labels(words, cursor)
            # Nodes do not overlap, so all labels together fit in the table.
            if (label_bytes := label_bytes + int((start - cursor).sum())) > len(data):
                raise MalformedError("export trie: its nodes overlap")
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
    name_bytes = 0
    while pending:
        node, name = pending.pop()
        check_reuse("export trie", name_bytes := name_bytes + len(name), len(table) + _LONGEST_NAME)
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
