"""What codesign's strict validation and lipo demand of the layout of a universal file."""

import struct
from collections.abc import Iterator, Sequence

FAT_MAGIC_64 = b"\xca\xfe\xba\xbf"
WIDE_GAP = "the gap before it is not smaller than its alignment, which codesign rejects"
_LARGEST_ALIGNMENT = 30
_CAPABILITIES = 0xFF000000


def layout_warnings(data: bytes, entries: Sequence[tuple[int, ...]], index: int, table_end: int) -> Iterator[str]:
    """Those about one slice. They hold no offsets, so that two files' can be compared."""
    cpu, subtype, offset, size, alignment = entries[index][:5]
    earlier = [start + length for _, _, start, length, *_ in entries if start < offset]
    gap = data[max(earlier, default=table_end) : offset]
    if not earlier and data[:4] == FAT_MAGIC_64:
        yield "the fat header has the 64-bit form, which codesign does not read"
    if gap.strip(b"\0"):
        yield "the gap before it holds bytes that are not zero, which codesign rejects"
    if alignment > _LARGEST_ALIGNMENT or offset % (1 << alignment):
        yield "it does not have the alignment that the fat header gives it"
    elif earlier and len(gap) >= 1 << alignment:
        yield WIDE_GAP
    if len(earlier) == len(entries) - 1 and offset + size < len(data):
        yield "bytes follow the last slice, which codesign rejects"
    own_cpu, own_subtype = struct.unpack_from(">2I" if data[offset] == 0xFE else "<2I", data, offset + 4)
    if cpu != own_cpu or (subtype ^ own_subtype) & ~_CAPABILITIES:
        yield "the fat header lists it under another CPU than its own"
