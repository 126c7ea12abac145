"""The `Cpu` for arm64 and arm64e."""

import numpy as np

from ...columns import Ints, Mask, joined
from ...image.model import Image
from ..functions import Functions
from ..instructions import References, Role
from ..pins import Pins, Reason
from .data_uses import possible_uses, references_to_pages
from .decoding import decode
from .encoding import WORD, Form, forms_of, targets_of
from .header import header_references
from .marking import words_at
from .patching import patch, reach, read_branches, read_targets, write_branches

__all__ = ["BRANCH_SIZE", "DATA_OFTEN_DECODES", "FILLER", "INSTRUCTION_ALIGNMENT", "branch_targets",
           "decode", "header_references", "patch", "pin_possible_targets", "possible_uses",
           "reach", "read_branches", "read_targets", "references_to_pages", "write_branches"]  # fmt: skip

INSTRUCTION_ALIGNMENT = WORD
BRANCH_SIZE = WORD
FILLER = 0
DATA_OFTEN_DECODES = False


def pin_possible_targets(image: Image, functions: Functions, doubtful: Mask, found: References, pins: Pins) -> None:
    # Every aligned word was decoded already, whether or not it is an instruction.
    found = found[doubtful[found.source] & (found.role != Role.PAGE)]
    pins.pin_at(found.target[found.role == Role.LOAD], Reason.FROM_DATA)
    pins.hold(found.target, Reason.FROM_DATA)


def branch_targets(image: Image, functions: Functions) -> Ints:
    sites = joined([np.arange(start, end, WORD) for start, end in zip(functions.start, functions.end)])
    sites = sites[forms_of(words_at(image, sites)) == Form.BRANCH]
    return targets_of(words_at(image, sites), np.full(len(sites), Form.BRANCH), sites)
