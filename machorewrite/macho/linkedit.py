"""The tables in `__LINKEDIT`: which load command locates each, and the order that Apple's tools demand."""

from dataclasses import dataclass
from enum import Enum

from .commands import LC, Command, Segment


class Table(Enum):
    """In file order."""

    REBASE = "rebase opcodes"
    BIND = "bind opcodes"
    WEAK_BIND = "weak bind opcodes"
    LAZY_BIND = "lazy bind opcodes"
    CHAINS = "chained fixups"
    EXPORTS = "export trie"
    VARIANTS = "function variants"
    VARIANT_FIXUPS = "function variant fixups"
    LOCAL_RELOCATIONS = "local relocations"
    SPLIT_INFO = "split-segment info"
    LAZY_LOADS = "lazy-load records"
    FUNCTION_STARTS = "function starts"
    DATA_IN_CODE = "data in code"
    ATOM_INFO = "atom info"
    SIGNING_REQUIREMENTS = "code-signing requirements"
    HINTS = "optimization hints"
    SYMBOLS = "symbol table"
    TWOLEVEL_HINTS = "two-level hints"
    EXTERNAL_RELOCATIONS = "external relocations"
    INDIRECT_SYMBOLS = "indirect symbols"
    CONTENTS = "table of contents"
    MODULES = "module table"
    REFERENCES = "reference table"
    STRINGS = "string table"
    SIGNATURE = "code signature"


OPCODE_TABLES = (Table.REBASE, Table.BIND, Table.WEAK_BIND, Table.LAZY_BIND)


@dataclass
class Locator:
    """A file offset at `position` in a load command, followed by a count of entries."""

    command: Command
    position: int
    entry_size: int

    @property
    def offset(self) -> int:
        return self.command.get(self.position)

    @property
    def size(self) -> int:
        return self.command.get(self.position + 4) * self.entry_size

    def point_to(self, offset: int, size: int) -> None:
        # Linkers give an empty table a position only when it has a command to itself.
        self.command.set(self.position, offset if size or self.command.cmd in _OWN_COMMAND else 0)
        self.command.set(self.position + 4, size // self.entry_size)


class Records(Locator):
    """A table whose records have a command each. They move as one, and the last takes any padding."""

    def __init__(self, commands: list[Command]) -> None:
        super().__init__(commands[0], 0, 1)
        self.each = [Locator(command, 0, 1) for command in commands]

    @property
    def offset(self) -> int:
        return min(record.offset for record in self.each)

    @property
    def size(self) -> int:
        return max(record.offset + record.size for record in self.each) - self.offset

    def point_to(self, offset: int, size: int) -> None:
        distance = offset - self.offset
        for record in self.each:
            record.point_to(record.offset + distance if size else offset, record.size if size else 0)
        last = max(self.each, key=lambda record: record.offset)
        last.point_to(last.offset, offset + size - last.offset)


_OWN_COMMAND = {
    LC.DYLD_CHAINED_FIXUPS: Table.CHAINS,
    LC.DYLD_EXPORTS_TRIE: Table.EXPORTS,
    LC.FUNCTION_VARIANTS: Table.VARIANTS,
    LC.FUNCTION_VARIANT_FIXUPS: Table.VARIANT_FIXUPS,
    LC.SEGMENT_SPLIT_INFO: Table.SPLIT_INFO,
    LC.FUNCTION_STARTS: Table.FUNCTION_STARTS,
    LC.DATA_IN_CODE: Table.DATA_IN_CODE,
    LC.ATOM_INFO: Table.ATOM_INFO,
    LC.DYLIB_CODE_SIGN_DRS: Table.SIGNING_REQUIREMENTS,
    LC.LINKER_OPTIMIZATION_HINT: Table.HINTS,
    LC.CODE_SIGNATURE: Table.SIGNATURE,
}
_DYLD_INFO = [(table, 8 * index, 1) for index, table in enumerate([*OPCODE_TABLES, Table.EXPORTS])]
_FIELDS: dict[int, list[tuple[Table, int, int]]] = {
    **{cmd: [(table, 0, 1)] for cmd, table in _OWN_COMMAND.items()},
    LC.DYLD_INFO: _DYLD_INFO,
    LC.DYLD_INFO_ONLY: _DYLD_INFO,
    LC.SYMTAB: [(Table.SYMBOLS, 0, 16), (Table.STRINGS, 8, 1)],
    LC.TWOLEVEL_HINTS: [(Table.TWOLEVEL_HINTS, 0, 4)],
    LC.DYSYMTAB: [
        (Table.CONTENTS, 24, 8),
        (Table.MODULES, 32, 56),
        (Table.REFERENCES, 40, 4),
        (Table.INDIRECT_SYMBOLS, 48, 4),
        (Table.EXTERNAL_RELOCATIONS, 56, 8),
        (Table.LOCAL_RELOCATIONS, 64, 8),
    ],
}


def locators(commands: list[Command | Segment]) -> dict[Table, Locator]:
    """Every table that the commands locate, empty ones included, in file order."""
    found: dict[Table, Locator] = {}
    for command in commands:
        if isinstance(command, Command):
            for table, position, entry_size in _FIELDS.get(command.cmd, ()):
                # Some linkers write LC_DYLD_EXPORTS_TRIE beside dyld info whose own trie is empty.
                if table not in found or not found[table].size:
                    found[table] = Locator(command, position, entry_size)
    if lazy := [each for each in commands if isinstance(each, Command) and each.cmd == LC.LAZY_LOAD_DYLIB_INFO]:
        found[Table.LAZY_LOADS] = Records(lazy)
    return {table: found[table] for table in Table if table in found}


def empty_command(cmd: LC) -> Command:
    """A command whose tables the writer will locate."""
    return Command(cmd, bytearray(8 * len(_FIELDS[cmd])))
