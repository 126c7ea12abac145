"""Finds a function's record in __unwind_info, and steps over a frame by its compact encoding."""

from bisect import bisect_right
from functools import partial

from ..cpu import ARM64, ARM64_D0, R12, R13, R14, R15, RBP, RBX, RSP
from ..cursor import Cursor
from ..errors import UnwindError
from ..image import Image
from ..machine import Machine
from .eh_frame import find_dwarf_record
from .frames import Frame, UnwindRecord, section_in_memory

REGULAR_PAGE, COMPRESSED_PAGE = 2, 3
COMPRESSED_DISTANCE_MASK = 0x00FFFFFF

HAS_LSDA = 0x40000000
PERSONALITY_MASK = 0x30000000
MODE_MASK = 0x0F000000
DWARF_OFFSET_MASK = 0x00FFFFFF
DWARF_MODES = {"arm64": 3, "x86_64": 4}

ARM64_MODE_FRAME = 4
# The bit that says a pair is saved, and the pair's first register.
ARM64_PAIRS = [(1 << pair, 19 + 2 * pair) for pair in range(5)]
ARM64_PAIRS += [(0x100 << pair, ARM64_D0 + 8 + 2 * pair) for pair in range(4)]

X86_MODE_RBP, X86_MODE_IMMEDIATE, X86_MODE_INDIRECT = 1, 2, 3
X86_SIZE_MASK = 0x00FF0000
X86_ADJUST_MASK = 0x0000E000
X86_COUNT_MASK = 0x00001C00
X86_PERMUTATION_MASK = 0x000003FF
X86_SAVED_REGISTERS = (RBX, R12, R13, R14, R15, RBP)  # Encodings number them from 1.


def _field(encoding: int, mask: int) -> int:
    return (encoding & mask) // (mask & -mask)


def find_record(machine: Machine, image: Image, address: int) -> UnwindRecord:
    """The unwind record of the code at a slid address."""
    table = section_in_memory(machine, image, "__unwind_info")
    entry = _look_up(table.data, address - image.header_address) if table else None
    if entry is None:
        return find_dwarf_record(machine, image, address, fde_offset=0)
    function, encoding, personality_slot, lsda = entry
    if encoding == 0:
        raise UnwindError("__unwind_info says that the function cannot be unwound")
    if _field(encoding, MODE_MASK) == DWARF_MODES[image.arch]:
        return find_dwarf_record(machine, image, address, encoding & DWARF_OFFSET_MASK)
    if encoding & HAS_LSDA and not lsda:
        raise UnwindError(f"the LSDA index has no entry for image offset {function:#x}")
    base = image.header_address
    step = _step_arm64 if machine.cpu is ARM64 else partial(_step_x86_64, base + function)
    personality = personality_slot and machine.read_integer(base + personality_slot)
    return UnwindRecord(base + function, personality, lsda and base + lsda, partial(step, machine, encoding))


def _array(table: bytes, offset: int, count: int, layout: str) -> list[tuple]:
    cursor = Cursor(table, offset)
    return [cursor.unpack(layout) for _ in range(count)]


def _last_at_or_before(entries: list[tuple], target: int, what: str) -> int:
    """The index of the entry that covers `target`, or -1. Disorder is an error, even where a search would be lucky."""
    starts = [entry[0] for entry in entries]
    if starts != sorted(starts):
        raise UnwindError(f"{what} of __unwind_info is not sorted")
    return bisect_right(starts, target) - 1


