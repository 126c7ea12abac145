"""Decodes opcode streams and fixup chains, in the order in which dyld applies them."""

from collections.abc import Iterator
from dataclasses import dataclass

from .cursor import MASK64, Cursor, signed
from .errors import BadImage
from .image import VM_PROT_WRITE, Image

POINTER_SIZE = 8
ORDINAL_SELF, ORDINAL_MAIN, ORDINAL_FLAT, ORDINAL_WEAK = 0, -1, -2, -3

TYPE_POINTER = 1
BIND_WEAK_IMPORT = 0x1

CHAINED_PTR_64, CHAINED_PTR_64_OFFSET = 2, 6
CHAINED_IMPORT, CHAINED_IMPORT_ADDEND, CHAINED_IMPORT_ADDEND64 = 1, 2, 3
CHAIN_STRIDE = 4
PAGE_HAS_NO_CHAIN = 0xFFFF


@dataclass(frozen=True)
class Rebase:
    address: int
    target: int


@dataclass(frozen=True)
class Bind:
    address: int
    symbol: str
    ordinal: int
    addend: int
    weak_import: bool
    stream: str  # "bind", "lazy", "weak" or "chain": each treats a missing symbol in its own way.


def read_fixups(image: Image) -> Iterator[Rebase | Bind]:
    if image.chained_fixups:
        yield from _chains(image)
    elif image.opcodes:
        yield from _rebases(image)
        for stream in ("bind", "lazy", "weak"):
            yield from _binds(image, stream)


def _slot(image: Image, segment_index: int, offset: int) -> tuple[int, int]:
    """The address of a pointer slot, and its value in the file."""
    offset &= MASK64  # Opcodes step backwards by overflowing.
    if not 0 <= segment_index < len(image.segments):
        raise BadImage(f"{image.name}: a fixup names segment {segment_index}, which does not exist")
    segment = image.segments[segment_index]
    if not segment.protection & VM_PROT_WRITE or offset + POINTER_SIZE > segment.file_size:
        raise BadImage(f"{image.name}: the fixup at {segment.name}+{offset:#x} is not in writable file content")
    return segment.address + offset, Cursor(image.data, segment.offset + offset).integer("Q")


def _rebases(image: Image) -> Iterator[Rebase]:
    opcodes = Cursor(image.opcodes["rebase"])
    segment, offset = -1, 0
    while not opcodes.at_end:
        opcode, immediate = divmod(opcodes.byte(), 16)
        count = skip = 0
        match opcode:
            case 0:  # DONE
                return
            case 1 if immediate == TYPE_POINTER:  # SET_TYPE_IMM
                pass
            case 2:  # SET_SEGMENT_AND_OFFSET_ULEB
                segment, offset = immediate, opcodes.uleb()
            case 3:  # ADD_ADDR_ULEB
                offset += opcodes.uleb()
            case 4:  # ADD_ADDR_IMM_SCALED
                offset += immediate * POINTER_SIZE
            case 5:  # DO_REBASE_IMM_TIMES
                count = immediate
            case 6:  # DO_REBASE_ULEB_TIMES
                count = opcodes.uleb()
            case 7:  # DO_REBASE_ADD_ADDR_ULEB
                count, skip = 1, opcodes.uleb()
            case 8:  # DO_REBASE_ULEB_TIMES_SKIPPING_ULEB
                count, skip = opcodes.uleb(), opcodes.uleb()
            case _:
                raise BadImage(f"{image.name}: bad rebase opcode {opcode:x}{immediate:x}")
        for _ in range(count):
            yield Rebase(*_slot(image, segment, offset))
            offset += POINTER_SIZE + skip


def _binds(image: Image, stream: str) -> Iterator[Bind]:
    opcodes = Cursor(image.opcodes[stream])
    segment, offset, symbol, addend, weak_import = -1, 0, "", 0, False
    ordinal = ORDINAL_WEAK if stream == "weak" else ORDINAL_SELF
    while not opcodes.at_end:
        opcode, immediate = divmod(opcodes.byte(), 16)
        count = skip = 0
        match opcode:
            case 0:  # DONE, which in the lazy stream only ends one entry.
                if stream != "lazy":
                    return
            case 1:  # SET_DYLIB_ORDINAL_IMM
                ordinal = immediate
            case 2:  # SET_DYLIB_ORDINAL_ULEB
                ordinal = opcodes.uleb()
            case 3:  # SET_DYLIB_SPECIAL_IMM
                ordinal = immediate - 16 if immediate else ORDINAL_SELF
            case 4:  # SET_SYMBOL_TRAILING_FLAGS_IMM
                symbol, weak_import = opcodes.string(), bool(immediate & BIND_WEAK_IMPORT)
            case 5 if immediate == TYPE_POINTER:  # SET_TYPE_IMM
                pass
            case 6:  # SET_ADDEND_SLEB
                addend = opcodes.sleb()
            case 7:  # SET_SEGMENT_AND_OFFSET_ULEB
                segment, offset = immediate, opcodes.uleb()
            case 8:  # ADD_ADDR_ULEB
                offset += opcodes.uleb()
            case 9:  # DO_BIND
                count = 1
            case 10:  # DO_BIND_ADD_ADDR_ULEB
                count, skip = 1, opcodes.uleb()
            case 11:  # DO_BIND_ADD_ADDR_IMM_SCALED
                count, skip = 1, immediate * POINTER_SIZE
            case 12:  # DO_BIND_ULEB_TIMES_SKIPPING_ULEB
                count, skip = opcodes.uleb(), opcodes.uleb()
            case _:
                raise BadImage(f"{image.name}: bad opcode {opcode:x}{immediate:x} in the {stream} stream")
        for _ in range(count):
            yield Bind(_slot(image, segment, offset)[0], symbol, ordinal, addend, weak_import, stream)
            offset += POINTER_SIZE + skip


