"""One 64-bit slice, read once and edited in memory.

Segment contents live in `data`, and the tables of `__LINKEDIT` in `tables`, without positions: the writer lays them
out. Fixups are spread over both, so they are held decoded and are encoded again only if a pass replaces them.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from ..macho import commands, linkedit
from ..macho.commands import LC, Command, Section, Segment
from ..macho.fixups import chains, opcode_writer, opcodes
from ..macho.fixups.pointers import PointerFormat
from ..macho.fixups.table import AUTHENTICATED, Fixups, Slots, UnencodableError
from ..macho.functions import read_function_starts
from ..macho.linkedit import OPCODE_TABLES, Table
from ..macho.symbols import Symbols
from ..macho.trie import Trie, read_trie
from ..support import MalformedError, RewriteError, shown
from ..support.background import on_both_cores
from ..support.columns import Buffer, Column, Ints, Octets, blocks, blockwise, covering, indexed, ints, is_same, octets
from . import section_kinds, validation
from .addresses import AddressMap
from .copies import Copies

FixupForm = Literal["chained", "opcodes"]
PAGE_SIZE = 0x4000
"""The largest page of any Apple system. Reports count these, and images grow by them."""
_COPY_BLOCK = 16 << 20


class Image:
    def __init__(self, source: memoryview) -> None:
        self.source = source
        self.header, self.commands = commands.read_commands(source)
        self._read_commands = self.command_bytes()
        self._commands_end = len(self._read_commands)
        validation.check_kind(self.header, self.commands)
        validation.check_segments(self.segments, len(self._read_commands), len(source))
        self.data: Octets = octets(source[: self.linkedit.fileoff])
        """Read-only until `edit` is called."""
        self._prepared: Octets | None = None
        self.tables: dict[Table, Buffer] = {}
        for table, locator in linkedit.locators(self.commands).items():
            validation.check_table(table, locator, self.linkedit)
            self.tables[table] = source[locator.offset : locator.offset + locator.size]
        self._read_tables = dict(self.tables)
        self.pointer_format: PointerFormat | None = None
        """The format for chains that are written; by default the one that was read."""
        self._fixups: Fixups | None = None
        self._fixups_replaced = False
        self._symbols: tuple[Buffer, Symbols] | None = None
        self._function_starts: tuple[Buffer, Ints] | None = None
        self._exports: Trie | None = None
        self.moves: list[AddressMap] = []
        """Every move since the image was read, in order."""
        self.copies = Copies()
        """The code that was copied since the image was read, in today's addresses."""
        self.warnings: list[str] = []
        self.notes: list[str] = []

    # Identity

    @property
    def arch(self) -> str:
        return commands.arch_name(self.header.cputype, self.header.cpusubtype)

    @property
    def is_x86_64(self) -> bool:
        return self.header.cputype == commands.CPU_TYPE_X86_64

    @property
    def is_executable(self) -> bool:
        return self.header.filetype == commands.MH_EXECUTE

    @property
    def page_size(self) -> int:
        return 0x1000 if self.is_x86_64 else PAGE_SIZE

    @property
    def is_changed(self) -> bool:
        """Whether it differs from what was read. Writing the same values again is no change."""
        if self._fixups_replaced or self.command_bytes() != self._read_commands:
            return True
        start = len(self._read_commands)
        pairs = [(table, self._read_tables.get(kind, b"")) for kind, table in self.tables.items()]
        if self.data.flags.writeable:
            pairs.append((self.data[start:].data, self.source[start : self.linkedit.fileoff]))
        return any(new is not old and not is_same(new, old) for new, old in pairs)

    # Load commands

    def command_bytes(self) -> bytes:
        return commands.write_commands(self.header, self.commands)

    def find_commands(self, *kinds: int) -> Iterator[Command]:
        return (command for command in self.commands if isinstance(command, Command) and command.cmd in kinds)

    def command(self, *kinds: int) -> Command | None:
        return next(self.find_commands(*kinds), None)

    def remove_commands(self, *kinds: int) -> None:
        """Their tables go with them."""
        self.commands = [command for command in self.commands if command.cmd not in kinds]
        self.tables = {table: self.tables[table] for table in linkedit.locators(self.commands)}

    @property
    def libraries(self) -> list[bytes]:
        """Install names, for library ordinals from 1."""
        return [command.path for command in self.find_commands(*commands.DYLIB_COMMANDS)]

    @property
    def header_room(self) -> int:
        """How many more bytes of load commands would fit."""
        return validation.first_content(self.segments) - len(self.command_bytes())

    # Segments and sections

    @property
    def segments(self) -> list[Segment]:
        return [command for command in self.commands if isinstance(command, Segment)]

    @property
    def sections(self) -> list[Section]:
        return [section for segment in self.segments for section in segment.sections]

    def segment(self, name: str) -> Segment | None:
        return next((segment for segment in self.segments if segment.segname == name), None)

    def section(self, name: str, segment: str | None = None) -> Section | None:
        return next((s for s in self.sections if s.sectname == name and segment in (None, s.segname)), None)

    @property
    def code_sections(self) -> list[Section]:
        sections = section_kinds.executable_sections(self.segments)
        return [s for s in sections if section_kinds.is_flagged_code(s) or s.label in self._unflagged_code]

    @cached_property
    def _unflagged_code(self) -> set[str]:
        return section_kinds.unflagged_code(self.source)

    @property
    def first_segment(self) -> Segment:
        """The one that maps the Mach header: `__TEXT`."""
        return next(segment for segment in self.segments if segment.fileoff == 0 and segment.filesize)

    @property
    def linkedit(self) -> Segment:
        return next(segment for segment in self.segments if segment.segname == "__LINKEDIT")

    @property
    def base(self) -> int:
        return self.first_segment.vmaddr

    # Contents

    def edit(self) -> Octets:
        if not self.data.flags.writeable:
            self.data, self._prepared = self.prepare_edit(), None
            self.data[: self._commands_end] = 0
        return self.data

    def prepare_edit(self) -> Octets:
        """The array that `edit` will return. Another thread may make it while the image is only being read."""
        if self.data.flags.writeable:
            return self.data
        if self._prepared is None:
            self._prepared = self._copy_with_room(self._usual_room)
        return self._prepared

    @property
    def _usual_room(self) -> int:
        return len(self.source) * 9 // 8 + PAGE_SIZE

    def insert_zeros(self, offset: int, count: int) -> None:
        """In place where there is room, so views of the contents are void after it."""
        old, size = self.data, len(self.data) + count
        copy, self._prepared = old if old.flags.writeable else self._prepared, None
        if copy is None or not isinstance(copy.base, np.ndarray) or len(copy.base) < size:
            self.data = np.empty(max(self._usual_room + count, size), np.uint8)[:size]
        else:
            self.data = copy.base[:size]
        to, tail = self.data[offset + count :], old[offset:]
        if self.data.base is old.base:
            for part in reversed(blocks(len(tail), _COPY_BLOCK // 16)):
                to[part] = tail[part]
        else:
            _copy(to, tail)
        self.data[:offset], self.data[offset : offset + count] = old[:offset], 0
        if not old.flags.writeable:
            self.data[: self._commands_end] = 0

    def hand_over(self, size: int) -> Octets:
        """The start of a file of this size, with the load commands and contents. An edit after this makes a copy."""
        room = self.edit().base
        if not isinstance(room, np.ndarray) or len(room) < size:
            self.data = self._copy_with_room(size)
        self._commands_end = len(load_commands := self.command_bytes())
        self.data[: self._commands_end] = octets(load_commands)
        self.data.flags.writeable = False
        return np.asarray(self.data.base)[:size]

    def _copy_with_room(self, size: int) -> Octets:
        """The writer puts `__LINKEDIT` in the room, and so need not copy the contents again."""
        copy = np.empty(max(size, len(self.data)), np.uint8)[: len(self.data)]
        _copy(copy, self.data)
        return copy

    def contents(self, section: Section) -> Octets:
        return self.data[section.offset : section.offset + (0 if section.is_zerofill else section.size)]

    def file_offsets(self, addresses: Ints, width: int = 1) -> Ints:
        """-1 where `width` bytes at the address are not in the file."""
        linkedit = self.linkedit
        mapped = sorted((s.vmaddr, s.fileoff, s.filesize) for s in self.segments if s.filesize and s is not linkedit)
        lowest, highest = (int(addresses.min()), int(addresses.max())) if len(addresses) else (0, 0)
        for start, offset, size in mapped:
            if start <= lowest and highest <= start + size - width:
                return addresses + (offset - start)
        vmaddr, fileoff, filesize = ints(mapped).T
        row = covering(vmaddr, addresses)
        inside = addresses - vmaddr[row]
        return np.where((row >= 0) & (inside <= filesize[row] - width), fileoff[row] + inside, -1)

    def read(self, addresses: Ints, dtype: str) -> Ints:
        """The number at each address; 0 outside the file."""

        def numbers(block: Ints) -> Ints:
            offsets = self.file_offsets(block, np.dtype(dtype).itemsize)
            view, rows = indexed(self.data, dtype, offsets)
            values = ints(view[rows])
            values[offsets < 0] = 0
            return values

        return blockwise(numbers, addresses)

    def write(self, addresses: Ints, dtype: str, values: Column) -> None:
        offsets = self.file_offsets(addresses, np.dtype(dtype).itemsize)
        if (offsets < 0).any():
            raise MalformedError(f"a table refers to {addresses[offsets < 0][0]:#x}, which is not in the file")
        if len(offsets):
            view, rows = indexed(self.edit(), dtype, offsets)
            view[rows] = values

    def string_at(self, address: int, limit: int = 4096) -> bytes:
        offset = int(self.file_offsets(ints([address]))[0])
        return self.data[offset : offset + limit].tobytes().partition(b"\0")[0] if offset >= 0 else b""

    # Tables

    def table(self, table: Table) -> Buffer:
        return self.tables.get(table, b"")

    @property
    def symbols(self) -> Symbols:
        table = self.table(Table.SYMBOLS)
        if not self._symbols or self._symbols[0] is not table:
            earlier = self._symbols[1] if self._symbols else None
            self._symbols = table, Symbols(table, self.table(Table.STRINGS), earlier)
        return self._symbols[1]

    def as_read(self) -> "Image":
        """Another image of the same source. It shares the symbols, if they have not changed."""
        image = Image(self.source)
        if all(self.tables.get(kind) is self._read_tables.get(kind) for kind in (Table.SYMBOLS, Table.STRINGS)):
            image._symbols = image.table(Table.SYMBOLS), self.symbols
        return image

    @property
    def function_starts(self) -> Ints:
        table = self.table(Table.FUNCTION_STARTS)
        if not self._function_starts or self._function_starts[0] is not table:
            self._function_starts = table, read_function_starts(table)
        return self.base + self._function_starts[1]

    @property
    def exports(self) -> Trie:
        table = self.table(Table.EXPORTS)
        if not self._exports or self._exports.data is not table:
            self._exports = read_trie(table)
        return self._exports

    def moved(self, addresses: Ints, moves_so_far: int = 0) -> Ints:
        """Where bytes of the image as it was read, or as it was after some moves, are now."""
        for move in self.moves[moves_so_far:]:
            addresses = move(addresses)
        return addresses

    def describe(self, address: int) -> str:
        """An address as a message gives it: `__DATA,__data+0x1a3 (_table+3)`."""
        section = next((section for section in self.sections if section.addr <= address < section.end), None)
        if not section:
            return f"{address:#x}"
        place = f"{shown(section.label)}+{address - section.addr:#x}"
        nearest = self.symbols.nearest(address)
        if not nearest or nearest[1] < section.addr:
            return place
        return f"{place} ({shown(nearest[0])}{f'+{address - nearest[1]}' if address > nearest[1] else ''})"

    # Fixups

    @property
    def form(self) -> FixupForm | None:
        """None for classic relocations."""
        if self.command(LC.DYLD_CHAINED_FIXUPS):
            return "chained"
        return "opcodes" if self.command(LC.DYLD_INFO, LC.DYLD_INFO_ONLY) else None

    @property
    def function_auth(self) -> int:
        """How a C function pointer is signed: on arm64e with the first instruction key, and no diversity."""
        return AUTHENTICATED if self.arch == "arm64e" else 0

    @property
    def slots(self) -> Slots:
        return Slots(self.data, self.segments, self.base)

    @property
    def fixups(self) -> Fixups:
        if self._fixups is None:
            if chained := self.table(Table.CHAINS):
                self.pointer_format = chains.read_layout(chained, self.slots).pointer_format
                self._fixups = chains.decode(chained, self.slots)
            else:
                self._fixups = opcodes.decode(self.tables, self.slots)
        return self._fixups

    @fixups.setter
    def fixups(self, fixups: Fixups) -> None:
        self._fixups, self._fixups_replaced = fixups, True

    @property
    def has_new_fixups(self) -> bool:
        return self._fixups_replaced

    def store_fixups(self, default_format: PointerFormat) -> None:
        """Encodes the fixups, in the form that the load commands call for."""
        self.edit()
        try:
            if self.form == "chained":
                form = self.pointer_format or default_format
                self.tables[Table.CHAINS] = chains.encode(self.fixups, self.slots, form, self.page_size)
            elif self.arch == "arm64e":
                self.tables |= opcode_writer.encode_threaded(self.fixups, self.slots)
            elif self.form:
                binds: dict[Table, Buffer] = {
                    table: self.table(table) for table in OPCODE_TABLES if table != Table.REBASE
                }
                self.tables |= opcode_writer.encode(self.fixups, self.slots, opcodes.decode(binds, self.slots), binds)
        except UnencodableError as error:
            raise RewriteError(
                f"cannot chain the pointer at {self.describe(error.address)}: {error}.\n"
                "Change that data in the source, or keep this binary on opcodes."
            ) from error


def _copy(to: Octets, data: Octets) -> None:
    """Fresh pages are slow to touch."""
    on_both_cores(lambda part: np.copyto(to[part], data[part]), blocks(len(to), _COPY_BLOCK))
