"""LC_DYLD_CHAINED_FIXUPS: a header, where each page's chain starts, the imports, and their names."""

import struct

import numpy as np

from ...support import MalformedError, RewriteError, check_reuse, reading
from ...support.columns import Buffer, Ints, fits, ints, joined, padded
from ...support.records import record
from . import pointers
from .pointers import ImportTable, PointerFormat
from .table import POINTER_SIZE, Fixups, Import, Slots

_HEADER = struct.Struct("<7I")
_STARTS_OFFSET = 32
_SEGMENT_STARTS = struct.Struct("<IHHQIH")
_NO_CHAIN = 0xFFFF
IMPORT, IMPORT_ADDEND, IMPORT_ADDEND64 = 1, 2, 3
_IMPORT_RECORD = {
    IMPORT: struct.Struct("<I"),
    IMPORT_ADDEND: struct.Struct("<Ii"),
    IMPORT_ADDEND64: struct.Struct("<Qq"),
}
# Per import format: the width of lib_ordinal, which weak_import follows, and the position of name_offset.
_IMPORT_BITS = {IMPORT: (8, 9), IMPORT_ADDEND: (8, 9), IMPORT_ADDEND64: (16, 32)}
_SPECIAL_ORDINALS = 15
_NARROW_NAMES = 1 << 23


@record
class ChainLayout:
    """What the table says about itself."""

    pointer_format: PointerFormat | None
    """None when there are no fixups."""
    page_size: int
    import_format: int
    import_count: int
    page_starts: dict[int, Ints]
    """By segment number."""


@reading("chained fixups")
def read_layout(table: Buffer, slots: Slots) -> ChainLayout:
    version, starts, _, _, import_count, import_format, symbols_format = _HEADER.unpack_from(table)
    if version or symbols_format or import_format not in _IMPORT_RECORD:
        raise RewriteError(f"chained fixups version {version}, with import format {import_format} and symbol format "
                           f"{symbols_format}, are not supported. Link with -no_fixup_chains.")  # fmt: skip
    (seg_count,) = struct.unpack_from("<I", table, starts)
    formats, page_starts = set(), {}
    for index, offset in enumerate(np.frombuffer(table, "<u4", seg_count, starts + 4).tolist()):
        if offset:
            _, page_size, number, segment_offset, _, count = _SEGMENT_STARTS.unpack_from(table, starts + offset)
            if segment_offset != slots.segments[index].vmaddr - slots.base or page_size not in (0x1000, 0x4000):
                raise MalformedError(f"chained fixups: segment {index} has a wrong segment_offset or page_size")
            if number not in pointers.FORMATS:
                raise RewriteError(f"chained pointer format {number} is not supported. Give an app or a library.")
            formats.add((pointers.FORMATS[number], page_size))
            page_starts[index] = ints(np.frombuffer(table, "<u2", count, starts + offset + _SEGMENT_STARTS.size))
    if len(formats) > 1:
        raise MalformedError("chained fixups: segments differ in pointer format or page size")
    form, page_size = formats.pop() if formats else (None, 0)
    return ChainLayout(form, page_size, import_format, import_count, page_starts)


@reading("chained fixups")
def decode(table: Buffer, slots: Slots) -> Fixups:
    layout = read_layout(table, slots)
    if not layout.pointer_format:
        return Fixups.merged()
    pages, firsts = [], []
    for index, starts in layout.page_starts.items():
        used = np.flatnonzero(starts != _NO_CHAIN)
        pages.append(slots.segments[index].vmaddr + used * layout.page_size)
        firsts.append(pages[-1] + starts[used])
    addresses, chain = pointers.walk(slots, joined(firsts), layout.pointer_format)
    strays = addresses - joined(pages)[chain] >= layout.page_size
    if strays.any():
        raise MalformedError(f"chained fixups: the chain through {addresses[strays][0]:#x} leaves its page")
    return pointers.decode(slots, addresses, layout.pointer_format, _read_imports(bytes(table)))


