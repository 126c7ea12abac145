"""LC_DYLD_INFO's four opcode streams, and how to decode them.

Each is a program for a small state machine: a byte holds an opcode in its high half and an immediate in its low
half, and up to two LEB128 operands or a name follow. All instructions of a stream are evaluated at once, as columns.
On arm64e the bind stream is "threaded": it lists the imports, and then where chains of pointers start.
"""

from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum

import numpy as np

from ...support import MalformedError, RewriteError, check_reuse, reading
from ...support.columns import Buffer, Ints, Mask, expand, ints, latest, octets, run_starts
from ...support.records import record
from ..leb import MORE, read_ulebs
from ..linkedit import Table
from . import pointers
from .table import ORDINAL_WEAK, POINTER_SIZE, Fixups, Import, Kind, Slots

OPCODE_MASK, IMMEDIATE_MASK = 0xF0, 0x0F
TYPE_POINTER = 1
WEAK_IMPORT, NON_WEAK_DEFINITION = 0x1, 0x8
THREADED_TABLE_SIZE, THREADED_APPLY = 0xD0, 0xD1
STREAMS = {Kind.REBASE: Table.REBASE, Kind.BIND: Table.BIND, Kind.LAZY: Table.LAZY_BIND, Kind.WEAK: Table.WEAK_BIND}


class Rebase(IntEnum):
    DONE = 0x00
    SET_TYPE_IMM = 0x10
    SET_SEGMENT_AND_OFFSET_ULEB = 0x20
    ADD_ADDR_ULEB = 0x30
    ADD_ADDR_IMM_SCALED = 0x40
    DO_REBASE_IMM_TIMES = 0x50
    DO_REBASE_ULEB_TIMES = 0x60
    DO_REBASE_ADD_ADDR_ULEB = 0x70
    DO_REBASE_ULEB_TIMES_SKIPPING_ULEB = 0x80


class Bind(IntEnum):
    DONE = 0x00
    SET_DYLIB_ORDINAL_IMM = 0x10
    SET_DYLIB_ORDINAL_ULEB = 0x20
    SET_DYLIB_SPECIAL_IMM = 0x30
    SET_SYMBOL_TRAILING_FLAGS_IMM = 0x40
    SET_TYPE_IMM = 0x50
    SET_ADDEND_SLEB = 0x60
    SET_SEGMENT_AND_OFFSET_ULEB = 0x70
    ADD_ADDR_ULEB = 0x80
    DO_BIND = 0x90
    DO_BIND_ADD_ADDR_ULEB = 0xA0
    DO_BIND_ADD_ADDR_IMM_SCALED = 0xB0
    DO_BIND_ULEB_TIMES_SKIPPING_ULEB = 0xC0
    THREADED = 0xD0


# What follows each possible first byte: a number of operands, or one of these.
_NAME, _INVALID = 3, 4
_REBASE_OPERANDS = np.repeat([0, 0, 1, 1, 0, 0, 1, 1, 2, *[_INVALID] * 7], 16)
_BIND_OPERANDS = np.repeat([0, 0, 1, 0, _NAME, 0, 1, 1, 1, 0, 1, 0, 2, *[_INVALID] * 3], 16)
_BIND_OPERANDS[[THREADED_TABLE_SIZE, THREADED_APPLY]] = 1, 0


@record
class Program:
    """One row per instruction."""

    position: Ints
    end: Ints
    opcode: Ints
    immediate: Ints
    first: Ints
    second: Ints

    def where(self, *opcodes: int) -> Mask:
        return np.logical_or.reduce([self.opcode == opcode for opcode in opcodes])

    def pick(self, choices: Mapping[int, Ints | int]) -> Ints:
        """For each row, the choice that belongs to its opcode, or 0."""
        return np.select([self.opcode == opcode for opcode in choices], list(choices.values()))


def decode(tables: Mapping[Table, Buffer], slots: Slots) -> Fixups:
    parts = []
    for kind, table in STREAMS.items():
        if stream := tables.get(table):
            with reading(table.value):
                program = read_program(stream, kind)
                if kind == Kind.REBASE:
                    parts.append(_run_rebases(program, slots))
                else:
                    parts.append(_run_binds(program, bytes(stream), kind, slots))
    return Fixups.merged(*parts)


