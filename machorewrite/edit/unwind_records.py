"""Describes an added function's frame, so that exceptions and backtraces can pass through it."""

from ..image.model import Image
from ..image.sections import read_compact, unwind_section
from ..macho.unwind import write_unwind_info
from ..support.columns import ints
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
    low = ints([address - image.base])
    records = read_compact(image).with_records(low, low + size, ints([encoding]), ints([0]))
    return write_unwind_info(records, image.is_x86_64)
