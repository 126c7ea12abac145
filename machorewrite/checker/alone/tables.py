"""What dyld and Apple's tools demand of __LINKEDIT."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..readers.binary import N_EXT, N_SECT, N_STAB, N_TYPE, Binary
from ..readers.container import LC

_INDIRECT_SPECIAL = 0xC0000000
_TOOL_ORDER = (
    *("rebase", "bind", "weak bind", "lazy bind", "export", "chained fixups", "exports trie"),
    *("function variants", "variant fixups", "local relocations", "split info", "lazy loads"),
    *("function starts", "data in code", "atom info", "code-signing requirements", "optimization hints"),
    *("symbols", "two-level hints", "external relocations", "indirect symbols", "strings", "signature"),
)
_ALIGNMENTS = {"indirect symbols": 4, "strings": 1, "signature": 16}


def table_faults(binary: Binary) -> Iterator[str]:
    segment = next((segment for segment in binary.segments if segment.name == "__LINKEDIT"), None)
    places = sorted((offset, offset + size, name) for name, (offset, size) in binary.tables.items())
    for start, end, name in places:
        if not segment or start < segment.offset or end > segment.offset + segment.file_size:
            yield f"the table of {name} is outside __LINKEDIT"
    for (_, end, name), (start, _, following) in pairwise(places):
        if end > start:
            yield f"the tables of {name} and {following} overlap"
    symbols = binary.symbols
    if (symbols["name"] > binary.tables.get("strings", (0, 0))[1]).any():
        yield "a symbol's name is outside the string table"
    in_section = symbols["type"] & (N_STAB | N_TYPE) == N_SECT
    if (symbols["section"][in_section] > max(len(binary.sections), 1)).any():
        yield "a symbol is in a section that does not exist"
    for command in binary.all(LC.DYSYMTAB):
        fields, expected = command.fields("6I"), 0
        for first, count in zip(fields[::2], fields[1::2]):
            expected = expected + count if not count or first == expected else -1
        undefined = symbols["type"][fields[4] : fields[4] + fields[5]]
        if expected != len(symbols) or (undefined & N_TYPE == N_SECT).any() or (undefined & N_EXT == 0).any():
            yield "the symbols do not run local, defined, undefined"


def misaligned_tables(binary: Binary) -> Iterator[str]:
    for name, (offset, _) in binary.tables.items():
        if offset % _ALIGNMENTS.get(name, 8):
            yield f"the table of {name} is misaligned"


def tool_warnings(binary: Binary) -> Iterator[str]:
    """dyld loads such a file, but it cannot be stripped or signed again."""
    indirect = np.frombuffer(binary.table("indirect symbols"), "<u4")
    if (indirect[indirect & _INDIRECT_SPECIAL == 0] >= len(binary.symbols)).any():
        yield "an indirect symbol is outside the symbol table, which dyld ignores and other tools do not"
    segment = next((segment for segment in binary.segments if segment.name == "__LINKEDIT"), None)
    if not segment:
        return
    expected, previous = segment.offset, ""
    for name in _TOOL_ORDER:
        if name in binary.tables:
            offset, size = binary.tables[name]
            padding = -expected % (16 if name == "signature" else 8 if previous == "indirect symbols" else 1)
            if offset not in (expected, expected + padding):
                yield "Apple's strip and codesign_allocate would reject the order of __LINKEDIT, or a gap in it"
                return
            expected, previous = offset + size, name
    if not expected == segment.offset + segment.file_size == len(binary.data):
        yield "Apple's strip and codesign_allocate would reject the bytes after the last table"
