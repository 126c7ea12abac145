"""Embedded code signatures. Big-endian throughout; every blob starts with a magic number and its length.

A SuperBlob lists blobs by slot. A CodeDirectory holds a hash of each page of the slice, and before those, in reverse,
a hash of each special slot: a sibling blob, or a file of the bundle.
"""

import hashlib
import struct
from collections.abc import Mapping
from dataclasses import field
from enum import IntEnum

from ..support import MalformedError, reading
from ..support.background import on_both_cores
from ..support.columns import Buffer, blocks
from ..support.records import record

SUPERBLOB, CODE_DIRECTORY, REQUIREMENTS = 0xFADE0CC0, 0xFADE0C02, 0xFADE0C01
ENTITLEMENTS, DER_ENTITLEMENTS, CMS_WRAPPER = 0xFADE7171, 0xFADE7172, 0xFADE0B01
CS_ADHOC, CS_RUNTIME, CS_LINKER_SIGNED = 0x2, 0x10000, 0x20000
EXECSEG_MAIN_BINARY = 0x1
SHA1, SHA256 = 1, 2
BLOB_HEADER_SIZE = 8
CDHASH_SIZE = 20

# hashType: the algorithm, and how many bytes of its digest are kept.
_HASHES = {SHA1: ("sha1", 20), SHA256: ("sha256", 32), 3: ("sha256", 20), 4: ("sha384", 48)}
_DIRECTORY = struct.Struct(">9I4BI3IQ3Q2I")
_VERSION_TEAM, _VERSION_LIMIT64, _VERSION_EXECSEG, _VERSION_RUNTIME = 0x20200, 0x20300, 0x20400, 0x20500
_HEADER_SIZES = {
    0: 44,
    0x20100: 48,
    _VERSION_TEAM: 52,
    _VERSION_LIMIT64: 64,
    _VERSION_EXECSEG: 88,
    _VERSION_RUNTIME: 96,
}
_BATCH_PAGES = 512


class Slot(IntEnum):
    CODE_DIRECTORY = 0
    INFO_PLIST = 1
    REQUIREMENTS = 2
    RESOURCES = 3
    ENTITLEMENTS = 5
    DER_ENTITLEMENTS = 7
    SELF_CONSTRAINT = 8
    PARENT_CONSTRAINT = 9
    RESPONSIBLE_CONSTRAINT = 10
    LIBRARY_CONSTRAINT = 11
    ALTERNATE_DIRECTORY = 0x1000
    CMS = 0x10000


CONSTRAINT_SLOTS = (Slot.SELF_CONSTRAINT, Slot.PARENT_CONSTRAINT, Slot.RESPONSIBLE_CONSTRAINT, Slot.LIBRARY_CONSTRAINT)


@record
class CodeDirectory:
    identifier: bytes
    flags: int
    hash_type: int
    page_shift: int
    code_limit: int
    exec_base: int
    exec_limit: int
    exec_flags: int
    runtime: int
    special: dict[int, bytes] = field(default_factory=dict)
    """The hashes of the special slots that are in use."""
    page_hashes: bytes = b""

    @property
    def hash_name(self) -> str:
        return _HASHES[self.hash_type][0]

    @property
    def hash_size(self) -> int:
        return _HASHES[self.hash_type][1]

    def digest(self, data: Buffer) -> bytes:
        return hashlib.new(self.hash_name, data).digest()[: self.hash_size]


class Pages:
    """The bytes that a signature covers. They must not change, as each kind of hash is taken only once."""

    def __init__(self, code: memoryview) -> None:
        self.code = code
        self._hashes: dict[tuple[int, int, int], bytes] = {}

    def hashes_for(self, directory: CodeDirectory) -> bytes:
        key = directory.hash_type, directory.page_shift, directory.code_limit
        if key not in self._hashes:
            self._hashes[key] = _hash_pages(self.code[: directory.code_limit], directory)
        return self._hashes[key]


def _hash_pages(code: memoryview, directory: CodeDirectory) -> bytes:
    page = 1 << directory.page_shift if directory.page_shift else max(len(code), 1)
    algorithm, size = getattr(hashlib, directory.hash_name), directory.hash_size

    def hashes(pages: range) -> bytes:
        return b"".join([algorithm(code[start : start + page]).digest()[:size] for start in pages])

    pages = range(0, len(code), page)
    batches = [pages[batch] for batch in blocks(len(pages), _BATCH_PAGES)]
    return b"".join(on_both_cores(hashes, batches))


