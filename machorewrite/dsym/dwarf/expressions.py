"""Location expressions, which hold the addresses of global variables and of functions."""

from ...image.relocation import Relocation
from ...macho.leb import skip_operands
from .common import U64

_ADDR, _CONST8U, _TLS_OPERATORS = 0x03, 0x0E, (b"\x9b", b"\xe0")
# Operands by operator, as `skip_operands` takes them. The rest have none.
_OPERANDS = {
    **dict.fromkeys((0x08, 0x09, 0x15, 0x94, 0x95), "1"),
    **dict.fromkeys((0x0A, 0x0B, 0x28, 0x2F, 0x98), "2"),
    **dict.fromkeys((0x0C, 0x0D, 0x99, 0x9A, 0xFA), "4"),
    **dict.fromkeys((_ADDR, _CONST8U, 0x0F), "8"),
    **dict.fromkeys((0x10, 0x11, 0x23, *range(0x70, 0x92), 0x93, 0xA1, 0xA2, 0xA8, 0xA9, 0xF7, 0xF9, 0xFB, 0xFC), "n"),
    **dict.fromkeys((0x92, 0x9D, 0xA5, 0xF5), "nn"),
    **dict.fromkeys((0x9E, 0xA3, 0xF3), "b"),
    **dict.fromkeys((0xA0, 0xF2), "4n"),
    **dict.fromkeys((0xA4, 0xF4), "nb"),
    **dict.fromkeys((0xA6, 0xA7, 0xF6), "1n"),
}


def moved_expression(expression: bytes, move: Relocation) -> bytes:
    if len(expression) <= U64.size:
        return expression
    out, position = bytearray(expression), 0
    while position < len(expression):
        operator = expression[position]
        position += 1
        # On Darwin a thread-local variable is found by the address of its descriptor.
        if operator == _ADDR or (operator == _CONST8U and expression[position + 8 : position + 9] in _TLS_OPERATORS):
            U64.pack_into(out, position, move.point(U64.unpack_from(expression, position)[0]))
        position = skip_operands(expression, position, _OPERANDS.get(operator, ""))
    return bytes(out)
