"""Describes an added function's frame, so that exceptions and backtraces can pass through it."""

from dataclasses import replace

from ..image.model import Image
from ..image.sections import read_compact, unwind_section
from ..macho.unwind import write_unwind_info
from ..support.columns import distinct, ints, joined
from .header_space import make_header_room
from .unwind_space import HEADER_RESERVE, find_unwind_space, lift_unwind_info, store_unwind_info


def add_unwind_record(image: Image, address: int, size: int, encoding: int) -> None:
    """It may shift the image. One with no `__unwind_info` gets none."""
    if not (section := unwind_section(image)):
        return
    moves, content = len(image.moves), _with_record(image, address, size, encoding)
    if not find_unwind_space(image, section, len(content), min(code.addr for code in image.code_sections)):
        make_header_room(image, HEADER_RESERVE, "an unwind record", len(content) + 8)
        content = _with_record(image, int(image.moved(ints([address]), moves)[0]), size, encoding)
    lift_unwind_info(image, section)
    store_unwind_info(image, section, content)


def _with_record(image: Image, address: int, size: int, encoding: int) -> bytes:
    old, low, high = read_compact(image), address - image.base, address - image.base + size
    end = max(old.end, high)
    start = distinct(joined([old.start, ints([low, high]), ints([old.end] if len(old.start) else [])]))
    start = start[start < end]
    encodings, lsda = old.at(start)
    is_inside = (start >= low) & (start < high)
    encodings[is_inside], lsda[is_inside] = encoding, 0
    return write_unwind_info(replace(old, start=start, encoding=encodings, lsda=lsda, end=end), image.is_x86_64)
