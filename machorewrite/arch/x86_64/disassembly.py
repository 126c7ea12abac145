"""Splits x86_64 code into instructions with capstone, and reads its results as columns.

capstone's Python objects cost ten times as much as its decoding, so this calls the C function underneath them.
Where `forms` is compiled, it spares capstone nearly every instruction.
"""

import ctypes
import operator
import threading
from dataclasses import dataclass, fields
from functools import reduce
from typing import Self

import capstone
import numpy as np
from capstone.x86_const import X86_INS_UD1

from ...support.columns import Column, Ints, Mask, Octets, covering, ints, run_starts
from ...support.compiled import is_compiled
from . import forms

_RECORD = capstone._cs_insn
_LONGEST_OPERANDS = 96
_DTYPE = np.dtype({
    "names": ["id", "address", "size", "bytes", "operands"],
    "formats": ["u4", "i8", "u2", "24u1", f"{_LONGEST_OPERANDS}u1"],
    "offsets": [getattr(_RECORD, name).offset for name in ("id", "address", "size", "bytes", "op_str")],
    "itemsize": ctypes.sizeof(_RECORD),
})  # fmt: skip
_BUFFER_RECORDS = 1 << 13

_IS_PREFIX = np.zeros(256, bool)
_IS_PREFIX[[*b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3", *range(0x40, 0x50)]] = True
_ESCAPE, _THREE_BYTE_MAPS, _XOP, _FIRST_XOP_MAP, _XOP_MAP_MASK = 0x0F, (0x38, 0x3A), 0x8F, 8, 0x1F
# From the first byte of an opcode to the ModRM byte: two-byte opcodes, VEX, VEX and EVEX.
_OPCODE_LENGTH = np.ones(256, np.int64)
_OPCODE_LENGTH[[_ESCAPE, 0xC5, 0xC4, 0x62]] = 2, 3, 4, 5
MODRM_BASE_MASK, MODRM_RIP = 0xC7, 0x05
_SIB, _REGISTER_MODE, _DISPLACEMENT_BY_MODE = 4, 3, (0, 1, 4, 0)
_AFTER_A_TRAP = 512
"""How many bytes to decode at a time from there on, since traps come in crowds."""
_REX_MASK, _REX = 0xF0, 0x40
_LONGEST, _RIP_OPERAND = 15, 5
_NEARLY_ALL = 0.9
"""From this share on, a mask selects more quickly than row numbers do."""
USES_FORMS = is_compiled(forms.__name__)
_FORM_TABLE = np.zeros(forms.FORMS, np.int32)
_THREAD = threading.local()
# These keep the interpreter's lock, which takes longer to win back than one instruction takes to decode.
_WORD, _POINTER = ctypes.c_uint64, ctypes.c_void_p
_disasm = ctypes.PYFUNCTYPE(_WORD, _WORD, _POINTER, _WORD, _WORD, _WORD, _POINTER)(("cs_disasm", capstone._cs))
_free = ctypes.PYFUNCTYPE(None, _POINTER, _WORD)(("cs_free", capstone._cs))


@dataclass(frozen=True)
class Instructions:
    address: Ints
    end: Ints
    id: Column
    """capstone's number for the mnemonic."""
    opcode: Column
    """Its first byte, after any prefixes."""
    second: Column
    """The byte after that, or 0."""
    rex: Column
    operands_at: Ints
    """The address of the ModRM byte, or of the displacement of a branch."""
    is_rip_relative: Mask

    def __getitem__(self, rows: Column) -> Self:
        if rows.dtype == bool and np.count_nonzero(rows) < len(rows) * _NEARLY_ALL:
            rows = np.flatnonzero(rows)
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))


def one_of(column: Column, choices: tuple[int, ...]) -> Mask:
    """For a few choices this is many times quicker than `np.isin`."""
    return reduce(operator.or_, (column == choice for choice in choices))


