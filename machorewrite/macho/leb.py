"""LEB128 numbers: seven bits a byte, lowest first, with the top bit set on every byte but the last."""

import numpy as np

from ..support.columns import Buffer, Column, Ints, Octets, ints, offsets_of

MORE = 0x80
PAYLOAD = 0x7F
LONGEST = 10


def read_uleb(data: Buffer, position: int) -> tuple[int, int]:
    """The value, and the position after it."""
    if (value := data[position]) < MORE:
        return value, position + 1
    value = 0
    for index in range(LONGEST):
        byte = data[position + index]
        value |= (byte & PAYLOAD) << 7 * index
        if byte < MORE:
            return value, position + index + 1
    raise ValueError("LEB128 number is too long")


def read_sleb(data: Buffer, position: int) -> tuple[int, int]:
    value, end = read_uleb(data, position)
    bits = 7 * (end - position)
    return value - (value >> bits - 1 << bits), end


def skip_operands(data: Buffer, position: int, kinds: str) -> int:
    """For each of `kinds`: a digit is that many bytes, `n` a LEB128 number, and `b` a block with its size before it."""
    for kind in kinds:
        if kind.isdigit():
            position += int(kind)
        else:
            value, position = read_uleb(data, position)
            position += value if kind == "b" else 0
    return position


def uleb(value: int) -> bytes:
    out = bytearray()
    while value > PAYLOAD:
        out.append(value & PAYLOAD | MORE)
        value >>= 7
    return bytes([*out, value])


def sleb(value: int) -> bytes:
    out = bytearray()
    while not -64 <= value < 64:
        out.append(value & PAYLOAD | MORE)
        value >>= 7
    return bytes([*out, value & PAYLOAD])


def read_ulebs(data: Octets, positions: Ints) -> tuple[Ints, Ints]:
    """The value at each position, modulo 2**64, and the position after it."""
    byte = data[positions]
    values: Column = (byte & PAYLOAD).astype(np.int32)  # Enough for four bytes, and quicker.
    ends = positions + 1
    is_unfinished = byte >= MORE
    for shift in range(7, 7 * LONGEST, 7):
        if not is_unfinished.any():
            break
        byte = data.take(ends, mode="clip") * is_unfinished
        values = values if shift < 28 else ints(values)
        values |= (byte & PAYLOAD).astype(values.dtype) << shift
        ends += is_unfinished
        is_unfinished = byte >= MORE
    if is_unfinished.any() or ends.max(initial=0) > len(data):
        raise ValueError("LEB128 number is too long")
    return ints(values), ends


def uleb_widths(values: Ints) -> Ints:
    widths = np.ones(len(values), np.uint8)
    unsigned = values.view(np.uint64)
    for shift in range(7, int(unsigned.max(initial=0)).bit_length(), 7):
        widths += unsigned >= 1 << shift
    return ints(widths)


def write_ulebs(out: Octets, positions: Ints, values: Ints, widths: Ints) -> None:
    """Stores each value in exactly its width. A width of 0 stores nothing."""
    rest: Column = values.view(np.uint64)
    for index in range(int(widths.max(initial=0))):
        wanted = widths > index
        if not wanted.all():
            positions, rest, widths = positions[wanted], rest[wanted], widths[wanted]
        out[positions + index] = rest.astype(np.uint8) & PAYLOAD | (widths > index + 1).astype(np.uint8) << 7
        rest = rest >> 7


def ulebs(values: Ints) -> bytes:
    widths = uleb_widths(values)
    out = np.zeros(widths.sum(), np.uint8)
    write_ulebs(out, offsets_of(widths), values, widths)
    return out.tobytes()
