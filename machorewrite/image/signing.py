"""Makes an ad-hoc signature for a laid-out slice, and checks the hashes of any signature."""

import struct
from collections.abc import Mapping
from dataclasses import field, replace

from ..macho import fat, signature
from ..macho.commands import LC
from ..macho.linkedit import Table
from ..macho.signature import CodeDirectory, Pages, Slot
from ..support import MalformedError, reading
from ..support.columns import Buffer, round_up
from ..support.records import record
from .model import Image

_PAGE_SHIFT = 12
_BIG_ENDIAN_MAGIC_START = 0xFE
SIGNATURE_ALIGNMENT = 16
_SLOT_NAMES: dict[int, str] = {
    Slot.INFO_PLIST: "Info.plist",
    Slot.REQUIREMENTS: "the requirements",
    Slot.RESOURCES: "the resource seal",
    Slot.ENTITLEMENTS: "the entitlements",
    Slot.DER_ENTITLEMENTS: "the DER entitlements",
    **dict.fromkeys(signature.CONSTRAINT_SLOTS, "a launch constraint"),
}
_FILE_SLOTS = (Slot.INFO_PLIST, Slot.RESOURCES)


@record
class Signing:
    """Everything in a signature but the page hashes."""

    identifier: bytes
    flags: int
    exec_flags: int
    runtime: int
    hash_types: tuple[int, ...]
    blobs: Mapping[int, bytes]
    files: Mapping[int, bytes]
    """The contents of the special slots that are hashed but not stored."""
    inherited: Mapping[int, Mapping[int, bytes]] = field(default_factory=dict)
    """By hash type, the old hashes of bundle files that are not at hand."""

    def size(self, image: Image, code_limit: int) -> int:
        return round_up(len(self._superblob(self._directories(image, code_limit))), SIGNATURE_ALIGNMENT)

    def sign(self, image: Image, pages: Pages) -> bytes:
        directories = self._directories(image, len(pages.code))
        return self._superblob([replace(entry, page_hashes=pages.hashes_for(entry)) for entry in directories])

    def _directories(self, image: Image, code_limit: int) -> list[CodeDirectory]:
        text, directories = image.first_segment, []
        for hash_type in self.hash_types:
            entry = CodeDirectory(self.identifier, self.flags, hash_type, _PAGE_SHIFT, code_limit,
                                  text.fileoff, text.filesize, self.exec_flags, self.runtime)  # fmt: skip
            hashes = {slot: entry.digest(data) for slot, data in {**self.blobs, **self.files}.items()}
            directories.append(replace(entry, special={**self.inherited.get(hash_type, {}), **hashes}))
        return directories

    def _superblob(self, directories: list[CodeDirectory]) -> bytes:
        slots = (Slot.CODE_DIRECTORY, Slot.ALTERNATE_DIRECTORY)
        written = {int(slot): signature.write_directory(entry) for slot, entry in zip(slots, directories)}
        if not self.flags & signature.CS_LINKER_SIGNED:
            written[Slot.CMS] = signature.blob(signature.CMS_WRAPPER, b"")
        return signature.write_superblob({**written, **self.blobs})


def embedded_info_plist(image: Image) -> dict[int, bytes]:
    section = image.section("__info_plist", "__TEXT")
    return {Slot.INFO_PLIST: image.contents(section).tobytes()} if section else {}


def read_signature(image: Image) -> tuple[dict[int, bytes], list[CodeDirectory]]:
    """The blobs and directories of the signature that the image came with."""
    table = image.table(Table.SIGNATURE)
    # codesign_allocate reserves room for a signature and leaves it blank.
    if not any(table[:4]):
        return {}, []
    try:
        blobs = signature.read_superblob(table)
        return blobs, [signature.read_directory(blob) for blob in signature.directory_blobs(blobs)]
    except MalformedError:
        image.warnings.append("its old signature is unreadable, so any entitlements in it are lost.")
        return {}, []


def has_certificate(blobs: Mapping[int, bytes]) -> bool:
    return len(blobs.get(Slot.CMS, b"")) > signature.BLOB_HEADER_SIZE


