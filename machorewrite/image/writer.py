"""Lays out `__LINKEDIT`, signs, and checks the bytes against the model."""

import numpy as np

from ..macho import linkedit
from ..macho.commands import LC
from ..macho.linkedit import Table
from ..macho.signature import Pages
from ..support import RewriteError, SelfCheckError
from ..support.background import Background
from ..support.columns import Buffer, Octets, is_same, octets, padded, round_up
from ..support.records import record
from . import encryption, policy
from .model import PAGE_SIZE, Image
from .signing import SIGNATURE_ALIGNMENT, Signing, find_signature, remove_signature, signature_faults

# Stray bytes shorter than this are what a linker or strip leaves behind, and no program's data.
_SMALLEST_PAYLOAD = 1024
# Tables that end at a terminator, so that zeros after them mean nothing.
_PADDABLE = (Table.FUNCTION_STARTS, Table.EXPORTS, Table.CHAINS, Table.BIND)


@record
class Payload:
    """Data that a packager hid in the file, and that the program may find by its file offset."""

    offset: int
    size: int
    in_strings: bool


def find_payload(source: memoryview) -> Payload | None:
    image = Image(source)
    located = linkedit.locators(image.commands)
    if strings := located.get(Table.STRINGS):
        used = image.symbols.used_string_bytes()
        tail = octets(image.table(Table.STRINGS))[used:]
        # Names of removed symbols can linger too, but those are text.
        if np.count_nonzero(tail) >= _SMALLEST_PAYLOAD and not _is_names(tail.tobytes()):
            return Payload(strings.offset, strings.size, in_strings=True)
    cursor = image.linkedit.fileoff
    for start, size in [*sorted((at.offset, at.size) for at in located.values() if at.size), (len(source), 0)]:
        if np.count_nonzero(octets(source[cursor:start])) >= (_SMALLEST_PAYLOAD if size else 1):
            return Payload(cursor, start - cursor, in_strings=False)
        cursor = max(cursor, start + size)
    return None


def _is_names(data: bytes) -> bool:
    return data.isascii() and b"\n" not in data and data.count(0) > len(data) // 1024


def write_image(image: Image, signing: Signing | None) -> memoryview:
    """An image that is neither changed nor signed comes out as it went in. Any other loses a stale signature."""
    keeps_layout = not signing and not image.is_changed
    if image.has_new_fixups:
        image.store_fixups(policy.pointer_format(image))
    if not keeps_layout:
        _lay_out(image, signing)
        encryption.update_range(image)
    if image.header_room < 0:
        raise SelfCheckError("the load commands would overwrite the first section")

    out = image.hand_over(len(image.source) if keeps_layout else image.linkedit.fileoff + image.linkedit.filesize)
    out[len(image.data) :] = octets(image.source)[len(image.data) :] if keeps_layout else 0
    for table, locator in linkedit.locators(image.commands).items():
        if not (signing and table == Table.SIGNATURE):
            content = octets(image.table(table))
            out[locator.offset : locator.offset + len(content)] = content
    with Background(lambda: _sign(image, out, signing) if signing else []) as signed:
        _check(image, out.data.toreadonly())
    if faults := signed.result():
        raise SelfCheckError(faults[0])
    out.flags.writeable = False
    return out.data


def _sign(image: Image, out: Octets, signing: Signing) -> list[str]:
    """Returns the faults of the signature as it reads back.

    It is the last write, and lies past every byte that is hashed or checked. So no page need be hashed twice.
    """
    located = linkedit.locators(image.commands)
    offset = located.pop(Table.SIGNATURE).offset
    if offset < max([len(image.data), *(table.offset + table.size for table in located.values())]):
        return ["the signature would overwrite what it signs"]
    pages = Pages(out.data[:offset])
    signature = octets(signing.sign(image, pages))
    out[offset : offset + len(signature)] = signature
    return signature_faults(pages, *find_signature(out.data), signing.files)


def _lay_out(image: Image, signing: Signing | None) -> None:
    if unknown := [command.cmd for command in image.commands if command.cmd not in list(LC)]:
        raise RewriteError(f"load command {unknown[0]:#x} is unknown, and may hold positions that a rewrite changes. "
                           "Check for a newer machorewrite.")  # fmt: skip
    if not signing:
        remove_signature(image)
    located = linkedit.locators(image.commands)
    tables: list[Table] = [table for table in located if table != Table.SIGNATURE]
    for table in tables:
        if located[table].entry_size == 1 and table != Table.STRINGS:
            image.tables[table] = padded(image.table(table))
    if payload := find_payload(image.source):
        _keep_in_place(image, payload, tables)
    offset = image.linkedit.fileoff
    for table in tables:
        offset = round_up(offset, 8) if table == Table.STRINGS else offset
        located[table].point_to(offset, len(image.table(table)))
        offset += len(image.table(table))
    if signing:
        offset = round_up(offset, SIGNATURE_ALIGNMENT)
        size = signing.size(image, offset)
        located[Table.SIGNATURE].point_to(offset, size)
        offset += size
    image.linkedit.filesize = offset - image.linkedit.fileoff
    image.linkedit.vmsize = round_up(image.linkedit.filesize, PAGE_SIZE)


def _keep_in_place(image: Image, payload: Payload, tables: list[Table]) -> None:
    """Pads an earlier table so that the string table, and the payload in it, keep their file offset."""
    earlier = tables[: tables.index(Table.STRINGS)] if payload.in_strings else []
    if cushion := next((table for table in _PADDABLE if table in earlier and len(image.table(table))), None):
        content: Buffer = image.table(cushion)
        if cushion == Table.FUNCTION_STARTS:
            content = image.tables[cushion] = padded(bytes(content).rstrip(b"\0") + b"\0")
        spare = payload.offset - round_up(image.linkedit.fileoff + sum(len(image.table(t)) for t in earlier), 8)
        if spare >= 0 and spare % 8 == 0:
            image.tables[cushion] = bytes(content) + bytes(spare)
            return
    raise RewriteError(
        f"it carries {payload.size:,} bytes at file offset {payload.offset:#x} that the program may find by that "
        "offset, and this rewrite would move or drop them. Rewrite the binary before the data is packed into it."
    )


def _check(image: Image, output: memoryview) -> None:
    written = Image(output)
    if written.command_bytes() != image.command_bytes():
        raise SelfCheckError("the load commands read back differently")
    for table, content in written.tables.items():
        if table != Table.SIGNATURE and not is_same(content, image.table(table)):
            raise SelfCheckError(f"the {table.value} read back differently")
    if image.has_new_fixups and len(
        wrong := written.fixups.without_repeated_binds().differences(image.fixups.without_repeated_binds())
    ):
        raise SelfCheckError(f"the fixup at {image.describe(int(wrong[0]))} reads back differently")
