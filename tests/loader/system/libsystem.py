"""The part of libSystem that test programs use. To add a function, write it here under `libsystem.export`."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..cursor import signed
from ..errors import Fault, UnknownImport
from ..image import Image, Section
from ..machine import Machine
from ..process import Process, ProgramExit, SystemLibrary

libsystem = SystemLibrary("libSystem", variables=("___stack_chk_guard",))

CONVERSION = re.compile(rb"%([-+ #0]*\d*(?:\.\d+)?)(hh|h|ll|l|z|t|j|)(.)", re.DOTALL)
INTEGER_BITS = {b"hh": 8, b"h": 16, b"": 32}
THREAD_LOCAL_TEMPLATE_TYPES = (0x11, 0x12)  # S_THREAD_LOCAL_REGULAR and S_THREAD_LOCAL_ZEROFILL
TLV_DESCRIPTOR_OFFSET_FIELD = 16


@dataclass
class SystemState:
    exit_handlers: list[tuple[int, int]] = field(default_factory=list)
    thread_storage: dict[Image, int] = field(default_factory=dict)


def format_text(machine: Machine, template: bytes, arguments: Iterator[int]) -> bytes:
    """A double is given by its bits."""

    def convert(match: re.Match[bytes]) -> bytes:
        options, length, kind = match.groups()
        bits = INTEGER_BITS.get(length, 64)
        value: int | float | bytes
        if kind == b"%":
            return b"%"
        if kind in b"di":
            value = signed(next(arguments), bits)
        elif kind in b"uxXo":
            value = next(arguments) % (1 << bits)
        elif kind in b"efg":
            [value] = struct.unpack("<d", next(arguments).to_bytes(8, "little"))
        elif kind == b"c":
            value = next(arguments) & 0xFF
        elif kind == b"s":
            value = machine.read_string(next(arguments))
        elif kind == b"p":
            kind, value = b"s", b"%#x" % next(arguments)
        else:
            raise UnknownImport(f"the printf shim has no {match[0].decode()} conversion")
        return (b"%" + options + kind) % value

    return CONVERSION.sub(convert, template)


@libsystem.export("_printf")
def printf(process: Process, template: int) -> int:
    machine = process.machine
    text = format_text(machine, machine.read_string(template), machine.variadic_arguments(1))
    process.stdout += text
    return len(text)


@libsystem.export("_dprintf")
def dprintf(process: Process, descriptor: int, template: int) -> int:
    machine = process.machine
    text = format_text(machine, machine.read_string(template), machine.variadic_arguments(2))
    {1: process.stdout, 2: process.stderr}[descriptor & 0xFFFFFFFF].extend(text)
    return len(text)


@libsystem.export("_snprintf")
def snprintf(process: Process, buffer: int, size: int, template: int) -> int:
    machine = process.machine
    text = format_text(machine, machine.read_string(template), machine.variadic_arguments(3))
    if size:
        machine.write(buffer, text[: size - 1] + b"\0")
    return len(text)


@libsystem.export("_puts")
def puts(process: Process, text: int) -> int:
    process.stdout += process.machine.read_string(text) + b"\n"
    return 0


@libsystem.export("_putchar")
def putchar(process: Process, character: int) -> int:
    process.stdout.append(character & 0xFF)
    return character & 0xFF


@libsystem.export("_malloc")
def malloc(process: Process, size: int) -> int:
    return process.machine.allocate(size)


@libsystem.export("_free")
def free(process: Process) -> None:
    """Runs are too short to need their memory back."""


@libsystem.export("_memcpy", "_memmove")
def memmove(process: Process, destination: int, source: int, size: int) -> int:
    process.machine.write(destination, process.machine.read(source, size))
    return destination


@libsystem.export("_memset")
def memset(process: Process, destination: int, value: int, size: int) -> int:
    process.machine.write(destination, bytes([value & 0xFF]) * size)
    return destination


@libsystem.export("_bzero", "___bzero")
def bzero(process: Process, destination: int, size: int) -> None:
    process.machine.write(destination, bytes(size))


@libsystem.export("_strlen")
def strlen(process: Process, text: int) -> int:
    return len(process.machine.read_string(text))


@libsystem.export("_strcmp")
def strcmp(process: Process, left: int, right: int) -> int:
    first, second = process.machine.read_string(left), process.machine.read_string(right)
    return (first > second) - (first < second)


@libsystem.export("_atoi")
def atoi(process: Process, text: int) -> int:
    digits = re.match(rb"\s*[-+]?\d+", process.machine.read_string(text))
    return int(digits[0]) if digits else 0


@libsystem.export("_abort", "___stack_chk_fail")
def abort(process: Process) -> None:
    raise Fault(f"aborted at {process.describe(process.machine.caller()[0])}")


@libsystem.export("___cxa_atexit")
def cxa_atexit(process: Process, function: int, argument: int) -> int:
    process.state(SystemState).exit_handlers.append((function, argument))
    return 0


def run_exit_handlers(process: Process) -> None:
    handlers = process.state(SystemState).exit_handlers
    while handlers:
        process.machine.call(*handlers.pop())


@libsystem.export("_exit")
def exit_program(process: Process, status: int) -> None:
    run_exit_handlers(process)
    raise ProgramExit(status)


@libsystem.export("__dyld_image_count")
def dyld_image_count(process: Process) -> int:
    return len(process.images)


@libsystem.export("__dyld_get_image_header")
def dyld_get_image_header(process: Process, index: int) -> int:
    index &= 0xFFFFFFFF
    return process.images[index].header_address if index < len(process.images) else 0


def _find_section(process: Process, header: int, segment: int, name: int) -> tuple[Image, Section | None]:
    image = process.image_at(header)
    if image is None or header != image.header_address:
        raise Fault(f"{process.describe(header)} is not a Mach header")
    segment_name, section_name = (process.machine.read_string(text)[:16].decode() for text in (segment, name))
    return image, image.section(section_name, segment_name)


@libsystem.export("_getsectiondata")
def getsectiondata(process: Process, header: int, segment: int, name: int, size_out: int) -> int:
    image, section = _find_section(process, header, segment, name)
    process.machine.write_pointer(size_out, section.size if section else 0)
    return section.address + image.slide if section else 0


@libsystem.export("_getsectbynamefromheader_64")
def getsectbynamefromheader_64(process: Process, header: int, segment: int, name: int) -> int:
    _, section = _find_section(process, header, segment, name)
    return header + section.header_offset if section else 0


@libsystem.export("__tlv_bootstrap")
def thread_local_address(process: Process, descriptor: int) -> int:
    machine, storage = process.machine, process.state(SystemState).thread_storage
    image = process.image_at(descriptor)
    template = [section for section in image.sections if section.type in THREAD_LOCAL_TEMPLATE_TYPES] if image else []
    if image is None or not template:
        raise Fault(f"{process.describe(descriptor)} is not a thread-local variable")
    if image not in storage:
        start, size = template[0].address, template[-1].address + template[-1].size - template[0].address
        storage[image] = machine.allocate(size, machine.read(start + image.slide, size))
    return storage[image] + machine.read_integer(descriptor + TLV_DESCRIPTOR_OFFSET_FIELD)
