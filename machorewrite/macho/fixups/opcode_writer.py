"""Encodes fixups as the opcode streams that `opcodes` describes."""

from collections.abc import Mapping

import numpy as np

from ...support import RewriteError
from ...support.columns import Buffer, Ints, among, ints, octets, offsets_of, padded, run_starts
from ..leb import sleb, uleb, uleb_widths, write_ulebs
from ..linkedit import Table
from . import opcodes, pointers
from .opcodes import IMMEDIATE_MASK, NON_WEAK_DEFINITION, STREAMS, TYPE_POINTER, WEAK_IMPORT, Bind, Rebase
from .table import POINTER_SIZE, TOP_BYTE_SHIFT, Fixups, Import, Kind, Slots

_ABSENT, _SECOND_OPERAND = -1, -2
_THREADED_PAGE_SIZE = 0x4000


def encode(fixups: Fixups, slots: Slots, old: Fixups | None, old_tables: Mapping[Table, Buffer]) -> dict[Table, Buffer]:
    """Writes the slots and returns the streams.

    `old` is what `old_tables` decode to, if the image already has opcodes. A stream whose rows are the same is kept.
    """
    is_rebase = fixups.is_rebase
    rebased, bound = fixups.address[is_rebase], fixups.address[~is_rebase]
    if old:
        bound = bound[~among(bound, old.address)]
    slots.write(bound, np.zeros_like(bound))
    slots.write(rebased, (fixups.value | fixups.top_byte << TOP_BYTE_SHIFT)[is_rebase])

    tables: dict[Table, Buffer] = {Table.REBASE: _rebase_stream(rebased, slots)}
    for kind in (Kind.BIND, Kind.WEAK):
        rows, table = fixups[fixups.kind == kind], STREAMS[kind]
        has_same_names = old and (old.overrides, old.offered) == (fixups.overrides, fixups.offered)
        unchanged = old and has_same_names and not len(rows.differences(old[old.kind == kind]))
        tables[table] = old_tables[table] if unchanged else _bind_stream(rows, kind, slots)
    lazy = fixups.address[fixups.kind == Kind.LAZY]
    tables[Table.LAZY_BIND] = _lazy_stream(old_tables.get(Table.LAZY_BIND, b""), lazy, slots)
    return tables


def encode_threaded(fixups: Fixups, slots: Slots) -> dict[Table, Buffer]:
    """The arm64e form. Weak binds, if any, stay in a stream of their own."""
    chained = fixups[fixups.kind != Kind.WEAK].winners()
    firsts, imports = pointers.encode(slots, chained, pointers.ARM64E, _THREADED_PAGE_SIZE)
    stream = bytearray([opcodes.THREADED_TABLE_SIZE]) + uleb(len(imports))
    current_addend = 0
    for entry, addend in imports:
        stream += _set_ordinal(entry.ordinal) + _set_symbol(entry) + bytes([Bind.SET_TYPE_IMM | TYPE_POINTER])
        if addend != current_addend:
            stream += bytes([Bind.SET_ADDEND_SLEB]) + sleb(addend)
            current_addend = addend
        stream.append(Bind.DO_BIND)
    for segment, offset in zip(*(column.tolist() for column in _segment_offsets(firsts, slots))):
        stream += bytes([Bind.SET_SEGMENT_AND_OFFSET_ULEB | segment, *uleb(offset), opcodes.THREADED_APPLY])
    weak = _bind_stream(fixups[fixups.kind == Kind.WEAK], Kind.WEAK, slots)
    return {Table.REBASE: b"", Table.BIND: _finished(stream), Table.WEAK_BIND: weak, Table.LAZY_BIND: b""}


def _segment_offsets(addresses: Ints, slots: Slots) -> tuple[Ints, Ints]:
    segment = slots.segment_of(addresses)
    if segment.max(initial=0) > IMMEDIATE_MASK:
        raise RewriteError("opcodes reach only the first 16 segments. Keep this binary on chained fixups.")
    return segment, addresses - slots.vmaddr[segment]