def read_program(stream: Buffer, kind: Kind) -> Program:
    data = octets(stream)
    size = len(data)
    operands = (_REBASE_OPERANDS if kind == Kind.REBASE else _BIND_OPERANDS)[data]
    after_number, after_name = _after_next(data < MORE), _after_next(data == 0)
    # Where the next instruction would be if one began at each byte. Following that from 0 finds the real ones.
    after = np.arange(1, size + 1)
    after = np.choose(
        operands, [after, after_number[after], after_number[after_number[after]], after_name[after], size]
    )
    if kind != Kind.LAZY:
        after[data & OPCODE_MASK == Bind.DONE] = size
    steps, found, cursor = after.tolist(), [], 0
    while cursor < size:
        found.append(cursor)
        cursor = steps[cursor]
    position = ints(found)
    operands = operands[position]
    if cursor > size or (operands == _INVALID).any():
        raise MalformedError(f"{STREAMS[kind].value}: bad opcode {data[found[-1]]:#04x} at offset {found[-1]}")
    first, second, cursors = np.zeros_like(position), np.zeros_like(position), position + 1
    rows = (operands == 1) | (operands == 2)
    first[rows], cursors[rows] = read_ulebs(data, cursors[rows])
    second[operands == 2] = read_ulebs(data, cursors[operands == 2])[0]
    byte = ints(data[position])
    return Program(position, after[position], byte & OPCODE_MASK, byte & IMMEDIATE_MASK, first, second)


def bind_cursors(program: Program, slots: Slots) -> tuple[Ints, Ints, Ints]:
    """For each instruction: the address that it starts at, how many slots it binds, and their spacing."""
    count = program.pick({Bind.DO_BIND: 1, Bind.DO_BIND_ADD_ADDR_ULEB: 1, Bind.DO_BIND_ADD_ADDR_IMM_SCALED: 1,
                          Bind.DO_BIND_ULEB_TIMES_SKIPPING_ULEB: program.first})  # fmt: skip
    stride = POINTER_SIZE + program.pick({
        Bind.DO_BIND_ADD_ADDR_ULEB: program.first,
        Bind.DO_BIND_ADD_ADDR_IMM_SCALED: program.immediate * POINTER_SIZE,
        Bind.DO_BIND_ULEB_TIMES_SKIPPING_ULEB: program.second,
    })  # fmt: skip
    advance = count * stride + program.pick({Bind.ADD_ADDR_ULEB: program.first})
    return _cursors(program, Bind.SET_SEGMENT_AND_OFFSET_ULEB, advance, slots), count, stride


def _after_next(stops: Mask) -> Ints:
    """For each position, the one after the next stop. Past the last stop, one more than the length."""
    size = len(stops)
    candidates = np.append(np.where(stops, np.arange(1, size + 1), size + 1), [size + 1, size + 1])
    return np.minimum.accumulate(candidates[::-1])[::-1]


def _cursors(program: Program, set_segment: int, advance: Ints, slots: Slots) -> Ints:
    """The address before each instruction, or -1 until a segment has been set."""
    travelled = np.cumsum(advance) - advance
    origin = latest(program.where(set_segment))
    segment = np.where(origin >= 0, program.immediate[origin], 0)
    return np.where(origin >= 0, slots.vmaddr[segment] + program.first[origin] + travelled - travelled[origin], -1)


def _expand(
    program: Program, set_type: int, cursor: Ints, count: Ints, stride: Ints, slots: Slots
) -> tuple[Ints, Ints]:
    """Each slot's instruction and address."""
    if (program.immediate[program.where(set_type)] != TYPE_POINTER).any():
        raise RewriteError("it has text relocations, which cannot be rewritten. Link it as position-independent code.")
    if ((count < 0) | (count > slots.capacity)).any() or count.sum() > slots.capacity:
        raise MalformedError("dyld info: more fixups than the file has room for")
    row, index = expand(count)
    return row, cursor[row] + index * stride[row]


