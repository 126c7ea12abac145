"""What the tests share. Like the loader, it never imports machorewrite, so that it can judge it."""

from .files import command_offset, image_of, make_fat, patched, slices_of, uuid_of
from .programs import LAUNCH, LAUNCH_ORDER, copy_of, each, link, relink, run, write_order
from .signatures import checked_signature
from .slots import Slot, read_slots
from .tools import OBJDUMP, apple, complaints, need, run_tool

__all__ = [
    "LAUNCH",
    "LAUNCH_ORDER",
    "OBJDUMP",
    "Slot",
    "apple",
    "checked_signature",
    "command_offset",
    "complaints",
    "copy_of",
    "each",
    "image_of",
    "link",
    "make_fat",
    "need",
    "patched",
    "read_slots",
    "relink",
    "run",
    "run_tool",
    "slices_of",
    "uuid_of",
    "write_order",
]
