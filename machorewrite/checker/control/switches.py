"""Reads the jump tables that compilers make. A case is often no function, but a named label makes it look like one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..decoding import arm64
from ..decoding.arm64 import Form
from ..decoding.functions import Functions
from ..decoding.references import Turn
from ..readers import PAGE, Column, at_every_byte, column, distinct, holder, joined

_SUM = Form(0xFF000000, 0x8B000000)
_EXTENDS, _SIGNED_EXTENSION = 1 << 21, 1 << 15
_INDEXED_LOAD = Form(0x3F200C00, 0x38200800)
_LONGEST_DISPATCH, _FARTHEST_HOISTED, _MOST_ENTRIES = 12, 4096, 1 << 16


class Table(NamedTuple):
    dispatch: int
    start: int
    anchor: int
    """What the entries count from."""
    entry_type: str = "<i4"
    scale: int = 1


class Cases(NamedTuple):
    dispatches: Column
    anchors: Column
    targets: Column


def read_cases(code: Functions, is_label: Column, block_starts: Column) -> Cases:
    """Nothing marks a table's end. It is read up to the next thing that is named, while its entries make sense.

    `is_label` says which function starts could be labels inside the function before them.
    """
    tables = list(_arm64_tables(code) if code.binary.is_arm else _x86_tables(code))
    named = distinct(joined([code.taken_addresses(), column(t.start for t in tables)]), code.starts)
    limits = np.append(named, 1 << 62)[np.searchsorted(named, column(t.start for t in tables), "right")]
    targets = [_entries(code, table, limit) for table, limit in zip(tables, limits.tolist())]
    rows = np.repeat(np.arange(len(tables)), column(map(len, targets)))
    target, dispatch = joined(targets), column(table.dispatch for table in tables)[rows]
    own, reached = code.holding(dispatch), code.holding(target)
    whole_function = np.cumsum(~is_label)
    is_case = (reached >= 0) & (whole_function[own] == whole_function[reached])
    is_case &= (own == reached) | (holder(block_starts, block_starts + 1, target) >= 0)
    misses = np.cumsum(~is_case)
    first = np.searchsorted(rows, rows)
    keep = misses == (misses - ~is_case)[first]
    return Cases(dispatch[keep], column(table.anchor for table in tables)[rows[keep]], target[keep])


def _entries(code: Functions, table: Table, limit: int) -> Column:
    width = np.dtype(table.entry_type).itemsize
    data = code.binary.read(table.start, min(limit - table.start, _MOST_ENTRIES * width))
    return table.anchor + table.scale * np.frombuffer(data, table.entry_type, len(data) // width).astype(np.int64)


def _x86_tables(code: Functions) -> Iterator[Table]:
    """An address in code is a table if its first entry leads back, to near an indirect jump that follows the LEA."""
    rows, jumps = code.address_rows(), code.turns.sites[code.turns.kinds == Turn.INDIRECT_JUMP]
    rows = rows[(code.holding(code.targets[rows]) >= 0) & (code.targets[rows] > code.sites[rows])]
    sites, tables = code.sites[rows], code.targets[rows]
    following = np.append(jumps, 1 << 62)[np.searchsorted(jumps, sites)]
    tables, first = np.unique(tables[following < tables], return_index=True)
    dispatches = following[following < code.targets[rows]][first]
    for section in code.sections:
        values = at_every_byte(code.binary.view(section), "<i4")
        here = (tables >= section.start) & (tables < section.start + len(values))
        entries = values[tables[here] - section.start]
        leads_back = (entries < 0) & (tables[here] + entries >= section.start)
        for dispatch, table in zip(dispatches[here][leads_back].tolist(), tables[here][leads_back].tolist()):
            yield Table(dispatch, table, table)


def _arm64_tables(code: Functions) -> Iterator[Table]:
    """ADR of an anchor, a load from the table, an ADD of the two, and a branch to the sum."""
    jumps = code.turns.sites[code.turns.kinds == Turn.INDIRECT_JUMP]
    for section in code.sections:
        words = np.frombuffer(code.binary.view(section), "<u4", section.size // 4)
        index = (jumps[(jumps >= section.start + 4) & (jumps < section.end)] - section.start) // 4
        # Hardening and scheduling can put a little between the ADD and the branch.
        near = np.maximum(index[:, None] - np.arange(1, 4), 0)
        is_sum = _SUM.matches(words[near]) & (_field(words[near], 0) == _field(words[index], 5)[:, None])
        for row in np.flatnonzero(is_sum.any(axis=1)).tolist():
            if table := _arm64_table(words, section.start, int(index[row]), int(near[row, is_sum[row].argmax()])):
                yield table


def _arm64_table(words: Column, address: int, jump: int, at: int) -> Table | None:
    total, first = int(words[at]), max(at - _LONGEST_DISPATCH, 0)
    operands = [_field(total, 5), _field(total, 16)]
    recent = reversed(list(enumerate(words[first:at].tolist(), first)))
    found = ((index, word) for index, word in recent if _INDEXED_LOAD.matches(word) and _field(word, 0) in operands)
    load_at, load = next(found, (0, 0))
    if not load:
        return None
    operands.remove(_field(load, 0))
    anchor, start = _address_in(words, address, at, operands[0]), _address_in(words, address, load_at, _field(load, 5))
    if anchor is None or start is None:
        return None
    is_signed = load >> 23 & 1 or (total & _EXTENDS and total & _SIGNED_EXTENSION)
    shift = total >> 10 & (7 if total & _EXTENDS else 15)
    return Table(
        address + 4 * jump, start, anchor, f"<{'i' if is_signed else 'u'}{1 << min(load >> 30, 2)}", 1 << shift
    )


def _address_in(words: Column, address: int, before: int, register: int) -> int | None:
    """What the nearest earlier ADR, or ADRP and ADD, left in a register."""
    for reach in _LONGEST_DISPATCH, _FARTHEST_HOISTED:
        first = max(before - reach, 0)
        window = words[first:before]
        for index in (first + np.flatnonzero(_field(window, 0) == register))[::-1].tolist():
            word, site = int(words[index]), address + 4 * index
            if arm64.ADR.matches(word):
                return int(site + arm64.split_offset(word))
            if arm64.ADRP.matches(word):
                return int((site & -PAGE) + PAGE * arm64.split_offset(word))
            if arm64.ADD.matches(word):
                page = _page_in(words, address, index, _field(word, 5))
                return None if page is None else page + (word >> 10 & 0xFFF)
    return None


def _page_in(words: Column, address: int, before: int, register: int) -> int | None:
    for index in range(before - 1, max(before - _LONGEST_DISPATCH, 0) - 1, -1):
        if arm64.ADRP.matches(word := int(words[index])) and _field(word, 0) == register:
            return int((address + 4 * index & -PAGE) + PAGE * arm64.split_offset(word))
    return None


def _field(words: Any, lowest: int) -> Any:
    """A register's number."""
    return words >> lowest & 0x1F