def encode(fixups: Fixups, slots: Slots, form: PointerFormat, page_size: int) -> bytes:
    """Writes the chains into the slots and returns the table. `fixups` has one row per slot."""
    firsts, imports = pointers.encode(slots, fixups, form, page_size)
    import_format, records, names = _write_imports(imports)
    starts = bytes(_STARTS_OFFSET) + _write_starts(firsts, slots, form, page_size)
    starts = bytes(padded(starts, 8 if import_format == IMPORT_ADDEND64 else 4))
    header = _HEADER.pack(0, _STARTS_OFFSET, len(starts), len(starts) + len(records), len(imports), import_format, 0)
    return bytes(padded(header + starts[_HEADER.size :] + records + names, POINTER_SIZE))


def _read_imports(table: bytes) -> ImportTable:
    _, _, imports_offset, symbols_offset, count, import_format, _ = _HEADER.unpack_from(table)
    record, (ordinal_bits, name_shift) = _IMPORT_RECORD[import_format], _IMPORT_BITS[import_format]
    if imports_offset + count * record.size > len(table):
        raise MalformedError(f"chained fixups: {count} imports do not fit in the table")
    imports, name_bytes = [], 0
    for packed, *addend in record.iter_unpack(table[imports_offset : imports_offset + count * record.size]):
        ordinal = (packed + _SPECIAL_ORDINALS) % (1 << ordinal_bits) - _SPECIAL_ORDINALS
        start = symbols_offset + (packed >> name_shift)
        name = table[start : table.index(0, start)]
        name_bytes += len(name)
        check_reuse("chained imports", name_bytes, len(table))
        imports.append((Import(name, ordinal, bool(packed >> ordinal_bits & 1)), sum(addend)))
    return imports


def _write_imports(imports: ImportTable) -> tuple[int, bytes, bytes]:
    names, offsets = bytearray(1), {}
    for entry, _ in imports:
        if entry.name not in offsets:
            offsets[entry.name] = len(names)
            names += entry.name + b"\0"
    addends = ints([addend for _, addend in imports])
    many_libraries = any(entry.ordinal > 0xFF - _SPECIAL_ORDINALS for entry, _ in imports)
    if many_libraries or len(names) > _NARROW_NAMES or not fits(addends, 32).all():
        import_format = IMPORT_ADDEND64
    else:
        import_format = IMPORT_ADDEND if addends.any() else IMPORT
    record, (ordinal_bits, name_shift) = _IMPORT_RECORD[import_format], _IMPORT_BITS[import_format]
    records = []
    for entry, addend in imports:
        packed = entry.ordinal % (1 << ordinal_bits) | entry.weak << ordinal_bits | offsets[entry.name] << name_shift
        records.append(record.pack(packed) if import_format == IMPORT else record.pack(packed, addend))
    return import_format, b"".join(records), bytes(names)


def _write_starts(firsts: Ints, slots: Slots, form: PointerFormat, page_size: int) -> bytes:
    count = len(slots.segments)
    out = bytearray(struct.pack("<I", count) + bytes(4 * count))
    owner = slots.segment_of(firsts)
    for index, segment in enumerate(slots.segments):
        page, start = np.divmod(firsts[owner == index] - segment.vmaddr, page_size)
        if not len(page):
            continue
        # The kernel maps every counted page from the file, so the count stops at the last page with a fixup.
        page_starts = np.full(page[-1] + 1, _NO_CHAIN, "<u2")
        page_starts[page] = start
        if len(page_starts) > 0xFFFF:
            raise RewriteError(f"{segment.segname} has too many pages for chained fixups. Keep this binary on opcodes.")
        out += bytes(-len(out) % 8)
        struct.pack_into("<I", out, 4 + 4 * index, len(out))
        size = _SEGMENT_STARTS.size + page_starts.nbytes
        out += _SEGMENT_STARTS.pack(size, page_size, form.number, segment.vmaddr - slots.base, 0, len(page_starts))
        out += page_starts.tobytes()
    return bytes(out)