def blob(magic: int, payload: bytes) -> bytes:
    return struct.pack(">2I", magic, BLOB_HEADER_SIZE + len(payload)) + payload


@reading("code signature")
def read_superblob(data: Buffer) -> dict[int, bytes]:
    magic, _, count = struct.unpack_from(">3I", data)
    if magic != SUPERBLOB or count > 64:
        raise MalformedError(f"code signature: magic {magic:#x} with {count} blobs is not a SuperBlob")
    blobs = {}
    for index in range(count):
        slot, offset = struct.unpack_from(">2I", data, 12 + 8 * index)
        _, length = struct.unpack_from(">2I", data, offset)
        if length < BLOB_HEADER_SIZE or offset + length > len(data):
            raise MalformedError(f"code signature: the blob in slot {slot} runs past the end")
        blobs[slot] = bytes(data[offset : offset + length])
    return blobs


def write_superblob(blobs: Mapping[int, bytes]) -> bytes:
    index, body = b"", b""
    for slot in sorted(blobs):
        index += struct.pack(">2I", slot, 12 + 8 * len(blobs) + len(body))
        body += blobs[slot]
    return blob(SUPERBLOB, struct.pack(">I", len(blobs)) + index + body)


def directory_blobs(blobs: Mapping[int, bytes]) -> list[bytes]:
    """The CodeDirectory in slot 0, and then the alternates."""
    slots = [Slot.CODE_DIRECTORY, *range(Slot.ALTERNATE_DIRECTORY, Slot.ALTERNATE_DIRECTORY + 5)]
    if Slot.CODE_DIRECTORY not in blobs:
        raise MalformedError("code signature: it has no CodeDirectory")
    return [blobs[slot] for slot in slots if slot in blobs]


@reading("CodeDirectory")
def read_directory(data: bytes) -> CodeDirectory:
    (version,) = struct.unpack_from(">I", data, BLOB_HEADER_SIZE)
    header_size = max(size for since, size in _HEADER_SIZES.items() if version >= since)
    (magic, _, _, flags, hashes_at, identifier_at, special_count, page_count, code_limit, hash_size, hash_type, _,
     page_shift, _, _, _, _, code_limit64, exec_base, exec_limit, exec_flags, runtime, _,
     ) = _DIRECTORY.unpack(data[:header_size].ljust(_DIRECTORY.size, b"\0"))  # fmt: skip
    if (
        magic != CODE_DIRECTORY
        or _HASHES.get(hash_type, ("", -1))[1] != hash_size
        or page_shift not in (0, *range(9, 32))
    ):
        raise MalformedError("CodeDirectory: unknown magic, hash type or page size")
    if not special_count * hash_size <= hashes_at <= len(data) - page_count * hash_size:
        raise MalformedError("CodeDirectory: its hashes lie outside it")
    hashes = {slot: data[hashes_at - slot * hash_size :][:hash_size] for slot in range(1, min(special_count, 64) + 1)}
    return CodeDirectory(
        data[identifier_at : data.index(0, identifier_at)], flags, hash_type, page_shift, code_limit64 or code_limit,
        exec_base, exec_limit, exec_flags, runtime, {slot: value for slot, value in hashes.items() if any(value)},
        data[hashes_at : hashes_at + page_count * hash_size],
    )  # fmt: skip


def write_directory(directory: CodeDirectory) -> bytes:
    """Without `page_hashes`, a blob of the right size."""
    version = _VERSION_RUNTIME if directory.runtime else _VERSION_EXECSEG
    size, header_size = directory.hash_size, _HEADER_SIZES[version]
    special_count = max(directory.special, default=0)
    special = b"".join(directory.special.get(slot, bytes(size)) for slot in range(special_count, 0, -1))
    page_count = -(-directory.code_limit >> directory.page_shift)
    hashes_at = header_size + len(directory.identifier) + 1 + len(special)
    header = _DIRECTORY.pack(
        CODE_DIRECTORY, hashes_at + page_count * size, version, directory.flags, hashes_at, header_size, special_count,
        page_count, directory.code_limit, size, directory.hash_type, 0, directory.page_shift, 0, 0, 0, 0, 0,
        directory.exec_base, directory.exec_limit, directory.exec_flags, directory.runtime, 0,
    )  # fmt: skip
    page_hashes = directory.page_hashes or bytes(page_count * size)
    return header[:header_size] + directory.identifier + b"\0" + special + page_hashes
