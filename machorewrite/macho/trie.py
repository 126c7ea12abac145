"""The export trie.

A node is the size of its terminal, the terminal (flags, then one or two image offsets, or a re-export), a count of
children, and for each child a NUL-terminated label and the child's offset. All numbers but the count are ULEB128.
Moving code changes no name, so the trie is edited as a list of numbers and never taken apart into names.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..support import MalformedError, check_reuse, reading
from ..support.columns import Buffer, Ints, Octets, covering, ints, joined, octets, padded
from ..support.records import record
from .leb import read_uleb, read_ulebs, uleb_widths, write_ulebs
from .walks import TrieWalk

KIND_MASK, KIND_THREAD_LOCAL, KIND_ABSOLUTE = 0x03, 0x01, 0x02
WEAK_DEFINITION, REEXPORT, STUB_AND_RESOLVER = 0x04, 0x08, 0x10
_LONGEST_NAME = 1 << 16


class Export(NamedTuple):
    flags: int
    offset: int | None
    """From the Mach header. None for a re-export or an absolute symbol."""


class _Edit(NamedTuple):
    """The numbers that change."""

    row: Ints
    position: Ints
    value: Ints
    width: Ints
    growth: Ints

    @property
    def insertions(self) -> Ints:
        return np.repeat(self.position + self.width - self.growth, self.growth)


class _Numbers(NamedTuple):
    position: Ints
    end: Ints
    value: Ints

    @classmethod
    def at(cls, data: Octets, position: Ints) -> "_Numbers":
        value, end = read_ulebs(data, position)
        return cls(position, end, value)

    def edited(self, values: Ints) -> _Edit:
        row = np.flatnonzero(values != self.value)
        position, value = self.position[row], values[row]
        old_width = self.end[row] - position
        width = np.maximum(old_width, uleb_widths(value))
        return _Edit(row, position, value, width, width - old_width)


@record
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
        edit = self._offsets.edited(offsets)
        growth = ints(np.bincount(self._owner[edit.row], edit.growth, len(self._sizes.value)))
        edits = [edit, self._sizes.edited(self._sizes.value + growth)]
        children = self._children.edited(self._children.value)
        # A number that grows pushes later nodes back, which can make the offsets of those grow in turn.
        inserted = ints()
        while len(longer := np.sort(joined([edit.insertions for edit in (*edits, children)]))) > len(inserted):
            inserted = longer
            children = self._children.edited(_pushed_back(self._children.value, inserted))
        out = np.insert(octets(self.data), inserted, 0)
        for edit in (*edits, children):
            write_ulebs(out, _pushed_back(edit.position, inserted), edit.value, edit.width)
        return padded(out.tobytes()) if len(inserted) else out.tobytes()

    def with_ordinals(self, ordinals: Mapping[int, int]) -> Buffer:
        """The trie with lower library ordinals in its re-exports."""
        out = octets(self.data).copy()
        flags, after = read_ulebs(out, self._sizes.end)
        position = after[flags & REEXPORT != 0]
        old, end = read_ulebs(out, position)
        write_ulebs(out, position, ints([ordinals.get(each, each) for each in old.tolist()]), end - position)
        return out.tobytes()


def _pushed_back(positions: Ints, inserted: Ints) -> Ints:
    return positions + covering(inserted, positions) + 1


@reading("export trie")
def read_trie(table: Buffer) -> Trie:
    data, walk = octets(table), TrieWalk(bytes(table))
    nodes, fields = np.empty(len(data), np.int64), np.empty(len(data), np.int64)  # Untouched rows take no memory.
    if len(data) and (fault := walk.run(nodes.data, fields.data, bytearray(len(data)))):
        raise MalformedError(f"export trie: {fault}")
    terminals, children = _Numbers.at(data, nodes[: walk.terminals]), _Numbers.at(data, fields[: walk.edges])
    flags, first = read_ulebs(data, terminals.end)
    plain = np.flatnonzero((flags & REEXPORT == 0) & (flags & KIND_MASK != KIND_ABSOLUTE))
    with_resolver = plain[flags[plain] & STUB_AND_RESOLVER != 0]
    position = np.concatenate([first[plain], read_ulebs(data, first[with_resolver])[1]])
    return Trie(table, _Numbers.at(data, position), np.concatenate([plain, with_resolver]), terminals, children)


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
def exported_among(table: bytes, names: list[bytes]) -> set[bytes]:
    """Which of these sorted names it has. Only the nodes on the way to one of them are read."""
    found, pending, seen = set(), [(0, b"")] if table and names else [], set()
    while pending:
        node, name = pending.pop()
        size, position = read_uleb(table, node)
        if size and names[bisect_left(names, name)] == name:
            found.add(name)
        position += size + 1
        for _ in range(table[position - 1]):
            label = table[position : table.index(0, position)]
            child, position = read_uleb(table, position + len(label) + 1)
            row = bisect_left(names, longer := name + label)
            if label and longer not in seen and row < len(names) and names[row].startswith(longer):
                seen.add(longer)
                pending.append((child, longer))
    return found


@reading("export trie")
def export_names(table: bytes) -> dict[int, bytes]:
    """A name for each exported image offset. Slow, and only for a trie that `read_trie` has accepted."""
    return {
        number: name
        for name, flags, number in _entries(table)
        if not flags & REEXPORT and flags & KIND_MASK != KIND_ABSOLUTE
    }


@reading("export trie")
def flagged_exports(trie: Trie, flag: int) -> list[tuple[bytes, int]]:
    """The names that have a flag, each with its offset, or a re-export's ordinal. Quick if none has it."""
    if not (read_ulebs(octets(trie.data), trie._sizes.end)[0] & flag).any():
        return []
    return sorted((name, number) for name, flags, number in _entries(bytes(trie.data)) if flags & flag)


def _entries(table: bytes) -> Iterator[tuple[bytes, int, int]]:
    pending, name_bytes = [(0, b"")] if table else [], 0
    while pending:
        node, name = pending.pop()
        check_reuse("export trie", name_bytes := name_bytes + len(name), len(table) + _LONGEST_NAME)
        size, position = read_uleb(table, node)
        if size:
            flags, after_flags = read_uleb(table, position)
            yield name, flags, read_uleb(table, after_flags)[0]
        position += size + 1
        for _ in range(table[position - 1]):
            label = table[position : table.index(0, position)]
            child, position = read_uleb(table, position + len(label) + 1)
            pending.append((child, (name + label)[-_LONGEST_NAME:]))
