"""What dyld would put in every pointer slot, in terms that do not depend on the fixup form."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loader import Image
from loader.cursor import Cursor, signed
from loader.fixups import ORDINAL_WEAK, PAGE_HAS_NO_CHAIN, Rebase, _chained_imports, _fields, read_fixups

from .files import image_of

CHAINED_PTR_ARM64E, CHAINED_PTR_ARM64E_USERLAND24 = 1, 12
Import = tuple[str, int, int, bool]  # Symbol, library ordinal, addend, weak import.


class Slot(NamedTuple):
    value: int  # The unslid target of a rebase, top byte included, or the addend of a bind.
    symbol: str | None = None
    ordinal: int | None = None
    weak_import: bool = False
    auth: tuple[int, ...] | None = None  # Diversity, whether the address is mixed in, and key.


def read_slots(path: Path, arch: str | None = None, *, coalesce: bool = True) -> dict[int, Slot]:
    """The last fixup that dyld applies to each address.

    With `coalesce=False`, opcodes' weak binds are left out, which shows the values that they fall back on.
    """
    image = image_of(path, arch)
    if image.arch == "arm64e":
        return dict(_arm64e_chains(image) if image.chained_fixups else _threaded_binds(image))
    slots: dict[int, Slot] = {}
    for fixup in read_fixups(image):
        if isinstance(fixup, Rebase):
            slots[fixup.address] = Slot(fixup.target)
        elif fixup.stream != "weak":
            slots[fixup.address] = Slot(fixup.addend, fixup.symbol, fixup.ordinal, fixup.weak_import)
        elif coalesce:
            may_be_missing = fixup.address not in slots or slots[fixup.address].weak_import
            slots[fixup.address] = Slot(fixup.addend, fixup.symbol, ORDINAL_WEAK, may_be_missing)
    return slots


def _arm64e_chains(image: Image) -> Iterator[tuple[int, Slot]]:
    imports, starts_offset = _chained_imports(image), Cursor(image.chained_fixups, 4).integer("I")
    starts = Cursor(image.chained_fixups, starts_offset)
    for segment, info_offset in enumerate(starts.unpack(f"{starts.integer('I')}I")):
        if info_offset:
            info = Cursor(image.chained_fixups, starts_offset + info_offset)
            _, page_size, pointer_format, _, _, page_count = info.unpack("IHHQIH")
            for page, first in enumerate(info.unpack(f"{page_count}H")):
                if first != PAGE_HAS_NO_CHAIN:
                    yield from _arm64e_chain(image, segment, page * page_size + first, pointer_format, imports)


def _threaded_binds(image: Image) -> Iterator[tuple[int, Slot]]:
    """On arm64e the bind opcodes only list the imports and say where the chains start."""
    opcodes, imports = Cursor(image.opcodes["bind"]), list[Import]()
    symbol, ordinal, addend, weak_import, segment, offset = "", 0, 0, False, -1, 0
    while not opcodes.at_end:
        match divmod(opcodes.byte(), 16):
            case 0, _:  # DONE
                return
            case 1, immediate:  # SET_DYLIB_ORDINAL_IMM
                ordinal = immediate
            case 2, _:  # SET_DYLIB_ORDINAL_ULEB
                ordinal = opcodes.uleb()
            case 3, immediate:  # SET_DYLIB_SPECIAL_IMM
                ordinal = immediate - 16 if immediate else 0
            case 4, flags:  # SET_SYMBOL_TRAILING_FLAGS_IMM
                symbol, weak_import = opcodes.string(), bool(flags & 1)
            case 5, _:  # SET_TYPE_IMM
                pass
            case 6, _:  # SET_ADDEND_SLEB
                addend = opcodes.sleb()
            case 7, immediate:  # SET_SEGMENT_AND_OFFSET_ULEB
                segment, offset = immediate, opcodes.uleb()
            case 9, _:  # DO_BIND
                imports.append((symbol, ordinal, addend, weak_import))
            case 13, 0:  # THREADED, SET_BIND_ORDINAL_TABLE_SIZE_ULEB
                opcodes.uleb()
            case 13, 1:  # THREADED, APPLY
                yield from _arm64e_chain(image, segment, offset, CHAINED_PTR_ARM64E, imports)
            case other:
                raise AssertionError(f"{image.name}: opcode {other} has no place among threaded binds")


def _arm64e_chain(
    image: Image, segment_index: int, offset: int, pointer_format: int, imports: list[Import]
) -> Iterator[tuple[int, Slot]]:
    segment, step = image.segments[segment_index], 1
    while step:
        raw = Cursor(image.data, segment.offset + offset).integer("Q")
        low, high, step, is_bind, is_signed = _fields(raw, 32, 19, 11, 1, 1)
        auth = tuple(_fields(high, 16, 1, 2)) if is_signed else None
        if is_bind:
            index = low & (0xFFFFFF if pointer_format == CHAINED_PTR_ARM64E_USERLAND24 else 0xFFFF)
            symbol, ordinal, addend, weak_import = imports[index]
            slot = Slot(addend + (0 if is_signed else signed(high, 19)), symbol, ordinal, weak_import, auth)
        elif is_signed:
            slot = Slot(image.base + low, auth=auth)
        else:
            target, top_byte = _fields(raw, 43, 8)
            slot = Slot((target + (0 if pointer_format == CHAINED_PTR_ARM64E else image.base)) | top_byte << 56)
        yield segment.address + offset, slot
        offset += 8 * step
