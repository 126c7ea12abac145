"""Decides what an image's ad-hoc signature holds. The writer hashes the pages, once they are final."""

from collections.abc import Mapping
from pathlib import PurePath

from ...edit.header_space import make_header_room
from ...image import policy
from ...image.identity import uuid_of
from ...image.model import Image
from ...image.signing import Signing, embedded_info_plist, has_certificate, read_signature
from ...inputs.files import name_bytes
from ...inputs.plists import parse_plist
from ...inputs.plists.xml_form import write_xml
from ...macho import signature
from ...macho.commands import LC, command_size
from ...macho.linkedit import Table, empty_command
from ...macho.signature import BLOB_HEADER_SIZE, CodeDirectory, Slot
from ...support import shown
from .result import SignRequest, SignResult

_KEPT_SLOTS = (Slot.ENTITLEMENTS, Slot.DER_ENTITLEMENTS, *signature.CONSTRAINT_SLOTS)
_EXECSEG_FLAGS = {"get-task-allow": 0x10, "run-unsigned-code": 0x10, "com.apple.private.cs.debugger": 0x20,
                  "dynamic-codesigning": 0x40, "com.apple.private.skip-library-validation": 0x80}  # fmt: skip
_NO_REQUIREMENTS = signature.blob(signature.REQUIREMENTS, bytes(4))


def prepare_signature(image: Image, options: SignRequest) -> tuple[Signing, SignResult]:
    if not image.command(LC.CODE_SIGNATURE):
        command = empty_command(LC.CODE_SIGNATURE)
        make_header_room(image, command_size(command))
        image.commands.append(command)
        image.tables[Table.SIGNATURE] = b""
    old_blobs, old_directories = read_signature(image)
    old = old_directories[0] if old_directories else None
    is_placeholder = not old or (old.flags & signature.CS_LINKER_SIGNED and not old_blobs.keys() & _KEPT_SLOTS)
    if is_placeholder and not options.is_wanted:
        signing = _as_a_linker(image, options, old)
    else:
        signing = _as_codesign(image, options, old_blobs, old_directories)
    return signing, {
        "identifier": shown(signing.identifier),
        "hashes": ["sha1" if kind == signature.SHA1 else "sha256" for kind in signing.hash_types],
        "entitlements": Slot.DER_ENTITLEMENTS in signing.blobs,
        "hardened_runtime": bool(signing.flags & signature.CS_RUNTIME),
        "linker_signed": bool(signing.flags & signature.CS_LINKER_SIGNED),
    }


def _as_a_linker(image: Image, options: SignRequest, old: CodeDirectory | None) -> Signing:
    """strip and install_name_tool renew only this kind, and codesign inherits nothing from it."""
    library = image.command(LC.ID_DYLIB)
    name = (library and library.path.rpartition(b"/")[2]) or name_bytes(options.file_name)
    flags, hash_types = signature.CS_ADHOC | signature.CS_LINKER_SIGNED, _hash_types(needs_sha1([image]))
    return Signing(old.identifier if old else name, flags, _exec_flags(image, {}), 0, hash_types, {}, {})


def _as_codesign(
    image: Image, options: SignRequest, old_blobs: dict[int, bytes], old_directories: list[CodeDirectory]
) -> Signing:
    old = old_directories[0] if old_directories else None
    if has_certificate(old_blobs):
        image.warnings.append(
            "replaced a certificate's signature with an ad-hoc one. Sign it again before you ship it."
        )

    blobs = {Slot.REQUIREMENTS.value: _NO_REQUIREMENTS} | {
        slot: old_blobs[slot] for slot in _KEPT_SLOTS if slot in old_blobs
    }
    entitlements = options.entitlements
    if entitlements is not None:
        blobs[Slot.ENTITLEMENTS] = signature.blob(signature.ENTITLEMENTS, write_xml(entitlements))
        blobs.pop(Slot.DER_ENTITLEMENTS, None)
    elif xml := blobs.get(Slot.ENTITLEMENTS, b"")[BLOB_HEADER_SIZE:]:
        entitlements = parse_plist(xml.rstrip(b"\0"), "the entitlements in its signature")
    if entitlements is not None and Slot.DER_ENTITLEMENTS not in blobs:
        from ...macho.entitlements import entitlements_der  # Few runs need it, and it is slow to import.

        blobs[Slot.DER_ENTITLEMENTS] = signature.blob(signature.DER_ENTITLEMENTS, entitlements_der(entitlements))

    files = {**embedded_info_plist(image), **options.bundle_files}
    inherited: dict[int, dict[int, bytes]] = {
        entry.hash_type: {
            slot: entry.special[slot] for slot in (Slot.INFO_PLIST, Slot.RESOURCES) if slot in entry.special
        }
        for entry in old_directories
    }
    if not options.bundle_files and any(Slot.RESOURCES in hashes for hashes in inherited.values()):
        # The bundle's own Info.plist is the one that was sealed, whatever is embedded.
        files = {}
    hash_types = _hash_types(options.with_sha1)
    if old_directories and not files and any(inherited.values()):
        hash_types = tuple(kind for kind in hash_types if kind in inherited) or hash_types
    flags = signature.CS_ADHOC | (old.flags & ~signature.CS_LINKER_SIGNED if old else 0)
    exec_flags = _exec_flags(image, entitlements or {})
    if old and entitlements is None and Slot.DER_ENTITLEMENTS in blobs:
        exec_flags |= old.exec_flags
    return Signing(_identifier(image, options, old), flags, exec_flags,
                   old.runtime if old else 0, hash_types, blobs, files, inherited)  # fmt: skip


def _hash_types(with_sha1: bool) -> tuple[int, ...]:
    return (signature.SHA1, signature.SHA256) if with_sha1 else (signature.SHA256,)


def needs_sha1(images: list[Image]) -> bool:
    return not all(policy.always_has(image, policy.SHA256_ALONE) for image in images)


def _identifier(image: Image, options: SignRequest, old: CodeDirectory | None) -> bytes:
    if options.identifier:
        return name_bytes(options.identifier)
    # A linker signs with the file's name, which is only a placeholder for a bundle's identifier.
    if old and not old.flags & signature.CS_LINKER_SIGNED:
        return old.identifier
    if options.bundle_identifier:
        return name_bytes(options.bundle_identifier)
    if embedded := embedded_info_plist(image).get(Slot.INFO_PLIST):
        declared = parse_plist(embedded.rstrip(b"\0"), "__TEXT,__info_plist").get("CFBundleIdentifier")
        if isinstance(declared, str):
            return name_bytes(declared)
    if old:
        return old.identifier
    name, uuid = PurePath(options.file_name), uuid_of(image)
    unique = f"-{b'UUID'.hex()}{uuid.hex}" if uuid and "." not in name.name else ""
    return name_bytes(name.stem + unique)


def _exec_flags(image: Image, entitlements: Mapping[str, object]) -> int:
    if not image.is_executable:
        return 0
    granted = {flag for name, flag in _EXECSEG_FLAGS.items() if entitlements.get(name) is True}
    return signature.EXECSEG_MAIN_BINARY | sum(granted)
