"""Decodes each x86_64 function from its start, and proves that what follows its code is jump tables and padding."""

import numpy as np
from capstone import x86_const as x86

from ...code import Functions, References, Role, Uses
from ...image.model import Image
from ...support.background import on_both_cores
from ...support.columns import Ints, Mask, covering, distinct, expand, ints, joined, run_starts
from ..cpu import Control, Decoded, Ending
from .disassembly import Instructions, disassemble, one_of
from .displacements import CALL_REL32, REL32, decoded_references, possible_addresses, possible_references
from .sums import INDIRECT, is_summed, jumps_to_sums

_BATCH_BYTES = 1 << 18
_ENTRY = 4
_PADDING = (x86.X86_INS_NOP, x86.X86_INS_INT3)
_TRAPS = (x86.X86_INS_UD2, x86.X86_INS_UD1, x86.X86_INS_HLT)
_STOPS = (x86.X86_INS_RET, x86.X86_INS_JMP, *_TRAPS)


def decode(image: Image, functions: Functions, has_landing_pads: Mask) -> Decoded:
    decoder = _Decoder(image, functions)
    # NumPy and capstone run without the interpreter's lock. The parts stay apart, so that no copy is large.
    parts = on_both_cores(decoder.batch, functions.batches(_BATCH_BYTES))
    undecodable = decoder.undecodable | functions.mask(joined([decoder.entered_astray(part) for part in parts]))
    del decoder.is_start
    for number, part in enumerate(parts):
        parts[number] = part[~undecodable[part.source]]
    parts.append(possible_references(image, functions, undecodable))
    jumps_out = functions.mask(joined([_jump_sources(image, part) for part in parts]))
    found = References.joined(parts)
    del parts
    addresses = References.joined([*decoder.addresses, possible_addresses(image, functions, undecodable)])
    summed, nothing = References.joined(decoder.summed), Uses(ints(), ints())
    ending = np.where(undecodable, Ending.FALLS_THROUGH, decoder.ending)
    return Decoded(
        references=found,
        ending=ending,
        code_end=decoder.code_end,
        enters_padding=decoder.enters_padding,
        has_strays=decoder.has_strays,
        jumps_indirectly=decoder.jumps_indirectly,
        dispatches=decoder.jumps_to_sum | (decoder.tables_end > 0),
        used_end=np.where(ending == Ending.STOPS, np.maximum(decoder.code_end, decoder.tables_end), functions.end),
        returns=decoder.returns,
        jumps_out=jumps_out,
        undecodable=undecodable,
        is_table=np.zeros(len(functions), bool),
        has_table=decoder.tables_end > 0,
        computes_jumps=decoder.jumps_to_sum & (decoder.tables_end == 0),
        addresses=Uses(addresses.source, addresses.target),
        summed=Uses(summed.source, summed.target),
        unproved_pages=nothing,
        unpatchable=nothing,
    )


def control(image: Image, starts: Ints, ends: Ints) -> Control:
    code = disassemble(image.data, image.file_offsets(starts), starts, ends)
    found, _ = decoded_references(image, code, np.arange(len(code.address)))
    found, is_call = found[found.role <= Role.SHORT_BRANCH], code.id == x86.X86_INS_CALL
    target = np.full(len(is_call), -1)
    target[found.source] = found.target
    is_real, is_branch = ~_is_padding(code) & ~one_of(code.id, _TRAPS), (target >= 0) & ~is_call
    return Control(code.address[is_real], code.end[one_of(code.id, _STOPS)], code.end[is_call], target[is_call],
                   code.address[is_branch], target[is_branch])  # fmt: skip


