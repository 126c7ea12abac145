"""Reads a code signature and recomputes its hashes with hashlib."""

import hashlib
import struct
from dataclasses import dataclass

from .files import command_offset

LC_CODE_SIGNATURE = 0x1D
EMBEDDED_SIGNATURE, CODE_DIRECTORY = 0xFADE0CC0, 0xFADE0C02
FIRST_ALTERNATE_DIRECTORY, CMS_SLOT = 0x1000, 0x10000
_HASHES = {1: "sha1", 2: "sha256"}


@dataclass(frozen=True)
class Directory:
    identifier: str
    flags: int
    hash_name: str
    executable_segment: tuple[int, ...]  # Offset, size and flags.


@dataclass(frozen=True)
class Signature:
    directories: list[Directory]
    blobs: dict[int, bytes]  # By slot, without their headers.


def checked_signature(data: bytes) -> Signature:
    """The signature of one slice. It must end the slice and cover every byte before it, and every blob in it."""
    command = command_offset(data, LC_CODE_SIGNATURE)
    assert command, "it is not signed"
    start, size = struct.unpack_from("<2I", data, command + 8)
    assert start % 16 == 0 and start + size == len(data)
    magic, length, count = struct.unpack_from(">3I", data, start)
    assert magic == EMBEDDED_SIGNATURE and length <= size
    blobs = {}
    for slot, offset in struct.iter_unpack(">2I", data[start + 12 : start + 12 + 8 * count]):
        blobs[slot] = data[start + offset :][: struct.unpack_from(">I", data, start + offset + 4)[0]]
    slots = [0, *(slot for slot in blobs if FIRST_ALTERNATE_DIRECTORY <= slot < CMS_SLOT)]
    directories = [_checked_directory(blobs[slot], data[:start], blobs) for slot in slots]
    return Signature(directories, {slot: blob[8:] for slot, blob in blobs.items()})


def _checked_directory(directory: bytes, code: bytes, blobs: dict[int, bytes]) -> Directory:
    magic, _, _, flags, hashes_at, identifier_at, special_count, page_count, limit = struct.unpack_from(
        ">9I", directory
    )
    hash_size, hash_type, _, page_shift = directory[36:40]
    name, page_size = _HASHES[hash_type], 1 << page_shift
    assert (magic, limit, page_count) == (CODE_DIRECTORY, len(code), -(-len(code) // page_size))

    covered = {page: code[page * page_size : (page + 1) * page_size] for page in range(page_count)}
    covered |= {-slot: blob for slot, blob in blobs.items() if 0 < slot < FIRST_ALTERNATE_DIRECTORY}
    assert min(covered) >= -special_count
    for index, content in covered.items():
        at = hashes_at + index * hash_size
        assert directory[at : at + hash_size] == hashlib.new(name, content).digest(), f"hash {index} is wrong"
    identifier = directory[identifier_at:].partition(b"\0")[0].decode()
    return Directory(identifier, flags, name, struct.unpack_from(">3Q", directory, 64))