def disassemble(data: Octets, offsets: Ints, starts: Ints, ends: Ints) -> Instructions:
    """Decodes each range, found at its offset in `data`, up to its end or to bytes that are no instruction.

    capstone takes the sanitizers' UD1 to have no operand, and is out of step after it. Such ranges are decoded again.
    """
    code, parts = _decode(data, offsets, starts, ends), list[Instructions]()
    if not (code.id == X86_INS_UD1).any():
        return code
    limits = ends
    while len(starts):
        owner, traps = covering(starts, code.address), np.flatnonzero(code.id == X86_INS_UD1)
        traps = traps[run_starts(owner[traps])]
        code.end[traps] += _operand_lengths(data, code.end[traps] + (offsets - starts)[owner[traps]])
        last = np.full(len(starts), len(owner))
        last[owner[traps]] = traps
        is_kept = (np.arange(len(owner)) <= last[owner]) & (code.end <= ends[owner])
        parts.append(code[is_kept])
        reached = starts.copy()
        np.maximum.at(reached, owner[is_kept], code.end[is_kept])
        going = (reached > starts) & (reached < ends) & ((last < len(owner)) | (limits < ends))
        offsets, starts, ends = (offsets + reached - starts)[going], reached[going], ends[going]
        limits = np.minimum(starts + _AFTER_A_TRAP, ends)
        code = _decode(data, offsets, starts, limits)
    code = Instructions.joined(parts)
    return code[np.argsort(code.address, kind="stable")]


def _operand_lengths(data: Octets, offsets: Ints) -> Ints:
    """Of the ModRM byte at each offset, with its SIB byte and displacement."""
    modrm, sib = (ints(data.take(at, mode="clip")) for at in (offsets, offsets + 1))
    mode, has_sib = modrm >> 6, (modrm & 7 == _SIB) & (modrm >> 6 != _REGISTER_MODE)
    has_no_base = (mode == 0) & (np.where(has_sib, sib, modrm) & 7 == MODRM_RIP)
    return 1 + has_sib + ints(_DISPLACEMENT_BY_MODE)[mode] + 4 * has_no_base


def _decode(data: Octets, offsets: Ints, starts: Ints, ends: Ints) -> Instructions:
    return (_decode_by_forms if USES_FORMS else _decode_by_capstone)(data, offsets, starts, ends)


def _decode_by_forms(data: Octets, offsets: Ints, starts: Ints, ends: Ints) -> Instructions:
    most, adviser = int(np.maximum(ends - starts, 0).sum()), _Adviser(data)
    address, end, operands_at = (np.empty(most, np.int64) for _ in range(3))
    mnemonics, octets = np.empty(most, np.uint16), np.empty((4, most), np.uint8)
    ranges = np.stack([offsets, starts, ends], axis=1, dtype=np.int64)
    columns = address.data, end.data, operands_at.data, mnemonics.data, octets.data
    count = forms.split(data.data, ranges.data, _FORM_TABLE.data, adviser.learn, adviser.ask, *columns)
    opcode, second, rex, is_rip_relative = octets
    code = Instructions(address, end, mnemonics, opcode, second, rex, operands_at, is_rip_relative.view(bool))
    code = Instructions(*(getattr(code, column.name)[:count] for column in fields(code)))
    if adviser.rows:
        rows, asked = ints(adviser.rows), _columns(np.frombuffer(adviser.records, _DTYPE))
        for column in fields(code):
            getattr(code, column.name)[rows] = getattr(asked, column.name)
    return code


def _engine() -> capstone.Cs:
    """One for each thread, as it takes a millisecond to make."""
    if not hasattr(_THREAD, "engine"):
        _THREAD.engine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    return _THREAD.engine


