"""Formatting, parsing and mathematics for libc/numbers.c, which passes a double as its bits."""

import itertools
import math
import re
import struct

from ..process import Process
from .libsystem import format_text, libsystem

DECIMAL = re.compile(rb"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _bits(value: float) -> int:
    return int.from_bytes(struct.pack("<d", value), "little")


@libsystem.export("_format_words")
def format_words(process: Process, buffer: int, size: int, template: int, words: int) -> int:
    machine = process.machine
    text = format_text(machine, machine.read_string(template), map(machine.read_integer, itertools.count(words, 8)))
    if size:
        machine.write(buffer, text[: size - 1] + b"\0")
    return len(text)


@libsystem.export("_parse_double")
def parse_double(process: Process, text: int, end_out: int) -> int:
    number = DECIMAL.match(process.machine.read_string(text))
    if end_out:
        process.machine.write_pointer(end_out, text + (number.end() if number else 0))
    return _bits(float(number[0])) if number else 0


@libsystem.export("_calculate")
def calculate(process: Process, function: int, count: int, first: int, second: int) -> int:
    operands = struct.unpack("<2d", struct.pack("<2Q", first, second))[: count & 0xFF]
    return _bits(getattr(math, process.machine.read_string(function).decode())(*operands))
