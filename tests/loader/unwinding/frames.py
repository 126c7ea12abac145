"""What the two kinds of unwind table have in common."""

from collections.abc import Callable
from dataclasses import dataclass

from ..cursor import Cursor
from ..errors import UnwindError
from ..image import Image
from ..machine import Machine

DW_EH_PE_OMIT = 0xFF
DW_EH_PE_FORMAT = 0x0F
DW_EH_PE_ULEB128 = 0x01
DW_EH_PE_RELATIVE_TO = 0x70
DW_EH_PE_PCREL = 0x10
DW_EH_PE_INDIRECT = 0x80
FIXED_SIZE_LAYOUTS = {0x0: "Q", 0x2: "H", 0x3: "I", 0x4: "Q", 0xA: "h", 0xB: "i", 0xC: "q"}


@dataclass(frozen=True)
class Frame:
    pc: int  # A return address; the call itself is at pc - 1.
    registers: dict[int, int]


@dataclass(frozen=True)
class UnwindRecord:
    """Addresses are slid; a personality or LSDA of 0 is absent."""

    function: int
    personality: int
    lsda: int
    caller_of: Callable[[Frame], Frame]


def section_in_memory(machine: Machine, image: Image, name: str) -> Cursor | None:
    """dyld finds unwind sections by the names in their own headers, and reads them where they are mapped."""
    for section in image.sections:
        if (section.segment, section.name) == ("__TEXT", name):
            address = section.address + image.slide
            return Cursor(machine.read(address, section.size), 0, address)
    return None


def read_encoded(machine: Machine, cursor: Cursor, encoding: int) -> int:
    """Read a value in one of the DW_EH_PE encodings."""
    field_address, value_format = cursor.address, encoding & DW_EH_PE_FORMAT
    known_format = value_format == DW_EH_PE_ULEB128 or value_format in FIXED_SIZE_LAYOUTS
    if not known_format or encoding & DW_EH_PE_RELATIVE_TO not in (0, DW_EH_PE_PCREL):
        raise UnwindError(f"unsupported pointer encoding {encoding:#x}")
    value = cursor.uleb() if value_format == DW_EH_PE_ULEB128 else cursor.integer(FIXED_SIZE_LAYOUTS[value_format])
    if value and encoding & DW_EH_PE_PCREL:
        value = (value + field_address) % (1 << 64)
    return machine.read_integer(value) if value and encoding & DW_EH_PE_INDIRECT else value