class _Adviser:
    """Puts the questions of `forms.split` to capstone."""

    def __init__(self, data: Octets) -> None:
        self.rows: list[int] = []
        self.records = bytearray()
        self._source, self._result = data.ctypes.data, ctypes.POINTER(_RECORD)()
        self._handle, self._out = _engine().csh.value, ctypes.addressof(self._result)

    def learn(self, form: int) -> int:
        example = forms.example_of(form)
        if not _disasm(self._handle, example + bytes(_LONGEST), len(example) + _LONGEST, 0, 1, self._out):
            return forms.ASK
        record = self._result[0]
        reads_memory = b"rip" in record.op_str
        entry = forms.entry_for(record.id, record.size - (len(example) - 1) - _RIP_OPERAND * reads_memory, reads_memory)
        _free(self._result, 1)
        return entry

    def ask(self, row: int, offset: int, address: int, room: int, most: int) -> tuple[int, int]:
        if not (count := _disasm(self._handle, self._source + offset, room, address, most, self._out)):
            return 0, 0
        self.rows += range(row, row + count)
        self.records += ctypes.string_at(self._result, count * _DTYPE.itemsize)
        last = self._result[count - 1]
        size = (last.address + last.size - address) % (1 << 64)
        _free(self._result, count)
        return count, size


def _decode_by_capstone(data: Octets, offsets: Ints, starts: Ints, ends: Ints) -> Instructions:
    engine = _engine()
    records, used, parts = np.empty(2 * _BUFFER_RECORDS, _DTYPE), 0, []
    result, source, destination = ctypes.POINTER(_RECORD)(), data.ctypes.data, records.ctypes.data
    for offset, start, end in zip(offsets.tolist(), starts.tolist(), ends.tolist()):
        count = _BUFFER_RECORDS
        while count == _BUFFER_RECORDS and start < end:
            code = ctypes.cast(source + offset, ctypes.POINTER(ctypes.c_char))
            count = capstone._cs.cs_disasm(engine.csh, code, end - start, start, _BUFFER_RECORDS, ctypes.byref(result))
            if count:
                ctypes.memmove(destination + used * _DTYPE.itemsize, result, count * _DTYPE.itemsize)
                capstone._cs.cs_free(result, count)
                used += count
            if count == _BUFFER_RECORDS:
                length = int(records["address"][used - 1] + records["size"][used - 1]) - start
                offset, start = offset + length, start + length
            if used >= _BUFFER_RECORDS:
                parts.append(_columns(records[:used]))
                used = 0
    parts.append(_columns(records[:used]))
    return Instructions.joined(parts)


def _columns(records: Column) -> Instructions:
    raw, rows = np.ascontiguousarray(records["bytes"]), np.arange(len(records))
    position, prefixed = np.zeros(len(rows), np.int64), rows
    address, size = records["address"].copy(), ints(records["size"])
    while len(
        prefixed := prefixed[_IS_PREFIX[raw[prefixed, position[prefixed]]] & (position[prefixed] < size[prefixed])]
    ):
        position[prefixed] += 1
    opcode, second, before = raw[rows, position], raw[rows, position + 1], raw[rows, position - 1]
    opcode[position >= size], second[position + 1 >= size] = 0, 0  # The rest of a record is left from earlier ones.
    operands = position + _OPCODE_LENGTH[opcode] + ((opcode == _ESCAPE) & one_of(second, _THREE_BYTE_MAPS))
    operands += 3 * ((opcode == _XOP) & (second & _XOP_MAP_MASK >= _FIRST_XOP_MAP))

    # Not every opcode has a ModRM byte, so capstone's text has the last word.
    is_rip_relative = (raw[rows, operands] & MODRM_BASE_MASK == MODRM_RIP) & (size - operands > 4)
    text = records["operands"][is_rip_relative]
    mentions = (text[:, :-1] == ord("i")) & (text[:, 1:] == ord("p")) & np.logical_and.accumulate(text[:, 1:], axis=1)
    is_rip_relative[is_rip_relative] = mentions.any(axis=1)
    rex = np.where((position > 0) & (before & _REX_MASK == _REX), before, 0)
    mnemonic = records["id"].astype(np.uint16)
    return Instructions(address, address + size, mnemonic, opcode, second, rex, address + operands, is_rip_relative)