def _fields(value: int, *widths: int) -> Iterator[int]:
    """Split a value into bit fields, lowest first."""
    for width in widths:
        yield value & ((1 << width) - 1)
        value >>= width


def _chained_imports(image: Image) -> list[tuple[str, int, int, bool]]:
    """Each import's symbol, library ordinal, addend and weak flag."""
    table_offset, names_offset, count, import_format = Cursor(image.chained_fixups, 8).unpack("4I")
    table, imports = Cursor(image.chained_fixups, table_offset), []
    for _ in range(count):
        if import_format in (CHAINED_IMPORT, CHAINED_IMPORT_ADDEND):
            ordinal, weak, name = _fields(table.integer("I"), 8, 1, 23)
            ordinal = signed(ordinal, 8) if ordinal > 0xF0 else ordinal
            addend = table.integer("i") if import_format == CHAINED_IMPORT_ADDEND else 0
        elif import_format == CHAINED_IMPORT_ADDEND64:
            ordinal, weak, _, name = _fields(table.integer("Q"), 16, 1, 15, 32)
            ordinal = signed(ordinal, 16) if ordinal > 0xFFF0 else ordinal
            addend = table.integer("q")
        else:
            raise BadImage(f"{image.name}: unknown chained import format {import_format}")
        imports.append((Cursor(image.chained_fixups, names_offset + name).string(), ordinal, addend, bool(weak)))
    return imports


def _chains(image: Image) -> Iterator[Rebase | Bind]:
    imports = _chained_imports(image)
    for pointer_format, segment, offset, page_end in _chain_starts(image):
        while True:
            if offset + POINTER_SIZE > page_end:
                raise BadImage(f"{image.name}: a chain leaves its page at {image.segments[segment].name}+{offset:#x}")
            address, raw = _slot(image, segment, offset)
            payload, step, is_bind = _fields(raw, 51, 12, 1)
            if is_bind:
                index, inline_addend = _fields(payload, 24, 8)
                if index >= len(imports):
                    raise BadImage(f"{image.name}: the bind at {address:#x} names import {index} of {len(imports)}")
                symbol, ordinal, addend, weak_import = imports[index]
                yield Bind(address, symbol, ordinal, addend + inline_addend, weak_import, "chain")
            else:
                target, top_byte = _fields(payload, 36, 8)
                origin = image.base if pointer_format == CHAINED_PTR_64_OFFSET else 0
                yield Rebase(address, (origin + target) | top_byte << 56)
            if not step:
                break
            offset += step * CHAIN_STRIDE


def _chain_starts(image: Image) -> Iterator[tuple[int, int, int, int]]:
    """Each chain's pointer format, segment index, offset in the segment, and the offset where its page ends."""
    starts_offset = Cursor(image.chained_fixups, 4).integer("I")
    starts = Cursor(image.chained_fixups, starts_offset)
    if (count := starts.integer("I")) != len(image.segments):
        raise BadImage(f"{image.name}: the chain starts list {count} segments, but there are {len(image.segments)}")
    for index, info_offset in enumerate(starts.unpack(f"{count}I")):
        if not info_offset:
            continue
        segment, info = image.segments[index], Cursor(image.chained_fixups, starts_offset + info_offset)
        _, page_size, pointer_format, segment_offset, _, page_count = info.unpack("IHHQIH")
        if pointer_format not in (CHAINED_PTR_64, CHAINED_PTR_64_OFFSET):
            raise BadImage(f"{image.name}: unsupported chained pointer format {pointer_format}")
        if segment_offset != segment.address - image.base:
            raise BadImage(f"{image.name}: the chain starts place {segment.name} at offset {segment_offset:#x}")
        for page, first in enumerate(info.unpack(f"{page_count}H")):
            if first != PAGE_HAS_NO_CHAIN:
                yield pointer_format, index, page * page_size + first, (page + 1) * page_size
