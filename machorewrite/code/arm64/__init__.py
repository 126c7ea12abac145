"""The `Cpu` for arm64 and arm64e."""

from ...columns import Mask
from ...image.model import Image
from ..functions import Functions
from ..instructions import References, Role
from ..pins import Pins, Reason
from .decoding import decode
from .encoding import WORD
from .header import header_references
from .patching import patch, reach, read_targets, write_branches

__all__ = ["BRANCH_SIZE", "DATA_OFTEN_DECODES", "FILLER", "INSTRUCTION_ALIGNMENT", "decode", "header_references",
           "patch", "pin_possible_targets", "reach", "read_targets", "write_branches"]  # fmt: skip

INSTRUCTION_ALIGNMENT = WORD
BRANCH_SIZE = WORD
FILLER = 0
DATA_OFTEN_DECODES = False


def pin_possible_targets(image: Image, functions: Functions, doubtful: Mask, found: References, pins: Pins) -> None:
    # Every aligned word was decoded already, whether or not it is an instruction.
    found = found[doubtful[found.source] & (found.role != Role.PAGE)]
    pins.pin_at(found.target[found.role == Role.LOAD], Reason.FROM_DATA)
    pins.hold(found.target, Reason.FROM_DATA)
