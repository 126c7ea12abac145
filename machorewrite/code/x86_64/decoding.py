"""Decodes each x86_64 function from its start, and proves that what follows its code is jump tables and padding."""

import numpy as np
from capstone import x86_const as x86

from ...background import on_both_cores
from ...columns import Ints, Mask, covering, distinct, expand, ints, joined, run_starts
from ...image.model import Image
from ..functions import Functions
from ..instructions import Decoded, Ending, References, Role
from ..pins import Pins, Reason
from .disassembly import Instructions, disassemble
from .displacements import CALL_REL32, LEA, REL32, decoded_references, possible_addresses, possible_references

_BATCH_BYTES = 1 << 19
_ENTRY = 4
_PADDING = (x86.X86_INS_NOP, x86.X86_INS_INT3)
_STOPS = (x86.X86_INS_RET, x86.X86_INS_JMP, x86.X86_INS_UD2, x86.X86_INS_UD1, x86.X86_INS_HLT)
_INDIRECT, _JMP_REGISTER, _MODRM_REGISTER_FORM = 0xFF, 0xE0, 0xF8
_SUMS_INTO_RM, _SUMS_INTO_REG = (0x01, 0x29), (0x03, 0x2B, LEA)
_MOVSXD, _MODRM_DISPLACEMENT, _SIB = 0x63, 0x40, 4
_REX_B, _REX_R = 1, 4
_SCHEDULING_WINDOW = 8


def decode(image: Image, functions: Functions, has_landing_pads: Mask, pins: Pins) -> Decoded:
    decoder = _Decoder(image, functions)
    # capstone runs without the interpreter's lock.
    found = References.joined(on_both_cores(decoder.batch, functions.batches(_BATCH_BYTES)))

    inward = found[(found.role <= Role.SHORT_BRANCH) & ~decoder.undecodable[found.source]]
    reached = functions.index(inward.target)
    misses = (reached >= 0) & ~decoder.starts_instruction(inward.target) & functions.movable[reached]
    undecodable = decoder.undecodable | functions.mask(reached[misses])
    possible = possible_references(image, functions, undecodable)
    # The analysis doubts only code that could move. Nothing guessed may be patched in the rest.
    is_movable = functions.movable[possible.source]
    pins.hold(possible.target[~is_movable], Reason.FROM_DATA)
    found = References.joined([found[~undecodable[found.source]], possible[is_movable]])
    ending = np.where(undecodable, Ending.FALLS_THROUGH, decoder.ending)
    branches = found[found.role <= Role.SHORT_BRANCH]
    return Decoded(
        references=found,
        ending=ending,
        last_site=decoder.code_end - REL32,
        used_end=np.where(ending == Ending.STOPS, np.maximum(decoder.code_end, decoder.tables_end), functions.end),
        returns=decoder.returns,
        jumps_out=functions.mask(branches.source[image.read(branches.site - 1, "u1") != CALL_REL32]),
        undecodable=undecodable,
        is_table=np.zeros(len(functions), bool),
        has_table=decoder.tables_end > 0,
        computes_jumps=decoder.jumps_to_sum & (decoder.tables_end == 0),
        addresses=distinct(joined([*decoder.addresses, possible_addresses(image, functions, undecodable)])),
    )


