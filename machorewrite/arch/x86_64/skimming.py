"""A quick look at x86_64 code, for fingerprints. Any change here changes that stored format.

It decodes nothing. Four bytes count as a displacement if they follow a fitting byte and lead somewhere likely.
"""

import numpy as np

from ...code import Functions, is_stubs
from ...image.model import Image
from ...image.sections import in_sections
from ...support.columns import among, at_every_byte
from ..cpu import Skim
from .disassembly import MODRM_BASE_MASK, MODRM_RIP
from .displacements import CALL_REL32, JMP_REL32, REL32

_THREE_BYTES = 0x00FFFFFF


def skim(image: Image, functions: Functions) -> Skim:
    start, size = int(functions.start[0]), int(functions.size.sum())
    code = np.zeros(size + REL32, np.uint8)
    code[:size] = image.data[int(image.file_offsets(functions.start[:1])[0]) :][:size]
    windows, before = at_every_byte(code, "<u4")[:size], code[: max(size - REL32, 0)]
    is_branch = (before == CALL_REL32) | (before == JMP_REL32)
    at = np.flatnonzero(is_branch | (before & MODRM_BASE_MASK == MODRM_RIP)) + 1
    target = start + at + REL32 + windows[at].astype(np.int32)
    owner = functions.index(start + at)
    is_data = in_sections(target, [section for section in image.sections if section not in functions.sections])
    is_stub = in_sections(target, list(filter(is_stubs, functions.sections)))
    is_likely = among(target, image.function_starts) | np.where(is_branch[at - 1], is_stub, is_data)
    is_likely &= (target < functions.start[owner]) | (target >= functions.end[owner])
    is_likely &= start + at + REL32 <= functions.end[owner]
    at, target = at[is_likely], target[is_likely]
    code[at[:, None] + np.arange(REL32)] = 0

    exact = windows.copy()
    for left in range(1, REL32):  # A function's last windows must not see into the next.
        exact[(functions.end - left - start)[functions.size >= left]] &= np.uint32((1 << 8 * left) - 1)
    return Skim(exact, exact & np.uint32(_THREE_BYTES), functions.size, start + at, target)
