"""The UUID of a rewritten image, and what it remembers.

Once code moves, the UUID must change, or the old dSYM would still be accepted and give wrong answers. The new one is
a version 8 UUID, laid out as follows (format 1). It lets a later run see that addresses in its input may be stale, and
that it has already done the same job, without needing any room in the file.

    bytes 0-7    hash of the old UUID and the address map (byte 6 starts with the version)
    bytes 8-11   digest of the order that was applied (byte 8 starts with the variant)
    bytes 12-13  digest of the tasks that were given by address
    bytes 14-15  check of the rest, which includes the format number
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from uuid import UUID

from ..macho.commands import LC
from ..support import RewriteError
from ..support.records import record
from .addresses import AddressMap
from .model import Image
from .section_kinds import COPIES

_FORMAT = b"machorewrite uuid 1"
TRACE_SECTION = "__trace_state"


@record
class History:
    layout: bytes
    order: bytes = bytes(4)
    tasks: bytes = bytes(2)


def uuid_of(image: Image) -> UUID | None:
    command = image.command(LC.UUID)
    return UUID(bytes=bytes(command.body[:16].ljust(16, b"\0"))) if command else None


def uuid_text(image: Image) -> str | None:
    """As Apple's tools print it."""
    return str(uuid).upper() if (uuid := uuid_of(image)) else None


def history_of(uuid: UUID | None) -> History | None:
    """None unless this tool moved the image's code."""
    if not uuid or uuid.version != 8:
        return None
    raw = uuid.bytes
    history = History(raw[:8], bytes([raw[8] & 0x3F]) + raw[9:12], raw[12:14])
    return history if _uuid_bytes(history) == raw else None


def is_instrumented(image: Image) -> bool:
    return bool(image.section(TRACE_SECTION))


def order_digest(lines: Iterable[bytes]) -> bytes:
    digest = _digest(lines)
    return bytes([digest[0] & 0x3F]) + digest[1:4]


def tasks_digest(lines: Iterable[bytes]) -> bytes:
    return _digest(lines)[:2]


def record_move(image: Image, move: AddressMap) -> None:
    image.moves.append(move)
    if uuid := uuid_of(image):
        columns = (move.start, move.end, move.distance, move.entry_thunks)
        layout = _digest([uuid.bytes, *(column.astype("<i8").tobytes() for column in columns)])[:8]
        _store(image, replace(history_of(uuid) or History(b""), layout=layout))


def record_copies(image: Image, code: bytes) -> None:
    """Copies need a new dSYM even where they needed no shift, so they count as a move of nothing."""
    image.moves.append(AddressMap())
    if uuid := uuid_of(image):
        _store(image, replace(history_of(uuid) or History(b""), layout=_digest([uuid.bytes, code])[:8]))


def refuse_copies(image: Image) -> None:
    """Copies branch into the middle of old bodies, so neither can move or be hooked."""
    if image.section(COPIES):
        raise RewriteError("it has copies from an earlier reorder. Start from the binary that it was made from.")


def remember(image: Image, **digests: bytes) -> None:
    """Does nothing unless code has moved in this run: the UUID changes for no other reason."""
    if image.moves and (history := history_of(uuid_of(image))):
        _store(image, replace(history, **digests))


def check_addresses(actual: UUID | None, declared: frozenset[UUID], source: str, remedy: str) -> None:
    """Refuses addresses that belong to another layout, or may do."""
    if declared and actual not in declared:
        raise RewriteError(f"the addresses in {source} belong to build {str(min(declared)).upper()}, and this is "
                           f"{str(actual).upper()}. Take them from this binary, or use names.")  # fmt: skip
    if not declared and history_of(actual):
        raise RewriteError(
            f"this binary's code has been moved, so the addresses in {source} may be stale. Start from the linker's "
            f"output or use names. If they do come from this binary, {remedy} {str(actual).upper()}."
        )


def _digest(parts: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"\n".join(parts)).digest()


def _uuid_bytes(history: History) -> bytes:
    raw = bytearray(history.layout + history.order + history.tasks)
    raw[6], raw[8] = raw[6] & 0x0F | 0x80, raw[8] & 0x3F | 0x80
    return bytes(raw) + _digest([_FORMAT, bytes(raw)])[:2]


def _store(image: Image, history: History) -> None:
    for command in image.find_commands(LC.UUID):
        command.body[:16] = _uuid_bytes(history)
