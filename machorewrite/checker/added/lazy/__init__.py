"""Proves the loading of libraries on first use, and takes it out again.

Binds and instructions are recovered from the table and the thunks alone, never from the original. So if the file then
matches the original, each use reaches the same symbol of the same library.
"""

import re

import numpy as np

from ....support import counted, some
from ...findings import Expectations, Findings
from ...readers import Binary, Section, Side, among, column, position
from ...readers.fixups import Import
from .code import FALLBACK, Patch, check_routine, displaced, is_callable, redirected_calls
from .libraries import restore_libraries
from .reads import reads_in_code, reads_in_data
from .table import Symbol, Table, Unsound, new_tables, read_table

_POINTER_TYPES, _CLASS_REFERENCES = (0x6, 0x7), ",__objc_classrefs"
_SURELY_DATA = re.compile(rb"_OBJC_(META)?CLASS_\$|_OBJC_(IVAR|EHTYPE)_\$|__ZT[VIST]")


class LazyLoading:
    """Libraries and binds are put back at once. Code is put back in turn with other hooks, the latest first."""

    def __init__(self, before: Side, after: Side, expected: Expectations, findings: Findings) -> None:
        self.side, self.binary, self.findings = after, after.binary, findings
        self._tables: list[Table] = []
        for section in new_tables(before, after):
            try:
                table = read_table(after, section, expected)
                check_routine(self.binary, table)
                self._tables.append(table)
            except Unsound as error:
                findings.faults.append(f"{section.name} {error}")
        restore_libraries(before, after, self._tables, findings)
        self._stood_for: set[Symbol] = set()
        """The functions whose stub is their address throughout the image."""
        self._copies: dict[int, int] = {}
        """For the instruction in each thunk, where it came from."""
        imports = {bind[:2] for bind in before.fixups.binds.values()} if self._tables else set()
        for table in self._tables:
            self._restore_binds(table, imports)
        self._waiting = list(self._tables)
        self.code = [(table.code.start, table.code.end) for table in self._tables]

    def restore_code(self, added_after: Section | None = None) -> None:
        """New code goes below all other, so a lower section is a later one."""
        tables = [table for table in self._waiting if not added_after or table.code.start < added_after.start]
        self._waiting = [table for table in self._waiting if table not in tables]
        if tables:
            self._check_reads(tables, [patch for table in tables for patch in self._restore_code(table)])

    def _restore_binds(self, table: Table, imports: set[tuple[bytes, int]]) -> None:
        binary, fixups, hooked = self.binary, self.side.fixups, {table.slots[slot] for _, slot in table.hooks}
        self.findings.fail_each(
            [symbol for symbol in table.symbols if symbol.stub and not is_callable(binary, table, symbol)],
            lambda symbol: f"the stub of {symbol} does not load it and then call it",
        )
        wrong, unreplaced = [], set()
        for (slot, symbol), row in zip(table.slots.items(), position(fixups.slots, column(table.slots)).tolist()):
            is_stub = row >= 0 and fixups.value(row) == symbol.stub and bool(symbol.stub)
            is_null = row < 0 and slot not in fixups.binds and not any(binary.read(slot, 8))
            if not (is_stub and _stub_can_stand_for(symbol)) or symbol in hooked:
                unreplaced.add(symbol)
            if not (is_stub or is_null):
                wrong.append((slot, symbol))
            fixups.binds[slot] = Import(
                symbol.name, _ordinal(binary, symbol, imports), symbol.addend, symbol.may_be_missing
            )
        self._stood_for |= set(table.symbols) - unreplaced
        wrong += [
            (slot, symbol)
            for slot, symbol in table.slots.items()
            if symbol in unreplaced and not _only_code_reads(binary, slot)
        ]
        self.findings.fail_each(
            wrong, lambda both: f"the pointer at {binary.place(both[0])} no longer gives the address of {both[1]}"
        )
        kept = ~among(fixups.slots, column(table.slots))
        fixups.slots, fixups.targets, fixups.extras = fixups.slots[kept], fixups.targets[kept], fixups.extras[kept]
        fixups.all_slots = np.union1d(fixups.all_slots, column(table.slots))

    def _restore_code(self, table: Table) -> list[Patch]:
        binary, findings, left = self.binary, self.findings, table.hooks
        patches: list[Patch] = []
        # The instruction that a thunk falls back on can have a hook of its own.
        while found := {hook: patch for hook in left if (patch := displaced(binary, table, *hook))}:
            _apply(binary, list(found.values()))
            patches += found.values()
            self._copies |= {thunk + FALLBACK: patch.site for (thunk, _), patch in found.items() if binary.is_arm}
            left = [hook for hook in left if hook not in found]
        findings.fail_each(
            left, lambda hook: f"the thunk at {hook[0]:#x} does not stand in for a load of {table.slots[hook[1]]}"
        )
        _apply(binary, calls := list(redirected_calls(binary, table)))
        findings.count("lazy uses", len(patches) + len(calls))
        unproved = self._stood_for - {table.slots[call.slot] for call in calls}
        in_data = {symbol for slot, symbol in table.slots.items() if not _only_code_reads(binary, slot)}
        findings.fail_each(
            [symbol for symbol in table.symbols if symbol in unproved and symbol not in in_data],
            lambda symbol: f"a stub stands for {symbol}, which nothing shows to be a function",
        )
        if names := [str(symbol) for symbol in table.symbols if symbol in unproved]:
            findings.changes.append(f"{counted(len(names), 'import')} that only data names, taken to be code: "
                                    f"{some(names, 3)}")  # fmt: skip
        return patches + calls

    def _check_reads(self, tables: list[Table], patches: list[Patch]) -> None:
        """A slot that is null, or that holds a stub while other uses give the real address, must have no reader."""
        binary, known = self.binary, set[tuple[int, int]]()
        symbols = {slot: each for table in tables for slot, each in table.slots.items() if each not in self._stood_for}
        for site, slot, content in patches:
            # Bytes that a trace's hook leaves behind can put the decoding of x86_64 out of step.
            known |= {(at, slot) for at in range(site, site + len(content))}
            while site in self._copies and (self._copies[site], slot) not in known:
                known.add((site := self._copies[site], slot))
        if len(slots := column(sorted(symbols))):
            in_code = reads_in_code(binary, slots, [table.code for table in self._tables]) - known
            self.findings.fail_each(
                [*sorted(in_code), *reads_in_data(self.side, slots, [table.data for table in self._tables])],
                lambda read: f"{binary.place(read[0])} reads {symbols[read[1]]} without loading its library",
            )


def _stub_can_stand_for(symbol: Symbol) -> bool:
    return not (symbol.may_be_missing or symbol.library.is_weak or symbol.addend or _SURELY_DATA.match(symbol.name))


def _ordinal(binary: Binary, symbol: Symbol, imports: set[tuple[bytes, int]]) -> int:
    """Where several commands name its library, any will do, so it is the one that the original used."""
    named = [ordinal for ordinal, name in enumerate(binary.libraries, 1) if name == symbol.library.name]
    return max(named, key=lambda ordinal: (symbol.name, ordinal) in imports, default=0)


def _only_code_reads(binary: Binary, slot: int) -> bool:
    return any(
        s.start <= slot < s.end and (s.type in _POINTER_TYPES or s.name.endswith(_CLASS_REFERENCES))
        for s in binary.sections
    )


def _apply(binary: Binary, patches: list[Patch]) -> None:
    data = bytearray(binary.data)
    for site, _, content in patches:
        segment = next(each for each in binary.segments if each.start <= site < each.end)
        offset = segment.offset + site - segment.start
        data[offset : offset + len(content)] = content
    binary.data = bytes(data)
