"""What dyld leaves in each pointer slot, from opcodes or from chains.

LIEF lists entries, but not which of several wins a slot, nor the top byte and signing bits, so this reads the tables.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ...support import shown
from .arrays import Column, Cursor, at_every_byte, column, holder, joined, position, signed
from .binary import S_INIT_FUNC_OFFSETS, S_MOD_INIT_FUNC_POINTERS, Binary, Segment
from .container import Broken

WEAK_LOOKUP = -3
_OPCODE, _IMMEDIATE, _WEAK_IMPORT = 0xF0, 0x0F, 0x1
_TOP_BYTE, ADDRESS_BITS = 56, (1 << 56) - 1
_NO_CHAIN = 0xFFFF
_PLAIN_FORMATS, _ARM64E_FORMATS, _FORMATS_WITH_ADDRESSES, _USERLAND24 = (2, 6), (1, 9, 12), (1, 2), 12
_SIGNED = 1 << 27  # Above the top byte and the 19 bits of key and diversity.
_WORD = struct.Struct("<q")
_IMPORT_LAYOUTS = {1: "<I", 2: "<Ii", 3: "<Qq"}


class _Rebase(IntEnum):
    DONE, TYPE, SEGMENT, ADD, ADD_SCALED, TIMES, MANY_TIMES, THEN_ADD, SKIPPING = range(0, 0x90, 0x10)


class _Bind(IntEnum):
    DONE, ORDINAL, LARGE_ORDINAL, SPECIAL, SYMBOL, TYPE, ADDEND, SEGMENT = range(0, 0x80, 0x10)
    ADD, BIND, THEN_ADD, THEN_ADD_SCALED, SKIPPING, THREADED = range(0x80, 0xE0, 0x10)


class Import(NamedTuple):
    name: bytes
    ordinal: int
    addend: int
    may_be_missing: bool
    signing: int = 0

    def __str__(self) -> str:
        addend = f"{self.addend:+#x}" if self.addend else ""
        details = f"{', weak' if self.may_be_missing else ''}{f', signed {self.signing:#x}' if self.signing else ''}"
        return f"{shown(self.name)}{addend} (library {self.ordinal}{details})"


class Fixups:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.binds: dict[int, Import] = {}
        self.lazy_entries: dict[int, int] = {}
        """By slot, the offset in the lazy stream that its stub helper holds."""
        self.fallback_binds: dict[int, Import] = {}
        self._rebases: list[Column] = []
        self.form = "chained" if "chained fixups" in binary.tables else "opcodes"
        if self.form == "chained":
            self._read_chains(binary.table("chained fixups"))
        else:
            self._read_opcodes()
        rebases = joined(part.ravel() for part in self._rebases).reshape(-1, 3)
        rebases = rebases[np.argsort(rebases[:, 0], kind="stable")]
        del self._rebases
        # A pointer below a library's base is negative, and has no top byte of its own.
        is_negative = (rebases[:, 2] == 0xFF) & (rebases[:, 1] >> _TOP_BYTE - 1 == 1)
        rebases[is_negative] -= (0, 1 << _TOP_BYTE, 0xFF)
        is_bound = np.isin(rebases[:, 0], column(self.binds))
        self.fallback_rebases: dict[int, int] = dict(rebases[is_bound, :2].tolist())
        """What a lazy or weak slot holds until it is bound."""
        self.fallback_signing = {slot: extra for slot, _, extra in rebases[is_bound].tolist() if extra & _SIGNED}
        self.slots, self.targets, self.extras = np.ascontiguousarray(rebases[~is_bound].T)
        self.all_slots = np.sort(np.concatenate([self.slots, column(self.binds)]))

    def value(self, row: int) -> int:
        """A rebased pointer with its top byte."""
        return int(self.targets[row]) | (int(self.extras[row]) & 0xFF) << _TOP_BYTE

    def initializers(self) -> list[int]:
        """In the order that dyld calls them. One that is no pointer into the image reads as 0."""
        found: list[int] = []
        for section in self.binary.sections:
            if section.type == S_MOD_INIT_FUNC_POINTERS:
                slots = np.arange(section.start, section.end, 8)
                for slot, index in zip(slots.tolist(), position(self.slots, slots).tolist()):
                    found.append(int(self.targets[index]) if index >= 0 else self._own_definition(slot))
        for section in self.binary.sections:
            if section.type == S_INIT_FUNC_OFFSETS:
                found += [self.binary.base + at for (at,) in struct.iter_unpack("<I", self.binary.content(section))]
        return found

    def _own_definition(self, slot: int) -> int:
        export = self.binary.exports.get(self.binds[slot].name) if slot in self.binds else None
        return export.addresses[0] if export and export.addresses else 0

    def _read_opcodes(self) -> None:
        binary = self.binary
        slots = column(self._rebased_slots(Cursor(binary.table("rebase"))))
        segments = sorted(binary.segments, key=lambda segment: segment.start)
        starts, offsets = column(s.start for s in segments), column(s.offset for s in segments)
        index = holder(starts, starts + column(s.file_size - 7 for s in segments), slots)
        if (index < 0).any():
            raise Broken(f"the rebase at {slots[index < 0][0]:#x} is outside the file's content")
        values = at_every_byte(binary.data, "<i8")[slots - starts[index] + offsets[index]]
        self._rebases.append(np.column_stack([slots, values & ADDRESS_BITS, values >> _TOP_BYTE & 0xFF]))
        for slot, target, _ in self._bound_slots("bind"):
            self.binds[slot] = target
        for slot, target, entry in self._bound_slots("lazy bind"):
            self.binds[slot], self.lazy_entries[slot] = target, entry
        for slot, target, _ in self._bound_slots("weak bind"):
            if slot in self.binds:
                self.fallback_binds.setdefault(slot, self.binds[slot])
            self.binds[slot] = target._replace(ordinal=WEAK_LOOKUP)

    def _run(self, segment: Segment | None, offset: int, count: int, step: int) -> range:
        offset = signed(offset, 64)
        if not segment or offset < 0 or offset + (count - 1) * step + 8 > segment.end - segment.start:
            raise Broken("a fixup opcode reaches outside its segment")
        if count > len(self.binary.data):
            raise Broken("a fixup opcode repeats more often than the file has bytes")
        return range(segment.start + offset, segment.start + offset + count * step, step)

    def _rebased_slots(self, stream: Cursor) -> Iterator[int]:
        segment, offset = None, 0
        while stream.at < len(stream.data) and (byte := stream.byte()) & _OPCODE != _Rebase.DONE:
            opcode, small = byte & _OPCODE, byte & _IMMEDIATE
            if opcode == _Rebase.SEGMENT:
                segment, offset = self.binary.segments[small], stream.number()
            elif opcode in (_Rebase.ADD, _Rebase.ADD_SCALED):
                offset += stream.number() if opcode == _Rebase.ADD else 8 * small
            elif _Rebase.TIMES <= opcode <= _Rebase.SKIPPING:
                count = small if opcode == _Rebase.TIMES else 1 if opcode == _Rebase.THEN_ADD else stream.number()
                step = 8 + (stream.number() if opcode >= _Rebase.THEN_ADD else 0)
                yield from self._run(segment, offset, count, step)
                offset += count * step
            elif (opcode, small) != (_Rebase.TYPE, 1):
                raise Broken(f"rebase opcode {byte:#x} is not for a 64-bit pointer")

    def _bound_slots(self, table: str) -> Iterator[tuple[int, Import, int]]:
        stream, segment, offset, entry = Cursor(self.binary.table(table)), None, 0, 0
        name, ordinal, addend, weak = b"", 0, 0, False
        threaded: list[Import] | None = None
        while stream.at < len(stream.data):
            byte = stream.byte()
            opcode, small = byte & _OPCODE, byte & _IMMEDIATE
            if opcode == _Bind.DONE:
                if table != "lazy bind":
                    return
                entry = stream.at
            elif opcode in (_Bind.ORDINAL, _Bind.LARGE_ORDINAL):
                ordinal = small if opcode == _Bind.ORDINAL else stream.number()
            elif opcode == _Bind.SPECIAL:
                ordinal = small - 16 if small else 0
            elif opcode == _Bind.SYMBOL:
                name, weak = stream.string(), bool(small & _WEAK_IMPORT)
            elif opcode == _Bind.ADDEND:
                addend = signed(stream.number(is_signed=True), 64)
            elif opcode == _Bind.SEGMENT:
                segment, offset = self.binary.segments[small], stream.number()
            elif opcode == _Bind.ADD:
                offset += stream.number()
            elif (opcode, small) == (_Bind.THREADED, 0):
                threaded = []
                stream.number()
            elif opcode == _Bind.THREADED and segment and threaded is not None:
                self._walk(segment, signed(offset, 64), segment.file_size, 1, threaded)
            elif opcode == _Bind.BIND and threaded is not None:
                threaded.append(Import(name, ordinal, addend, weak))
            elif _Bind.BIND <= opcode <= _Bind.SKIPPING:
                count = stream.number() if opcode == _Bind.SKIPPING else 1
                skip = stream.number() if opcode in (_Bind.THEN_ADD, _Bind.SKIPPING) else 0
                step = 8 + (8 * small if opcode == _Bind.THEN_ADD_SCALED else skip)
                target = Import(name, ordinal, addend, weak)
                yield from ((slot, target, entry) for slot in self._run(segment, offset, count, step))
                offset += count * step
            elif (opcode, small) != (_Bind.TYPE, 1):
                raise Broken(f"{table} opcode {byte:#x} is not for a 64-bit pointer")

    def _read_chains(self, table: bytes) -> None:
        version, starts, imports_at, names_at, count, layout, compressed = struct.unpack_from("<7I", table)
        if version or compressed or layout not in _IMPORT_LAYOUTS or not 28 <= starts <= imports_at <= names_at:
            raise Broken("the header of the chained fixups is out of order, or of an unknown version")
        end = imports_at + count * struct.calcsize(_IMPORT_LAYOUTS[layout])
        if end > names_at:
            raise Broken("the chained imports overlap their names")
        bits, imports = 16 if layout == 3 else 8, []
        for word, *addend in struct.iter_unpack(_IMPORT_LAYOUTS[layout], table[imports_at:end]):
            ordinal = _field(word, 0, bits)
            ordinal -= 1 << bits if ordinal > (1 << bits) - 16 else 0
            name = Cursor(table, names_at + (word >> (32 if layout == 3 else 9))).string()
            imports.append(Import(name, ordinal, sum(addend), bool(_field(word, bits, 1))))
        (count,), segments, formats = struct.unpack_from("<I", table, starts), self.binary.segments, set()
        if count != len(segments):
            raise Broken(f"the chained fixups count {count} segments, and there are {len(segments)}")
        for segment, at in zip(segments, struct.unpack_from(f"<{count}I", table, starts + 4)):
            if not at:
                continue
            size, page_size, form, offset, _, pages = struct.unpack_from("<IHHQIH", table, starts + at)
            formats.add(form)
            if len(formats) > 1 or form not in _PLAIN_FORMATS + _ARM64E_FORMATS or page_size not in (0x1000, 0x4000):
                raise Broken(f"the chains of {segment.name} have pointer format {form} and page size {page_size:#x}")
            if offset != segment.start - self.binary.base or size < 22 + 2 * pages:
                raise Broken(f"the chain starts of {segment.name} give the wrong segment offset or size")
            if (pages - 1) * page_size >= segment.file_size:
                raise Broken(f"the chain starts of {segment.name} count pages that are not in the file")
            for page, first in enumerate(struct.unpack_from(f"<{pages}H", table, starts + at + 22)):
                if first != _NO_CHAIN:
                    limit = min((page + 1) * page_size, segment.file_size)
                    self._walk(segment, page * page_size + first, limit, form, imports)

    def _walk(self, segment: Segment, offset: int, limit: int, form: int, imports: list[Import]) -> None:
        stride, mask = (4, 0xFFF) if form in _PLAIN_FORMATS else (8, 0x7FF)
        data, first, offsets, step = self.binary.data, segment.offset, [], 1
        while step and 0 <= offset <= limit - 8:
            offsets.append(offset)
            step = stride * (_WORD.unpack_from(data, first + offset)[0] >> 51 & mask)
            offset += step
        found = column(offsets)
        self._read_links(segment.start + found, at_every_byte(data, "<i8")[first + found], form, imports)
        if step:
            raise Broken(f"the chain at {segment.start + offset:#x} leaves its page")

    def _read_links(self, slots: Column, words: Column, form: int, imports: list[Import]) -> None:
        base = 0 if form in _FORMATS_WITH_ADDRESSES else self.binary.base
        if form in _PLAIN_FORMATS:
            is_bind, signings = words < 0, np.zeros_like(words)
            indexes, addends = _field(words, 0, 24), _field(words, 24, 8)
            targets, extras = base + _field(words, 0, 36), _field(words, 36, 8)
        else:
            is_bind, is_signed = _field(words, 62, 1) == 1, words < 0
            indexes = _field(words, 0, 24 if form == _USERLAND24 else 16)
            signings = np.where(is_signed, _SIGNED | _field(words, 32, 19) << 8, 0)
            addends = np.where(is_signed, 0, signed(words >> 32, 19))
            targets = np.where(is_signed, self.binary.base + _field(words, 0, 32), base + _field(words, 0, 43))
            extras = np.where(is_signed, signings, _field(words, 43, 8))
        self._rebases.append(np.column_stack([slots, targets, extras])[~is_bind])
        for slot, index, addend, signing in np.column_stack([slots, indexes, addends, signings])[is_bind].tolist():
            if index >= len(imports):
                raise Broken(f"the bind at {slot:#x} uses import {index}, and there are {len(imports)}")
            name, ordinal, listed_addend, may_be_missing, _ = imports[index]
            self.binds[slot] = Import(name, ordinal, listed_addend + addend, may_be_missing, signing)


def _field(word: Any, lowest: int, width: int) -> Any:
    return word >> lowest & (1 << width) - 1
