"""One slice of a dSYM: a Mach-O file with the binary's segments but not their contents, its symbols, and DWARF."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from uuid import UUID

from ..macho import commands, linkedit
from ..macho.commands import LC, Command, Segment
from ..macho.linkedit import Table
from ..macho.symbols import N_FUN, Symbols
from ..support import MalformedError, RewriteError
from .identity import history_of, uuid_of
from .model import Image
from .validation import check_addresses

STALE_DSYM = "its code moved, so any dSYM no longer matches. Give --dsym, or run dsymutil again."
_UNDESCRIBED_COPIES = "dsymutil gives no lines for its copies of code. Rewrite it after dsymutil, and give --dsym."


class DebugFile:
    def __init__(self, source: memoryview) -> None:
        self.source = source
        self.header, self.commands = commands.read_commands(source)
        self.arch = commands.arch_name(self.header.cputype, self.header.cpusubtype)
        self.segments = [command for command in self.commands if isinstance(command, Segment)]
        if any(segment.fileoff + segment.filesize > len(source) for segment in self.segments):
            raise MalformedError("a segment runs past the end of the file")
        check_addresses(self.segments)
        if sum(s.size for each in self.segments if each.segname == "__DWARF" for s in each.sections) > len(source):
            raise MalformedError("the DWARF sections are larger than the file")

    @property
    def uuid(self) -> UUID | None:
        bodies = [c.body for c in self.commands if isinstance(c, Command) and c.cmd == LC.UUID and len(c.body) >= 16]
        return UUID(bytes=bytes(bodies[0][:16])) if bodies else None

    @property
    def symbols(self) -> Symbols:
        located = linkedit.locators(self.commands)
        spans = [located[table] for table in (Table.SYMBOLS, Table.STRINGS) if table in located]
        if any(span.offset + span.size > len(self.source) for span in spans):
            raise MalformedError("the symbol table runs past the end of the file")
        table, strings = [self.source[span.offset : span.offset + span.size] for span in spans] or [self.source[:0]] * 2
        return Symbols(table, strings)


@dataclass(frozen=True)
class Found:
    arch: str
    read: Callable[[], DebugFile]


@dataclass(frozen=True)
class DebugFiles:
    source: str
    by_uuid: dict[UUID, Found]
    is_required: bool
    """False where the user named none, as what a search finds need not cover every binary."""
    written: Collection[UUID] = ()
    """The builds that --dsym-output holds already."""

    def of(self, uuid: UUID | None, arch: str) -> DebugFile | None:
        self.require(uuid, arch)
        return self.by_uuid[uuid].read() if uuid in self.by_uuid else None

    def require(self, uuid: UUID | None, arch: str) -> None:
        if self.is_required and uuid not in self.by_uuid:
            others = [str(other).upper() for other, file in self.by_uuid.items() if file.arch == arch]
            found = f"is for build {others[0]}" if len(others) == 1 else f"has no {arch} slice for this build"
            raise RewriteError(
                f"{self.source} {found}, and this is {str(uuid).upper()}. Give the dSYM that was made with it."
            )


def check_debug_file(image: Image, old_uuid: UUID | None, debug_files: DebugFiles | None) -> None:
    # A repeated run has nothing to do if the dSYM for this build went to --dsym-output.
    if debug_files and (image.moves or not history_of(old_uuid) or old_uuid not in debug_files.written):
        debug_files.require(old_uuid, image.arch)
    # Xcode may embed a fresh copy of a framework whose dSYM followed the same move in an earlier build.
    if image.moves and not (debug_files and debug_files.by_uuid.keys() & {old_uuid, uuid_of(image)}):
        has_debug_map = (image.symbols.records["n_type"] == N_FUN).any()
        image.warnings.append(_UNDESCRIBED_COPIES if image.copies and has_debug_map else STALE_DSYM)
