"""What an image must satisfy before anything else looks at it."""

from itertools import pairwise

from ..macho import commands
from ..macho.commands import LC, Command, Header, Segment
from ..macho.linkedit import Locator, Table
from ..support import MalformedError, RewriteError, shown

LARGEST_SLICE = 2 << 30
_HIGHEST_ADDRESS = 1 << 46
_CRYPTID = 8
_OTHER_FILE_TYPES = {
    commands.MH_OBJECT: "an object file. Link it first, and rewrite the result",
    commands.MH_DSYM: "the debug information of a binary. Give the binary itself",
}


def check_kind(header: Header, load_commands: list[Command | Segment]) -> None:
    if header.filetype not in (commands.MH_EXECUTE, commands.MH_DYLIB, commands.MH_BUNDLE):
        other = f"Mach-O file type {header.filetype}. Give an executable, a dylib or a bundle"
        raise RewriteError(f"this is {_OTHER_FILE_TYPES.get(header.filetype, other)}.")
    if header.flags & commands.MH_DYLIB_IN_CACHE:
        raise RewriteError("this library was taken from a dyld shared cache and is not whole. Give a linker's output.")
    for command in load_commands:
        if isinstance(command, Segment):
            encrypted = command.flags & commands.SG_PROTECTED_VERSION_1
        else:
            encrypted = command.cmd == LC.ENCRYPTION_INFO_64 and command.get(_CRYPTID)
        if encrypted:
            raise RewriteError("this binary is encrypted. Rewrite your own build, before it goes to the App Store.")


def check_addresses(segments: list[Segment]) -> None:
    """Columns hold addresses as int64. This covers the sections of segments that are never mapped, too."""
    for section in (section for segment in segments for section in segment.sections):
        if section.end > _HIGHEST_ADDRESS:
            raise MalformedError(f"section {shown(section.label)}: addr {section.addr:#x} or its size is wrong")


def check_segments(segments: list[Segment], commands_end: int, file_size: int) -> None:
    if file_size > LARGEST_SLICE:
        raise RewriteError(f"the slice is over the limit of {LARGEST_SLICE >> 30} GiB. Split it into libraries.")
    for segment in segments:
        name = shown(segment.segname)
        if segment.fileoff + segment.filesize > file_size:
            raise MalformedError(f"segment {name} ends at {segment.fileoff + segment.filesize:#x}, past the file's end")
        # Go's __DWARF is in the file but not in memory. The header and code always are.
        is_mapped = segment.vmsize or not segment.fileoff or segment.initprot & commands.VM_PROT_EXECUTE
        if segment.end > _HIGHEST_ADDRESS or (is_mapped and segment.filesize > segment.vmsize):
            raise MalformedError(f"segment {name}: vmaddr {segment.vmaddr:#x} or vmsize {segment.vmsize:#x} is wrong")
        for section in segment.sections if segment.vmsize else []:
            inside = section.addr - segment.vmaddr
            in_file = section.offset == segment.fileoff + inside and inside + section.size <= segment.filesize
            if not (inside >= 0 and section.end <= segment.end and section.align < 32):
                raise MalformedError(f"section {shown(section.label)} lies outside segment {name}")
            if section.size and not section.is_zerofill and not in_file:
                raise MalformedError(f"section {shown(section.label)}: offset {section.offset:#x} is wrong")
    check_addresses(segments)
    for before, after in pairwise(sorted((s for s in segments if s.vmsize), key=lambda s: s.vmaddr)):
        if before.end > after.vmaddr:
            raise MalformedError(f"segments {shown(before.segname)} and {shown(after.segname)} overlap in memory")
    in_file_order = sorted((s for s in segments if s.filesize or s.segname == "__LINKEDIT"), key=lambda s: s.fileoff)
    for before, after in pairwise(in_file_order):
        if before.fileoff + before.filesize > after.fileoff:
            raise MalformedError(f"segments {shown(before.segname)} and {shown(after.segname)} overlap in the file")
    names = [segment.segname for segment in in_file_order]
    if "__LINKEDIT" not in names[1:] or names.index("__LINKEDIT") != len(names) - 1 or in_file_order[0].fileoff:
        raise MalformedError("the file does not start with __TEXT and end with __LINKEDIT")
    if first_content(segments) < commands_end:
        raise MalformedError("the load commands overlap the first section")


def check_table(table: Table, locator: Locator, linkedit: Segment) -> None:
    if locator.size and not 0 <= locator.offset - linkedit.fileoff <= linkedit.filesize - locator.size:
        raise MalformedError(f"{table.value}: {locator.size} bytes at {locator.offset:#x} lie outside __LINKEDIT")


def first_content(segments: list[Segment]) -> int:
    """The file offset at which room for load commands ends."""
    sections = [s.offset for segment in segments for s in segment.sections if s.offset and not s.is_zerofill]
    return min(sections + [segment.fileoff or segment.filesize for segment in segments if segment.filesize])
