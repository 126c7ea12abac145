"""Finds the references in x86_64 code, by decoding each function from its start."""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from typing import Any

import capstone
import numpy as np

from .. import progress
from .arrays import Column, column
from .references import Decoded, Kind

JMP, JMP_SIZE = 0xE9, 5
_FILLERS = b"\x00\x90\xcc"
_PADDING = ("nop", "int3")
_LEAVES = ("jmp", "ret", "ud2", "ud1", "hlt", "call", ".byte")
_BRANCHES = ("j", "call", "loop", "xbegin", "bnd j", "bnd call")
_MODRM_MASK, _RIP_RELATIVE = 0xC7, 0x05
_IMMEDIATE_SIZES = (0, 1, 2, 4)
_WINDOW, _LONGEST_INSTRUCTION = 1 << 14, 15
_INT32 = struct.Struct("<i")


@cache
def disassembler() -> Any:
    engine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    engine.skipdata = True
    return engine


def decode(data: bytes, address: int, starts: Column, marked: list[tuple[int, int]]) -> Decoded:
    """`marked` is the sorted ranges that are known to be data."""
    decoder, firsts, ends = _Decoder(data), (starts - address).tolist(), []
    marked = [(start - address, end - address) for start, end in marked]
    for index, (first, limit) in enumerate(zip(firsts, [*firsts[1:], len(data)])):
        progress.report("Decoding instructions", index, len(firsts))
        ends.append(
            decoder.function(first, limit, dict(marked[bisect_left(marked, (first,)) : bisect_left(marked, (limit,))]))
        )
    sites, targets, kinds = np.array(decoder.found, np.int64).reshape(-1, 3).T
    return Decoded(bytes(decoder.blanked), column(ends) + address, sites + address, targets + address, kinds)


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self.data, self.blanked = data, bytearray(data)
        self.found: list[tuple[int, int, int]] = []

    def function(self, first: int, limit: int, tables: dict[int, int]) -> int:
        """Returns where its padding starts."""
        end, last, branches = first, "nop" if self.data[first] == _FILLERS[1] else "hlt", []
        for at, size, mnemonic, operands in self._instructions(first, limit, tables):
            if mnemonic in _PADDING:
                last = "hlt" if mnemonic == "int3" else last
                continue
            end, last = at + size, mnemonic
            if "[rip" in operands:
                target = self._displacement(at, end, operands, Kind.ADDRESS if mnemonic == "lea" else Kind.LOAD)
                if mnemonic == "lea" and end <= target < limit and (size := self._table_size(target, first, limit)):
                    tables.setdefault(target, target + size)
            elif mnemonic.startswith(_BRANCHES) and operands[:1].isdigit():
                branches.append((at, end, 4 if size >= JMP_SIZE else 1))
        for at, after, width in branches:
            target = after + int.from_bytes(self.data[after - width : after], "little", signed=True)
            if not first <= target < end:
                self.blanked[after - width : after] = bytes(width)
                self.found.append((at, target, Kind.BRANCH))
        # A final call is taken not to return.
        if not last.split()[-1].startswith(_LEAVES):
            self.found.append((max(end - 1, first), limit, Kind.FALL_THROUGH))
        return end

    def _instructions(self, at: int, limit: int, tables: dict[int, int]) -> Iterator[tuple[int, int, str, str]]:
        """A table counts as one. More tables may be found while this runs."""
        filler = at + len(self.data[at:limit].rstrip(_FILLERS))
        while at < filler:
            if at in tables and tables[at] > at:
                # Nothing marks a table's end, so it can seem to run part of the way through the next.
                end = tables[at]
                for start in sorted(tables):
                    end = max(end, tables[start]) if at < start < end else end
                yield at, min(end, limit) - at, ".byte", ""
                at = end
                continue
            stop = min(at + _WINDOW, filler)
            for instruction in disassembler().disasm_lite(self.data[at : min(stop + _LONGEST_INSTRUCTION, limit)], at):
                yield instruction
                at += instruction[1]
                if at >= stop or at in tables:
                    break

    def _displacement(self, at: int, end: int, operands: str, kind: Kind) -> int:
        written = operands.partition("[rip")[2].partition("]")[0].replace(" ", "")
        value = int(written or "0", 0)
        for size in _IMMEDIATE_SIZES[::-1]:
            field = end - size - 4
            is_field = field > at + 1 and self.data[field - 1] & _MODRM_MASK == _RIP_RELATIVE
            if is_field and _INT32.unpack_from(self.data, field)[0] == value:
                self.blanked[field : field + 4] = bytes(4)
                self.found.append((at, end + value, kind))
                break
        return end + value

    def _table_size(self, table: int, first: int, limit: int) -> int:
        """Entries count from the table, and lead back into the function."""
        at = table
        while at + 4 <= limit and first <= table + _INT32.unpack_from(self.data, at)[0] <= table:
            at += 4
        return at - table