def remove_signature(image: Image) -> None:
    blobs, _ = read_signature(image)
    if has_certificate(blobs):
        image.warnings.append("removed a certificate's signature. Sign it again before you ship it.")
    if blobs.keys() & {Slot.ENTITLEMENTS, Slot.DER_ENTITLEMENTS}:
        image.warnings.append("its entitlements went with its signature. Give them again when you sign it.")
    image.remove_commands(LC.CODE_SIGNATURE)


@reading("load commands")
def find_signature(code: memoryview) -> tuple[Buffer, int]:
    """The signature of a slice for any CPU, and its file offset."""
    order = ">" if code[0] == _BIG_ENDIAN_MAGIC_START else "<"
    magic, count = struct.unpack_from(order + "I12xI", code)
    position = 32 if magic & 1 else 28
    for _ in range(min(count, len(code) // 8)):
        cmd, size = struct.unpack_from(order + "2I", code, position)
        if cmd == LC.CODE_SIGNATURE:
            offset, length = struct.unpack_from(order + "2I", code, position + 8)
            return code[offset : offset + length], offset
        position += max(size, 8)
    return b"", 0


def directory_hashes(file: memoryview) -> list[bytes]:
    """The cdhash of each CodeDirectory in each slice. Empty for a file that is not signed code."""
    blobs = [blob for found in _signatures(file) for blob in signature.directory_blobs(found)]
    return [signature.read_directory(blob).digest(blob)[: signature.CDHASH_SIZE] for blob in blobs]


def is_signed(file: memoryview) -> bool:
    """Whether every slice is. Linkers sign arm64 and not x86_64, so a universal file may be signed in part."""
    return len(_signatures(file)) == len(fat.read_slices(file))


def has_constraints(file: memoryview) -> bool:
    return any(slot in found for found in _signatures(file) for slot in signature.CONSTRAINT_SLOTS)


def _signatures(file: memoryview) -> list[dict[int, bytes]]:
    tables = [find_signature(piece.data)[0] for piece in fat.read_slices(file)] if fat.is_macho(bytes(file[:8])) else []
    return [signature.read_superblob(table) for table in tables if any(table[:4])]


def signature_faults(pages: Pages, table: Buffer, offset: int, files: Mapping[int, bytes]) -> list[str]:
    """Each hash that is wrong. A slot for a bundle's file is checked only if `files` has it."""
    if not any(table[:4]):
        return ["it is not signed"]
    blobs = signature.read_superblob(table)
    faults = []
    for entry in map(signature.read_directory, signature.directory_blobs(blobs)):
        algorithm, size = entry.hash_name.upper().replace("SHA", "SHA-"), entry.hash_size
        if entry.code_limit != offset:
            faults.append(
                f"the {algorithm} hashes cover {entry.code_limit} bytes, but the signature starts at {offset}"
            )
        actual = pages.hashes_for(entry)
        if len(actual) != len(entry.page_hashes):
            faults.append(
                f"there are {len(entry.page_hashes) // size} {algorithm} hashes for {len(actual) // size} pages"
            )
        elif actual != entry.page_hashes:
            wrong = [
                at // size
                for at in range(0, len(actual), size)
                if actual[at : at + size] != entry.page_hashes[at : at + size]
            ]
            others = f", nor do {len(wrong) - 1:,} later pages" if len(wrong) > 1 else ""
            offset_text = f"offset {wrong[0] << entry.page_shift:#x}"
            faults.append(f"page {wrong[0]} ({offset_text}) does not match its {algorithm} hash{others}")
        sealed = {slot: data for slot, data in blobs.items() if Slot.CODE_DIRECTORY < slot < Slot.ALTERNATE_DIRECTORY}
        sealed |= {slot: data for slot, data in files.items() if slot in entry.special}
        for slot in sorted({*sealed, *entry.special}):
            if slot not in sealed and slot in _FILE_SLOTS:
                continue
            if slot not in sealed or entry.digest(sealed[slot]) != entry.special.get(slot):
                name = _SLOT_NAMES.get(slot, "of unknown use")
                faults.append(f"slot {slot} ({name}) does not match its {algorithm} hash")
    return faults