class _Decoder:
    """Each batch fills its own rows of these columns."""

    def __init__(self, image: Image, functions: Functions) -> None:
        self.image, self.functions = image, functions
        self.undecodable, self.returns, self.jumps_to_sum = np.zeros((3, len(functions)), bool)
        self.enters_padding, self.has_strays, self.jumps_indirectly = np.zeros((3, len(functions)), bool)
        self.ending = np.full(len(functions), Ending.FALLS_THROUGH)
        self.code_end, self.tables_end = functions.start.copy(), np.zeros(len(functions), np.int64)
        self.addresses: list[References] = []
        self.summed: list[References] = []
        self.is_start = np.zeros(len(image.data) + 1, bool)

    def starts_instruction(self, addresses: Ints) -> Mask:
        return self.is_start[self.image.file_offsets(addresses)]

    def entered_astray(self, found: References) -> Ints:
        """The functions that a branch enters in the middle of an instruction."""
        targets = found.target[(found.role <= Role.SHORT_BRANCH) & ~self.undecodable[found.source]]
        reached = self.functions.index(targets)
        return reached[(reached >= 0) & ~self.starts_instruction(targets) & ~self.functions.is_stub[reached]]

    def batch(self, rows: Ints) -> References:
        image, functions = self.image, self.functions
        start, end = functions.start[rows], functions.end[rows]
        code = disassemble(image.data, image.file_offsets(start), start, end)
        counts = np.diff(np.searchsorted(code.address, start), append=len(code.address))
        owner = np.repeat(rows, counts)
        found, odd = decoded_references(image, code, owner)

        # Compilers put a function's jump tables after its code, and take their addresses with LEA.
        is_own = (found.target >= functions.start[found.source]) & (found.target < functions.end[found.source])
        is_table = is_own & (found.role == Role.ADDRESS) & (found.target > found.site)
        tables = found[is_table]
        entry = tables.target + image.read(tables.target, "<i4")
        is_table[is_table] = (entry >= functions.start[tables.source]) & (entry <= tables.target)
        limit = end.copy()
        np.minimum.at(limit, found.source[is_table] - rows[0], found.target[is_table])
        in_code = code.end <= np.repeat(limit, counts)
        code, owner = code[in_code], owner[in_code]
        keep = found.site < limit[found.source - rows[0]]
        found, is_own, is_table = found[keep], is_own[keep], is_table[keep]
        self.addresses.append(taken := found[found.role == Role.ADDRESS])
        taken = taken[(functions.index(taken.target) >= 0) & ~is_table[found.role == Role.ADDRESS]]
        self.summed.append(taken[is_summed(image, code, covering(code.address, taken.site))])
        found.role[is_table] = Role.DISPATCH
        self.is_start[image.file_offsets(code.address)] = True

        is_branch = found.role <= Role.SHORT_BRANCH
        reads_itself = (found.role == Role.LOAD) | (found.target != functions.start[found.source])
        astray = np.where(is_branch, ~self.starts_instruction(found.target), reads_itself & ~is_table)
        # Calling the next instruction is a way to read the program counter.
        astray |= (found.target == found.site + REL32) & (image.read(found.site - 1, "u1") == CALL_REL32) & is_branch
        self.undecodable[found.source[is_own & astray]] = True
        self.undecodable[odd[limit[odd - rows[0]] == end[odd - rows[0]]]] = True
        real = np.flatnonzero(~_is_padding(code))
        self._read_endings(code, owner, real, rows, limit)
        self._read_tables(distinct(found.target[is_table]), rows, limit)
        self._read_strays(code, owner, real, found[is_own & is_branch])
        self.jumps_to_sum[owner[jumps_to_sums(code, owner)]] = True
        return found[~(is_own & is_branch)]

    def _read_endings(self, code: Instructions, owner: Ints, real: Ints, rows: Ints, limit: Ints) -> None:
        decoded_end = self.functions.start[rows]
        last = _last_rows(owner)
        decoded_end[owner[last] - rows[0]] = code.end[last]
        # Zeros decode in pairs.
        rest = limit - decoded_end
        self.undecodable[rows[(rest > 1) | ((rest == 1) & (self.image.read(decoded_end, "u1") != 0))]] = True

        last = real[_last_rows(owner[real])]
        kinds = [one_of(code.id[last], _STOPS), code.id[last] == x86.X86_INS_CALL]
        self.ending[owner[last]] = np.select(kinds, [Ending.STOPS, Ending.CALLS], Ending.FALLS_THROUGH)
        self.code_end[owner[last]] = code.end[last]
        zeros = np.flatnonzero(_is_zeros(code))
        self.undecodable[owner[zeros[code.address[zeros] < self.code_end[owner[zeros]]]]] = True
        is_indirect = (code.id == x86.X86_INS_JMP) & (code.opcode == INDIRECT)
        self.returns[owner[is_indirect | (code.id == x86.X86_INS_RET)]] = True
        self.jumps_indirectly[owner[is_indirect]] = True

    def _read_strays(self, code: Instructions, owner: Ints, real: Ints, inner: References) -> None:
        self.enters_padding[inner.source[inner.target >= self.code_end[inner.source]]] = True
        stops, targets = np.flatnonzero(one_of(code.id, _STOPS)), distinct(inner.target)
        stops = stops[code.end[stops] < self.code_end[owner[stops]]]
        # Padding may lie before a loop, and a branch may lead to either end of it.
        following = code.address[real[np.searchsorted(real, stops, "right")]]
        is_stray = np.searchsorted(targets, code.end[stops]) == np.searchsorted(targets, following, "right")
        self.has_strays[owner[stops[is_stray]]] = True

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


def _jump_sources(image: Image, found: References) -> Ints:
    return found.source[(found.role <= Role.SHORT_BRANCH) & (image.read(found.site - 1, "u1") != CALL_REL32)]


def _last_rows(owner: Ints) -> Ints:
    return np.flatnonzero(np.roll(run_starts(owner), -1))


def _is_padding(code: Instructions) -> Mask:
    return one_of(code.id, _PADDING) | _is_zeros(code)


def _is_zeros(code: Instructions) -> Mask:
    """`add %al, (%rax)` is valid, but nobody writes it."""
    is_zeros = (code.opcode == 0) & (code.second == 0)
    rows = np.flatnonzero(is_zeros)
    is_zeros[rows] = code.end[rows] - code.address[rows] == 2
    return is_zeros
