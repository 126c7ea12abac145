"""Whether the page hashes of a signature still describe the file."""

import hashlib
import struct
from collections.abc import Iterator

from ..readers import Binary

_SUPER_BLOB, _CODE_DIRECTORY = 0xFADE0CC0, 0xFADE0C02
_HASHES = {1: "sha1", 2: "sha256", 3: "sha256", 4: "sha384"}


def signature_faults(binary: Binary) -> Iterator[str]:
    table = binary.table("signature")
    if not any(table[:4]):  # Absent, or only room for one.
        return
    magic, _, count = struct.unpack_from(">3I", table)
    blobs = {}
    for slot, at in struct.iter_unpack(">2I", table[12 : 12 + 8 * count] if magic == _SUPER_BLOB else b""):
        blobs[slot] = table[at : at + struct.unpack_from(">I", table, at + 4)[0]]
    directories = [blob for blob in blobs.values() if int.from_bytes(blob[:4], "big") == _CODE_DIRECTORY]
    if not directories:
        yield "the signature has no code directory"
    for directory in directories:
        yield from _directory_faults(binary, directory, blobs)


def _directory_faults(binary: Binary, directory: bytes, blobs: dict[int, bytes]) -> Iterator[str]:
    first, _, special, pages, limit, size, kind, _, page_bits = struct.unpack_from(">5I4B", directory, 16)
    page = 1 << page_bits if page_bits else limit

    def matches(slot: int, content: bytes | memoryview) -> bool:
        return hashlib.new(_HASHES[kind], content).digest()[:size] == directory[first + slot * size :][:size]

    if limit != binary.tables["signature"][0] or not limit or pages != -(-limit // page):
        yield "the signature does not cover exactly the bytes before it"
        return
    signed, directory = memoryview(binary.data)[:limit], memoryview(directory)  # type: ignore[assignment]
    if wrong := [index for index in range(pages) if not matches(index, signed[index * page : (index + 1) * page])]:
        yield f"the signature has the wrong hash for {len(wrong):,} of its pages, first at offset {wrong[0] * page:#x}"
    for slot, blob in blobs.items():
        if 0 < slot <= special and not matches(-slot, blob):
            yield f"the signature has the wrong hash for its own slot {slot}"