def _look_up(table: bytes, target: int) -> tuple[int, int, int, int] | None:
    """The function start, encoding, personality slot and LSDA for an image offset."""
    version, common_at, common_count, personalities_at, personality_count, *index_extent = Cursor(table).unpack("7I")
    if version != 1:
        raise UnwindError(f"__unwind_info has version {version}")
    index = _array(table, index_extent[0], index_extent[1], "3I")
    position = _last_at_or_before(index, target, "the index")
    if not 0 <= position < len(index) - 1:  # The last entry only marks the end.
        return None
    first_function, page_at, lsdas_at = index[position]

    entries = _read_page(table, page_at, first_function, _array(table, common_at, common_count, "I"))
    if (found := _last_at_or_before(entries, target, "a page")) < 0:
        return None
    function, encoding = entries[found]

    lsda = personality_slot = 0
    if encoding & HAS_LSDA:
        lsdas = _array(table, lsdas_at, (index[position + 1][2] - lsdas_at) // 8, "2I")
        found = _last_at_or_before(lsdas, function, "the LSDA index")
        lsda = lsdas[found][1] if found >= 0 and lsdas[found][0] == function else 0
    if personality := _field(encoding, PERSONALITY_MASK):
        if personality > personality_count:
            raise UnwindError(f"an encoding names personality {personality} of {personality_count}")
        personality_slot = Cursor(table, personalities_at + 4 * (personality - 1)).integer("I")
    return function, encoding, personality_slot, lsda


def _read_page(table: bytes, page_at: int, first_function: int, common_encodings: list[tuple]) -> list[tuple]:
    """The page's (function start, encoding) pairs."""
    header = Cursor(table, page_at)
    kind, entries_at, count = header.unpack("IHH")
    if kind == REGULAR_PAGE:
        return _array(table, page_at + entries_at, count, "2I")
    if kind != COMPRESSED_PAGE:
        raise UnwindError(f"__unwind_info has a page of kind {kind}")
    local_at, local_count = header.unpack("HH")
    encodings = common_encodings + _array(table, page_at + local_at, local_count, "I")
    entries = []
    for (word,) in _array(table, page_at + entries_at, count, "I"):
        if word >> 24 >= len(encodings):
            raise UnwindError(f"an entry of __unwind_info names encoding {word >> 24} of {len(encodings)}")
        entries.append((first_function + (word & COMPRESSED_DISTANCE_MASK), encodings[word >> 24][0]))
    return entries


def _step_arm64(machine: Machine, encoding: int, frame: Frame) -> Frame:
    if _field(encoding, MODE_MASK) != ARM64_MODE_FRAME:
        # A frameless function keeps its return address in the link register, so it cannot have made a call.
        raise UnwindError(f"encoding {encoding:#010x} cannot describe a function that calls another")
    registers = dict(frame.registers)
    record = slot = registers[ARM64.frame_pointer]
    for bit, first in ARM64_PAIRS:
        if encoding & bit:
            slot -= 16
            registers[first], registers[first + 1] = machine.read_integer(slot + 8), machine.read_integer(slot)
    registers[ARM64.frame_pointer] = machine.read_integer(record)
    registers[ARM64.stack_pointer] = record + 16
    return Frame(machine.read_integer(record + 8), registers)


def _step_x86_64(function: int, machine: Machine, encoding: int, frame: Frame) -> Frame:
    registers, mode, size = dict(frame.registers), _field(encoding, MODE_MASK), _field(encoding, X86_SIZE_MASK)
    if mode == X86_MODE_RBP:
        record = registers[RBP]
        for position in range(5):
            number = encoding >> 3 * position & 7
            if 1 <= number <= len(X86_SAVED_REGISTERS):
                registers[X86_SAVED_REGISTERS[number - 1]] = machine.read_integer(record + 8 * (position - size))
        registers[RBP], registers[RSP] = machine.read_integer(record), record + 16
    elif mode in (X86_MODE_IMMEDIATE, X86_MODE_INDIRECT):
        if mode == X86_MODE_IMMEDIATE:
            registers[RSP] += 8 * size
        else:  # The size field locates the immediate of the function's own `sub`.
            registers[RSP] += machine.read_integer(function + size, 4) + 8 * _field(encoding, X86_ADJUST_MASK)
        saved = _unpermute(encoding & X86_PERMUTATION_MASK, _field(encoding, X86_COUNT_MASK))
        for position, number in enumerate(saved):
            registers[number] = machine.read_integer(registers[RSP] - 8 * (1 + len(saved) - position))
    else:
        raise UnwindError(f"encoding {encoding:#010x} has an unknown mode")
    return Frame(machine.read_integer(registers[RSP] - 8), registers)


def _unpermute(permutation: int, count: int) -> list[int]:
    """The saved registers, lowest address first. Each digit chooses among the registers not chosen before it."""
    remaining, digits = list(X86_SAVED_REGISTERS), []
    if count > len(remaining):
        raise UnwindError(f"a frameless encoding saves {count} registers")
    for position in reversed(range(count)):
        permutation, digit = divmod(permutation, len(remaining) - position)
        digits.append(digit)
    return [remaining.pop(digit) for digit in reversed(digits)]
