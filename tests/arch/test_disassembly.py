"""x86_64 is decoded through capstone's private interface, which must give what the public one gives."""

import random
from itertools import pairwise

import capstone
import numpy as np
from capstone import x86_const as x86

from corpus.build import Variant
from harness import each, image_of
from machorewrite.arch.x86_64.disassembly import _BUFFER_RECORDS, disassemble

BASE = 0x1_0000_0000
UNUSUAL = [
    "48 8d 05 10 00 00 00",  # lea rax, [rip + 16]
    "48 c7 05 10 00 00 00 01 00 00 00",  # mov qword ptr [rip + 16], 1
    "f0 48 0f b1 0d 10 00 00 00",  # lock cmpxchg [rip + 16], rcx
    "66 0f 38 00 05 10 00 00 00",  # pshufb xmm0, [rip + 16]
    "66 0f 3a 0f 05 10 00 00 00 04",  # palignr xmm0, [rip + 16], 4
    "c5 fd 6f 05 10 00 00 00",  # VEX of two bytes
    "c4 e2 7d 18 05 10 00 00 00",  # VEX of three
    "62 f1 7c 48 10 05 10 00 00 00",  # EVEX
    "8f e9 78 80 05 10 00 00 00",  # XOP
    "ff 25 10 00 00 00",  # jmp [rip + 16]
    "b8 05 00 00 00",  # mov eax, 5, whose operand looks like a ModRM byte for RIP
    "48 b8 05 00 00 00 00 00 00 00",  # movabs rax, 5
    "66 66 66 66 66 66 2e 0f 1f 84 00 00 00 00 00",  # A NOP of the greatest length
    "0f 85 05 00 00 00",  # jne
    "c3",
]


def compare(data: bytes, ranges: list[tuple[int, int]]) -> list[capstone.CsInsn]:
    """Asserts that both interfaces agree on these ranges of `data`, and returns the instructions."""
    engine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    engine.detail = True
    public = [found for start, end in ranges for found in engine.disasm(data[start:end], BASE + start)]
    starts, ends = np.array(ranges).T
    ours = disassemble(np.frombuffer(data, np.uint8), starts, BASE + starts, BASE + ends)
    assert ours.address.tolist() == [found.address for found in public]
    assert ours.end.tolist() == [found.address + found.size for found in public]
    assert ours.id.tolist() == [found.id for found in public]
    relative = [found for found in public if is_rip_relative(found)]
    assert ours.address[ours.is_rip_relative].tolist() == [found.address for found in relative]
    assert ours.operands_at[ours.is_rip_relative].tolist() == [found.address + found.modrm_offset for found in relative]
    return public


def is_rip_relative(instruction: capstone.CsInsn) -> bool:
    bases = {operand.mem.base for operand in instruction.operands if operand.type == x86.X86_OP_MEM}
    return bool(bases & {x86.X86_REG_RIP, x86.X86_REG_EIP})


@each(arch="x86_64", linker="ld64", form="chained")
def test_compiled_code(variant: Variant) -> None:
    image = image_of(variant.path)
    text = image.section("__text")
    bounds = [address - image.base for address in [*image.function_starts, text.address + text.size]]
    assert any(map(is_rip_relative, compare(variant.path.read_bytes(), list(pairwise(bounds)))))


def test_each_kind_of_prefix_and_opcode() -> None:
    data = bytes.fromhex("".join(UNUSUAL))
    found = compare(data, [(0, len(data))])
    assert [instruction.bytes.hex(" ") for instruction in found] == UNUSUAL
    assert sum(map(is_rip_relative, found)) == 10


def test_random_bytes_stop_at_the_same_places() -> None:
    data = random.Random(0).randbytes(20_000)
    found = compare(data, [(start, start + 20) for start in range(0, len(data), 20)])
    assert len({instruction.id for instruction in found}) > 100
    assert sum(instruction.size for instruction in found) < len(data)


def test_a_range_that_is_longer_than_the_buffer() -> None:
    data = bytes.fromhex("90" + UNUSUAL[0]) * (_BUFFER_RECORDS + 1)
    assert len(compare(data, [(0, 1), (1, len(data))])) == 2 * _BUFFER_RECORDS + 2