def _run_rebases(program: Program, slots: Slots) -> Fixups:
    count = program.pick({
        Rebase.DO_REBASE_IMM_TIMES: program.immediate,
        Rebase.DO_REBASE_ULEB_TIMES: program.first,
        Rebase.DO_REBASE_ADD_ADDR_ULEB: 1,
        Rebase.DO_REBASE_ULEB_TIMES_SKIPPING_ULEB: program.first,
    })  # fmt: skip
    stride = POINTER_SIZE + program.pick(
        {Rebase.DO_REBASE_ADD_ADDR_ULEB: program.first, Rebase.DO_REBASE_ULEB_TIMES_SKIPPING_ULEB: program.second}
    )
    advance = count * stride + program.pick(
        {Rebase.ADD_ADDR_ULEB: program.first, Rebase.ADD_ADDR_IMM_SCALED: program.immediate * POINTER_SIZE}
    )
    cursor = _cursors(program, Rebase.SET_SEGMENT_AND_OFFSET_ULEB, advance, slots)
    _, address = _expand(program, Rebase.SET_TYPE_IMM, cursor, count, stride, slots)
    if not run_starts(np.sort(address)).all():
        raise MalformedError("rebase opcodes: a slot is rebased twice")
    return Fixups.rebases(address, slots.read(address))


def _run_binds(program: Program, stream: bytes, kind: Kind, slots: Slots) -> Fixups:
    cursor, count, stride = bind_cursors(program, slots)
    row, address = _expand(program, Bind.SET_TYPE_IMM, cursor, count, stride, slots)

    def state(values: Ints, *opcodes: int) -> Ints:
        setter = latest(program.where(*opcodes))[row]
        return np.where(setter >= 0, values[setter], 0)

    def name(at: int) -> bytes:
        return stream[program.position[at] + 1 : program.end[at] - 1]

    ordinals = {
        Bind.SET_DYLIB_ORDINAL_IMM.value: program.immediate,
        Bind.SET_DYLIB_ORDINAL_ULEB: program.first,
        Bind.SET_DYLIB_SPECIAL_IMM: np.where(program.immediate, program.immediate - 16, 0),
    }
    ordinal = np.full(len(row), ORDINAL_WEAK) if kind == Kind.WEAK else state(program.pick(ordinals), *ordinals)
    unused_bits = 64 - np.clip(7 * (program.end - program.position - 1), 1, 64)
    addend = state(program.first << unused_bits >> unused_bits, Bind.SET_ADDEND_SLEB)
    sets_symbol = program.where(Bind.SET_SYMBOL_TRAILING_FLAGS_IMM)
    named_by = latest(sets_symbol)[row]
    if (named_by < 0).any():
        raise MalformedError(f"{STREAMS[kind].value}: a bind comes before any symbol")
    is_new = run_starts(named_by, ordinal)
    check_reuse(STREAMS[kind].value, int((program.end - program.position)[named_by[is_new]].sum()), len(stream))
    imports = [
        Import(name(at), library, bool(program.immediate[at] & WEAK_IMPORT))
        for at, library in zip(named_by[is_new].tolist(), ordinal[is_new].tolist())
    ]
    symbol = np.cumsum(is_new) - 1
    if program.where(Bind.THREADED).any():
        table = [(imports[number], extra) for number, extra in zip(symbol.tolist(), addend.tolist())]
        firsts = cursor[program.where(Bind.THREADED) & (program.immediate == THREADED_APPLY & IMMEDIATE_MASK)]
        return pointers.decode(slots, pointers.walk(slots, firsts, pointers.ARM64E)[0], pointers.ARM64E, table)
    slots.file_offsets(address)
    named = np.flatnonzero(sets_symbol & (kind == Kind.WEAK))
    is_strong = program.immediate[named] & NON_WEAK_DEFINITION != 0
    unbound = np.setdiff1d(named[~is_strong], named_by)
    binds = Fixups.rows(address, kind, addend, symbol, imports=imports)
    return replace(binds, overrides=list(map(name, named[is_strong])), offered=list(map(name, unbound)))
