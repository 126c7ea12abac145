"""Decodes each x86_64 function from its start, and proves that what follows its code is jump tables and padding."""

from functools import cached_property

import numpy as np
from capstone import x86_const as x86

from ...code import Functions, References, Role, Uses
from ...image.model import Image
from ...support.background import on_both_cores
from ...support.columns import (
    Ints,
    Mask,
    Octets,
    covering,
    distinct,
    expand,
    ints,
    joined,
    octets,
    offsets_of,
    run_starts,
)
from ..cpu import Control, Decoded, Ending
from . import bodies
from .disassembly import USES_FORMS, Instructions, disassemble, one_of
from .displacements import (
    CALL_REL32,
    branches,
    decoded_references,
    possible_addresses,
    possible_references,
    references_of,
    sites_of,
)
from .sums import INDIRECT, is_summed, jumps_to_sums

_BATCH_BYTES = 1 << 18
_ENTRY = 4
_PADDING = (x86.X86_INS_NOP, x86.X86_INS_INT3)
_TRAPS = (x86.X86_INS_UD2, x86.X86_INS_UD1, x86.X86_INS_HLT)
_STOPS = (x86.X86_INS_RET, x86.X86_INS_JMP, *_TRAPS)


def decode(image: Image, functions: Functions, has_landing_pads: Mask) -> Decoded:
    decoder = _Decoder(image, functions)
    # capstone lets go of the interpreter's lock. The compiled loops are too short for a second thread to pay.
    run = map if USES_FORMS else on_both_cores
    parts = list(run(decoder.batch, functions.batches(_BATCH_BYTES)))  # They stay apart, so that no copy is large.
    undecodable = decoder.has(bodies.UNDECODABLE) | functions.mask(decoder.read_tables())
    undecodable |= functions.mask(joined([decoder.entered_astray(part, undecodable) for part in parts]))
    for number, part in enumerate(parts):
        if (is_dropped := undecodable[part.source]).any():
            parts[number] = part[~is_dropped]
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
        enters_padding=decoder.has(bodies.ENTERS_PADDING),
        has_strays=decoder.has(bodies.HAS_STRAYS),
        jumps_indirectly=decoder.has(bodies.JUMPS_INDIRECTLY),
        dispatches=decoder.jumps_to_sum | (decoder.tables_end > 0),
        used_end=np.where(ending == Ending.STOPS, np.maximum(decoder.code_end, decoder.tables_end), functions.end),
        returns=decoder.has(bodies.RETURNS),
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
    found = decoded_references(image, code, np.arange(len(code.address)))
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
        self.traits, self.jumps_to_sum = np.zeros(len(functions), np.uint8), np.zeros(len(functions), bool)
        self.ending = np.full(len(functions), Ending.FALLS_THROUGH)
        self.code_end, self.tables_end = functions.start.copy(), np.zeros(len(functions), np.int64)
        self.addresses: list[References] = []
        self.summed: list[References] = []
        self._limit = functions.end.copy()
        """Where its jump tables start, or else its end."""
        self._starts: dict[int, Octets] = {}
        """By the first address of each batch, a bit for each byte at which an instruction starts."""

    def has(self, trait: int) -> Mask:
        return self.traits & trait != 0

    @cached_property
    def _all_starts(self) -> tuple[Ints, Ints, Octets]:
        origins = sorted(self._starts)
        parts = [self._starts.pop(origin) for origin in origins]
        return ints(origins), 8 * offsets_of(ints(list(map(len, parts)))) - origins, np.concatenate(parts)

    def _starts_instruction(self, addresses: Ints) -> Mask:
        """For addresses in functions, once every batch is done."""
        origins, to_bit, bits = self._all_starts
        bit = addresses + to_bit[covering(origins, addresses)]
        return bits[bit >> 3] >> (bit & 7) & 1 != 0

    def entered_astray(self, found: References, undecodable: Mask) -> Ints:
        """The functions that a branch enters in the middle of an instruction."""
        targets = found.target[(found.role <= Role.SHORT_BRANCH) & ~undecodable[found.source]]
        reached = self.functions.index(targets)
        rows = np.flatnonzero((reached >= 0) & ~self.functions.is_stub[reached])
        return reached[rows[~self._starts_instruction(targets[rows])]]

    def batch(self, rows: Ints) -> References:
        image, functions = self.image, self.functions
        start, end = functions.start[rows], functions.end[rows]
        offsets, origin = image.file_offsets(start), int(start[0])
        code = disassemble(image.data, offsets, start, end)
        first, traits = np.append(np.searchsorted(code.address, start), len(code.address)), _traits(code)
        visited, marks = np.flatnonzero(traits & ~np.uint8(bodies.PADDING) != 0), bytearray(int(end[-1]) - origin)
        octets(marks)[code.address - origin] = bodies.STARTS_INSTRUCTION
        (row, target), role = np.empty((2, len(visited)), np.int64), bytearray(len(visited))
        (limit, last), own_traits = np.empty((2, len(rows)), np.int64), bytearray(len(rows))
        columns = [code.address.data, code.end.data, code.operands_at.data, code.opcode.data, traits.data]
        reader = bodies.Bodies(image.data.data, columns, visited.data, marks, origin, row.data, target.data, role)
        reader.read(start.data, end.data, offsets.data, first.data, limit.data, last.data, own_traits)
        self._limit[rows], self.traits[rows] = limit, octets(own_traits)
        self._starts[origin] = np.packbits(octets(marks) & bodies.STARTS_INSTRUCTION, bitorder="little")

        row, target, referring = row[: reader.count], target[: reader.count].copy(), code[row[: reader.count]]
        site, source = sites_of(referring), np.repeat(rows, np.diff(np.searchsorted(row, first)))
        found = references_of(site, target, octets(role)[: reader.count], referring.end - site, source)
        taken = np.flatnonzero(found.role >= Role.ADDRESS)
        self.addresses.append(found[taken])
        taken = taken[(found.role[taken] == Role.ADDRESS) & (functions.index(found.target[taken]) >= 0)]
        self.summed.append(found[taken[is_summed(image, code, row[taken])]])
        jumps = jumps_to_sums(code, first)
        owner = covering(first, jumps)
        self.jumps_to_sum[rows[owner[code.end[jumps] <= limit[owner]]]] = True

        rows, last = rows[last >= 0], last[last >= 0]
        kinds = [traits[last] & bodies.STOPS != 0, code.id[last] == x86.X86_INS_CALL]
        self.ending[rows] = np.select(kinds, [Ending.STOPS, Ending.CALLS], Ending.FALLS_THROUGH)
        self.code_end[rows] = code.end[last]
        return found

    def read_tables(self) -> Ints:
        """Every entry must reach an instruction of its own function, or the end of its code. Returns who fails."""
        image, functions = self.image, self.functions
        bases = distinct(joined([found.target[found.role == Role.DISPATCH] for found in self.addresses]))
        owner = functions.index(bases)
        is_last = np.roll(run_starts(owner), -1)
        bound = np.where(is_last, functions.end[owner], np.roll(bases, -1))
        table, index = expand((bound - bases) // _ENTRY)
        site, function = bases[table] + _ENTRY * index, owner[table]
        target, code_limit = bases[table] + image.read(site, "<i4"), self._limit[function]
        lands = (target >= functions.start[function]) & (target <= code_limit)
        lands[lands] = self._starts_instruction(target[lands]) | (target == code_limit)[lands]
        table_end = bound - (bound - bases) % _ENTRY
        np.minimum.at(table_end, table[~lands], site[~lands])
        failed = owner[~is_last & (table_end != bound)]

        owner, table_end = owner[is_last], table_end[is_last]
        self.tables_end[owner] = table_end
        tail = disassemble(image.data, image.file_offsets(table_end), table_end, functions.end[owner])
        tail = tail[_is_padding(tail)]
        padding = np.bincount(covering(table_end, tail.address), tail.end - tail.address, len(owner))
        return joined([failed, owner[functions.end[owner] - table_end - padding > 1]])


def _jump_sources(image: Image, found: References) -> Ints:
    return found.source[(found.role <= Role.SHORT_BRANCH) & (image.read(found.site - 1, "u1") != CALL_REL32)]


def _traits(code: Instructions) -> Octets:
    is_long, is_short = branches(code)
    is_indirect, is_zeros = (code.id == x86.X86_INS_JMP) & (code.opcode == INDIRECT), _is_zeros(code)
    traits = np.zeros(len(is_long), np.uint8)
    for trait, which in (
        (bodies.LONG, is_long),
        (bodies.SHORT, is_short),
        (bodies.READS, code.is_rip_relative),
        (bodies.STOPS, one_of(code.id, _STOPS)),
        (bodies.RETURNS, is_indirect | (code.id == x86.X86_INS_RET)),
        (bodies.JUMPS_INDIRECTLY, is_indirect),
        (bodies.ZEROS, is_zeros),
        (bodies.PADDING, is_zeros | one_of(code.id, _PADDING)),
    ):
        traits |= which.view(np.uint8) * np.uint8(trait)
    return traits


def _is_padding(code: Instructions) -> Mask:
    return one_of(code.id, _PADDING) | _is_zeros(code)


def _is_zeros(code: Instructions) -> Mask:
    """`add %al, (%rax)` is valid, but nobody writes it."""
    is_zeros = (code.opcode == 0) & (code.second == 0)
    rows = np.flatnonzero(is_zeros)
    is_zeros[rows] = code.end[rows] - code.address[rows] == 2
    return is_zeros
