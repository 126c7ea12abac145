"""Finds a function's FDE in __eh_frame, and steps over a frame by running its call-frame instructions."""

from dataclasses import dataclass, field, replace
from functools import partial

from ..cursor import Cursor
from ..errors import UnwindError
from ..image import Image
from ..machine import Machine
from .frames import DW_EH_PE_FORMAT, DW_EH_PE_OMIT, Frame, UnwindRecord, read_encoded, section_in_memory

ADVANCE_LAYOUTS = {0x02: "B", 0x03: "H", 0x04: "I"}  # DW_CFA_advance_loc1, 2 and 4


@dataclass
class Cie:
    code_alignment: int
    data_alignment: int
    return_register: int
    has_augmentation_data: bool
    pointer_encoding: int = 0
    lsda_encoding: int = DW_EH_PE_OMIT
    personality: int = 0
    instructions: bytes = b""


@dataclass
class Rules:
    """How to find the canonical frame address, and each saved register's offset from it."""

    base_register: int = -1
    base_offset: int = 0
    saved: dict[int, int] = field(default_factory=dict)


def find_dwarf_record(machine: Machine, image: Image, address: int, fde_offset: int) -> UnwindRecord:
    """An `fde_offset` of 0 searches the section. Any other must be right, although libunwind would search again."""
    section = section_in_memory(machine, image, "__eh_frame")
    if section is None:
        raise UnwindError("__unwind_info does not describe the function, and there is no __eh_frame")
    section.position = fde_offset
    while not section.at_end and (length := section.integer("I")):
        end = section.position + length
        cie_position = section.position - (cie_distance := section.integer("I"))
        if cie_distance:
            cie = _read_cie(machine, section, cie_position)
            function = read_encoded(machine, section, cie.pointer_encoding)
            size = read_encoded(machine, section, cie.pointer_encoding & DW_EH_PE_FORMAT)
            if function <= address < function + size:
                lsda = _read_lsda_pointer(machine, section, cie)
                rules = _rules_at(cie, section.take(end - section.position), address - function)
                return UnwindRecord(function, cie.personality, lsda, partial(_step, machine, cie, rules))
        if fde_offset:
            raise UnwindError(f"the record at __eh_frame+{fde_offset:#x} does not cover the function")
        section.position = end
    raise UnwindError("no record in __eh_frame covers the function")


def _read_cie(machine: Machine, section: Cursor, position: int) -> Cie:
    cursor = Cursor(section.data, position, section.address - section.position)
    length, identifier, version = cursor.unpack("IIB")
    if identifier != 0 or version not in (1, 3):
        raise UnwindError(f"there is no CIE at __eh_frame+{position:#x}")
    augmentation = cursor.string()
    cie = Cie(cursor.uleb(), cursor.sleb(), cursor.uleb(), augmentation.startswith("z"))
    for letter in augmentation:
        if letter == "z":
            cursor.uleb()
        elif letter == "P":
            cie.personality = read_encoded(machine, cursor, cursor.byte())
        elif letter == "L":
            cie.lsda_encoding = cursor.byte()
        elif letter == "R":
            cie.pointer_encoding = cursor.byte()
        else:
            raise UnwindError(f"unsupported CIE augmentation {augmentation}")
    cie.instructions = cursor.take(position + 4 + length - cursor.position)
    return cie


def _read_lsda_pointer(machine: Machine, fde: Cursor, cie: Cie) -> int:
    if not cie.has_augmentation_data:
        return 0
    size = fde.uleb()
    end = fde.position + size
    lsda = read_encoded(machine, fde, cie.lsda_encoding) if size and cie.lsda_encoding != DW_EH_PE_OMIT else 0
    fde.position = end
    return lsda


def _rules_at(cie: Cie, instructions: bytes, target: int) -> Rules:
    """Run the CIE's and the FDE's instructions up to an offset in the function."""
    program, rules, location = Cursor(cie.instructions + instructions), Rules(), 0
    initial: dict[int, int] = {}
    remembered: list[Rules] = []

    def restore(register: int) -> None:
        rules.saved.pop(register, None)
        if register in initial:
            rules.saved[register] = initial[register]

    while not program.at_end and location <= target:
        if program.position == len(cie.instructions):
            initial = dict(rules.saved)
        opcode = program.byte()
        match divmod(opcode, 0x40):
            case 1, delta:  # advance_loc
                location += delta * cie.code_alignment
            case 2, register:  # offset
                rules.saved[register] = program.uleb() * cie.data_alignment
            case 3, register:  # restore
                restore(register)
            case 0, 0x00:  # nop
                pass
            case 0, 0x02 | 0x03 | 0x04:
                location += program.integer(ADVANCE_LAYOUTS[opcode]) * cie.code_alignment
            case 0, 0x05:  # offset_extended
                register = program.uleb()
                rules.saved[register] = program.uleb() * cie.data_alignment
            case 0, 0x06:  # restore_extended
                restore(program.uleb())
            case 0, 0x08:  # same_value
                rules.saved.pop(program.uleb(), None)
            case 0, 0x0A:  # remember_state
                remembered.append(replace(rules, saved=dict(rules.saved)))
            case 0, 0x0B if remembered:  # restore_state
                rules = remembered.pop()
            case 0, 0x0C:  # def_cfa
                rules.base_register, rules.base_offset = program.uleb(), program.uleb()
            case 0, 0x0D:  # def_cfa_register
                rules.base_register = program.uleb()
            case 0, 0x0E:  # def_cfa_offset
                rules.base_offset = program.uleb()
            case _:
                raise UnwindError(f"unsupported call-frame instruction {opcode:#04x}")
    return rules


def _step(machine: Machine, cie: Cie, rules: Rules, frame: Frame) -> Frame:
    if rules.base_register not in frame.registers or cie.return_register not in rules.saved:
        raise UnwindError("the FDE does not say where the return address is")
    frame_address = frame.registers[rules.base_register] + rules.base_offset
    restored = {register: machine.read_integer(frame_address + offset) for register, offset in rules.saved.items()}
    pc = restored.pop(cie.return_register)
    return Frame(pc, {**frame.registers, **restored, machine.cpu.stack_pointer: frame_address})