class _Decoder:
    """Each batch fills its own rows of these columns."""

    def __init__(self, image: Image, functions: Functions) -> None:
        self.image, self.functions = image, functions
        self.undecodable, self.returns, self.jumps_to_sum = np.zeros((3, len(functions)), bool)
        self.ending = np.full(len(functions), Ending.FALLS_THROUGH)
        self.code_end, self.tables_end = functions.start.copy(), np.zeros(len(functions), np.int64)
        self.addresses = [ints()]
        self._is_start = np.zeros(len(image.data) + 1, bool)

    def starts_instruction(self, addresses: Ints) -> Mask:
        return self._is_start[self.image.file_offsets(addresses)]

    def batch(self, rows: Ints) -> References:
        image, functions = self.image, self.functions
        start, end = functions.start[rows], functions.end[rows]
        code = disassemble(image.data, image.file_offsets(start), start, end)
        owner = rows[covering(start, code.address)]
        found, odd = decoded_references(image, code, owner)

        # Compilers put a function's jump tables after its code, and take their addresses with LEA.
        is_own = (found.target >= functions.start[found.source]) & (found.target < functions.end[found.source])
        entry = found.target + image.read(found.target, "<i4")
        is_table = is_own & (found.role == Role.ADDRESS) & (found.target > found.site)
        is_table &= (entry >= functions.start[found.source]) & (entry <= found.target)
        limit = end.copy()
        np.minimum.at(limit, found.source[is_table] - rows[0], found.target[is_table])
        in_code = code.end <= limit[owner - rows[0]]
        code, owner = code[in_code], owner[in_code]
        keep = found.site < limit[found.source - rows[0]]
        found, is_own, is_table = found[keep], is_own[keep], is_table[keep]
        self.addresses.append(found.target[found.role == Role.ADDRESS])
        found.role[is_table] = Role.DISPATCH
        self._is_start[image.file_offsets(code.address)] = True

        is_branch = found.role <= Role.SHORT_BRANCH
        reads_itself = (found.role == Role.LOAD) | (found.target != functions.start[found.source])
        astray = np.where(is_branch, ~self.starts_instruction(found.target), reads_itself & ~is_table)
        # Calling the next instruction is a way to read the program counter.
        astray |= (found.target == found.site + REL32) & (image.read(found.site - 1, "u1") == CALL_REL32) & is_branch
        self.undecodable[found.source[is_own & astray]] = True
        self.undecodable[odd[limit[odd - rows[0]] == end[odd - rows[0]]]] = True
        self._read_endings(code, owner, rows, limit)
        self._read_tables(distinct(found.target[is_table]), rows, limit)
        self._find_sums(code, owner)
        return found[~(is_own & is_branch)]

    def _read_endings(self, code: Instructions, owner: Ints, rows: Ints, limit: Ints) -> None:
        decoded_end = self.functions.start[rows]
        is_last = np.roll(run_starts(owner), -1)
        decoded_end[owner[is_last] - rows[0]] = code.end[is_last]
        # Zeros decode in pairs.
        rest = limit - decoded_end
        self.undecodable[rows[(rest > 1) | ((rest == 1) & (self.image.read(decoded_end, "u1") != 0))]] = True

        is_real, is_zeros = ~_is_padding(code), _is_zeros(code)
        zeros, zeros_owner = code.address[is_zeros], owner[is_zeros]
        code, owner = code[is_real], owner[is_real]
        is_last = np.roll(run_starts(owner), -1)
        kinds = [np.isin(code.id[is_last], _STOPS), code.id[is_last] == x86.X86_INS_CALL]
        self.ending[owner[is_last]] = np.select(kinds, [Ending.STOPS, Ending.CALLS], Ending.FALLS_THROUGH)
        self.code_end[owner[is_last]] = code.end[is_last]
        self.undecodable[zeros_owner[zeros < self.code_end[zeros_owner]]] = True
        leaves = (code.id == x86.X86_INS_RET) | ((code.id == x86.X86_INS_JMP) & (code.opcode == _INDIRECT))
        self.returns[owner[leaves]] = True

    def _read_tables(self, bases: Ints, rows: Ints, limit: Ints) -> None:
        """Every entry must reach an instruction of its own function, or the end of its code."""
        image, functions = self.image, self.functions
        owner = functions.index(bases)
        is_last = np.roll(run_starts(owner), -1)
        bound = np.where(is_last, functions.end[owner], np.roll(bases, -1))
        table, index = expand((bound - bases) // _ENTRY)
        site, function = bases[table] + _ENTRY * index, owner[table]
        target, code_limit = bases[table] + image.read(site, "<i4"), limit[function - rows[0]]
        lands = (target >= functions.start[function]) & (target <= code_limit)
        lands &= self.starts_instruction(target) | (target == code_limit)
        table_end = bound - (bound - bases) % _ENTRY
        np.minimum.at(table_end, table[~lands], site[~lands])
        self.undecodable[owner[~is_last & (table_end != bound)]] = True

        owner, table_end = owner[is_last], table_end[is_last]
        self.tables_end[owner] = table_end
        tail = disassemble(image.data, image.file_offsets(table_end), table_end, functions.end[owner])
        tail = tail[_is_padding(tail)]
        padding = np.bincount(covering(table_end, tail.address), tail.end - tail.address, len(owner))
        self.undecodable[owner[functions.end[owner] - table_end - padding > 1]] = True

    def _find_sums(self, code: Instructions, owner: Ints) -> None:
        rm = code.second & 7 | (code.rex & _REX_B) << 3
        reg = code.second >> 3 & 7 | (code.rex & _REX_R) << 1
        jumps = np.flatnonzero((code.opcode == _INDIRECT) & (code.second & _MODRM_REGISTER_FORM == _JMP_REGISTER))
        row = np.maximum(jumps - np.arange(1, _SCHEDULING_WINDOW + 1)[:, None], 0)
        opcode, modrm = code.opcode[row], code.second[row]
        sums = np.isin(opcode, _SUMS_INTO_RM) & (rm[row] == rm[jumps])
        sums |= np.isin(opcode, _SUMS_INTO_REG) & (reg[row] == rm[jumps]) & ~code.is_rip_relative[row]
        # `movslq (%rax), %rcx` with no index reads a relative pointer, which the scan for those covers.
        is_relative = (
            (opcode == _MOVSXD) & (reg[row] == rm[jumps]) & (modrm < _MODRM_DISPLACEMENT) & (modrm & 7 != _SIB)
        )
        computes = (sums & (owner[row] == owner[jumps])).any(axis=0) & ~is_relative.any(axis=0)
        self.jumps_to_sum[owner[jumps[computes]]] = True


def _is_padding(code: Instructions) -> Mask:
    return np.isin(code.id, _PADDING) | _is_zeros(code)


def _is_zeros(code: Instructions) -> Mask:
    """`add %al, (%rax)` is valid, but nobody writes it."""
    return (code.opcode == 0) & (code.second == 0) & (code.end - code.address == 2)