def _assemble(*steps: tuple[Ints, Ints]) -> tuple[bytes, Ints]:
    """Each step is a column of opcodes and a column of operands, either of which may be absent in a row.

    Returns the steps of row 0, then those of row 1 and so on, and where each row starts.
    """
    opcode, operand = (np.column_stack(columns).ravel() for columns in zip(*steps))
    present = opcode >= 0
    widths = np.where((opcode != _ABSENT) & (operand != _ABSENT), uleb_widths(np.maximum(operand, 0)), 0)
    position = offsets_of(present + widths)
    out = np.zeros((present + widths).sum(), np.uint8)
    out[position[present]] = opcode[present]
    write_ulebs(out, position + present, operand, widths)
    return out.tobytes(), position[:: len(steps)]


def _finished(stream: Buffer) -> Buffer:
    return padded(bytes(stream) + bytes([Bind.DONE]))


def _rebase_stream(addresses: Ints, slots: Slots) -> Buffer:
    if not len(addresses):
        return b""
    segment, offset = _segment_offsets(addresses, slots)
    first = np.flatnonzero(run_starts(segment, offset - POINTER_SIZE * np.arange(len(offset))))
    segment, offset, count = segment[first], offset[first], np.diff(first, append=len(addresses))
    gap = offset - np.roll(offset + count * POINTER_SIZE, 1)
    jumps = run_starts(segment) | (gap < 0)
    # A lone pointer carries the distance to the next run in its own opcode.
    skips = (count == 1) & ~np.roll(jumps, -1)
    skip = np.roll(gap, -1)
    # Evenly spaced lone pointers, as in an array of structures, share one opcode.
    group = np.flatnonzero(run_starts(skip) | ~skips | ~np.roll(skips, 1))
    repeats = np.diff(group, append=len(skips))
    scaled = (gap % POINTER_SIZE == 0) & (gap <= IMMEDIATE_MASK * POINTER_SIZE)
    moves = [jumps, np.roll(skips, 1), scaled]
    move = np.select(
        moves,
        [Rebase.SET_SEGMENT_AND_OFFSET_ULEB | segment, _ABSENT, Rebase.ADD_ADDR_IMM_SCALED | gap // POINTER_SIZE],
        Rebase.ADD_ADDR_ULEB,
    )
    distance = np.select(moves, [offset, _ABSENT, _ABSENT], gap)
    count, skip = count[group], skip[group]
    acts = [repeats > 1, skips[group], count <= IMMEDIATE_MASK]
    act = np.select(
        acts,
        [Rebase.DO_REBASE_ULEB_TIMES_SKIPPING_ULEB, Rebase.DO_REBASE_ADD_ADDR_ULEB, Rebase.DO_REBASE_IMM_TIMES | count],
        Rebase.DO_REBASE_ULEB_TIMES,
    )
    body, _ = _assemble(
        (move[group], distance[group]),
        (act, np.select(acts, [repeats, skip, _ABSENT], count)),
        (np.where(repeats > 1, _SECOND_OPERAND, _ABSENT), skip),
    )
    return _finished(bytes([Rebase.SET_TYPE_IMM | TYPE_POINTER]) + body)


def _bind_stream(binds: Fixups, kind: Kind, slots: Slots) -> Buffer:
    """Sorted by name, which dyld2 needs in order to merge the weak streams of several images."""
    binds = binds.winners()
    unbound = dict.fromkeys(binds.offered, 0) | dict.fromkeys(binds.overrides, NON_WEAK_DEFINITION)
    unbound = unbound if kind == Kind.WEAK else {}
    if not len(binds) and not unbound:
        return b""
    rank = np.argsort(ints(sorted(range(len(binds.imports)), key=binds.imports.__getitem__)))
    binds = binds[np.lexsort((binds.address, binds.value, rank[binds.symbol]))]
    segment, offset = _segment_offsets(binds.address, slots)
    gap = offset - np.roll(offset + POINTER_SIZE, 1)
    is_new = run_starts(binds.symbol, binds.value)
    jumps = run_starts(segment) | (gap < 0)
    skip = np.where(np.roll(jumps, -1), 0, np.roll(gap, -1))
    acts = [skip == 0, (skip % POINTER_SIZE == 0) & (skip <= IMMEDIATE_MASK * POINTER_SIZE)]
    act = np.select(
        acts, [Bind.DO_BIND, Bind.DO_BIND_ADD_ADDR_IMM_SCALED | skip // POINTER_SIZE], Bind.DO_BIND_ADD_ADDR_ULEB
    )
    body, position = _assemble(
        (np.where(jumps, Bind.SET_SEGMENT_AND_OFFSET_ULEB | segment, _ABSENT), offset),
        (act, np.where(acts[0] | acts[1], _ABSENT, skip)),
    )
    bounds = [*position[is_new].tolist(), len(body)]
    groups = [
        (name, bytes([Bind.SET_SYMBOL_TRAILING_FLAGS_IMM | flags]) + name + b"\0") for name, flags in unbound.items()
    ]
    current_ordinal, current_addend = None, 0
    for symbol, addend, start, end in zip(
        binds.symbol[is_new].tolist(), binds.value[is_new].tolist(), bounds, bounds[1:]
    ):
        entry = binds.imports[symbol]
        group = _set_symbol(entry)
        if kind != Kind.WEAK and entry.ordinal != current_ordinal:
            group = _set_ordinal(entry.ordinal) + group
        if not start:
            group += bytes([Bind.SET_TYPE_IMM | TYPE_POINTER])
        if addend != current_addend:
            group += bytes([Bind.SET_ADDEND_SLEB]) + sleb(addend)
        current_ordinal, current_addend = entry.ordinal, addend
        groups.append((entry.name, group + body[start:end]))
    return _finished(b"".join(group for _, group in sorted(groups, key=lambda item: item[0])))


def _lazy_stream(old: Buffer, kept: Ints, slots: Slots) -> Buffer:
    """`__stub_helper` holds offsets into this stream, so entries never move. Those no longer wanted are blanked."""
    if not len(old):
        return old
    program = opcodes.read_program(old, Kind.LAZY)
    cursor, count, _ = opcodes.bind_cursors(program, slots)
    separators = np.flatnonzero(program.where(Bind.DONE))
    stream = bytearray(old)
    for row in np.flatnonzero((count > 0) & ~among(cursor, kept)):
        before = separators[: np.searchsorted(separators, row)]
        start, end = program.end[before[-1]] if len(before) else 0, program.end[row]
        stream[start:end] = bytes(int(end - start))
    return stream


def with_ordinals(lazy: Buffer, ordinals: Mapping[int, int]) -> Buffer:
    """A lazy stream with lower library ordinals. Each keeps its width, so that no entry moves."""
    if not len(lazy):
        return lazy
    program, stream = opcodes.read_program(lazy, Kind.LAZY), octets(lazy).copy()
    short, long = program.where(Bind.SET_DYLIB_ORDINAL_IMM), program.where(Bind.SET_DYLIB_ORDINAL_ULEB)
    new_short, new_long = (
        ints([ordinals.get(old, old) for old in column.tolist()])
        for column in (program.immediate[short], program.first[long])
    )
    stream[program.position[short]] = Bind.SET_DYLIB_ORDINAL_IMM | new_short
    write_ulebs(stream, program.position[long] + 1, new_long, (program.end - program.position - 1)[long])
    return stream.tobytes()


def _set_ordinal(ordinal: int) -> bytes:
    if ordinal <= 0:
        return bytes([Bind.SET_DYLIB_SPECIAL_IMM | ordinal & IMMEDIATE_MASK])
    if ordinal <= IMMEDIATE_MASK:
        return bytes([Bind.SET_DYLIB_ORDINAL_IMM | ordinal])
    return bytes([Bind.SET_DYLIB_ORDINAL_ULEB]) + uleb(ordinal)


def _set_symbol(entry: Import) -> bytes:
    return bytes([Bind.SET_SYMBOL_TRAILING_FLAGS_IMM | (WEAK_IMPORT if entry.weak else 0)]) + entry.name + b"\0"
