"""`__debug_aranges` and `__debug_frame`."""

from ...edit.composed_map import ComposedMap
from .common import U32, U64, U64_PAIR, contributions, with_length

_HEADER_SIZE, _UNIT_OFFSET = 16, 6  # In __debug_aranges.
DW_CIE_ID = 0xFFFFFFFF


def moved_aranges(data: bytes, move: ComposedMap) -> tuple[bytes, dict[int, list[tuple[int, int]]]]:
    """Also returns the old ranges of each unit."""
    out, by_unit = bytearray(), {}
    for start, end in contributions(data, "__debug_aranges"):
        ranges = [(low, low + size) for low, size in U64_PAIR.iter_unpack(data[start + _HEADER_SIZE : end]) if size]
        by_unit[U32.unpack_from(data, start + _UNIT_OFFSET)[0]] = ranges
        moved = sorted(piece for old in ranges for piece in move.ranges(*old))
        pairs = b"".join(U64_PAIR.pack(low, high - low) for low, high in [*moved, (0, 0)])
        out += with_length(data[start + U32.size : start + _HEADER_SIZE] + pairs)
    return bytes(out), by_unit


def moved_frames(data: bytes, move: ComposedMap) -> bytes:
    out = bytearray(data)
    for start, _ in contributions(data, "__debug_frame"):
        if U32.unpack_from(data, start + 4)[0] != DW_CIE_ID:
            U64.pack_into(out, start + 8, move.point(U64.unpack_from(data, start + 8)[0]))
    return bytes(out)
