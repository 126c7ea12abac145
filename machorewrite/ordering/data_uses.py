"""The data that each instruction reads or takes the address of. It is a quick look, good only for an estimate."""

from ..code.analysis import Analysis
from ..code.arm64 import encoding
from ..code.arm64.encoding import WORD, Form, rd, rn
from ..code.instructions import Role
from ..columns import Ints, joined
from ..image.model import Image

_SCHEDULING_WINDOW = 16


def data_uses(image: Image, analysis: Analysis) -> tuple[Ints, Ints]:
    """Sites, and the address that each uses."""
    found = analysis.references
    exact = found[(found.role == Role.LOAD) | (found.role == Role.ADDRESS)]
    sites, targets = [exact.site], [exact.target]
    pages = found[(found.role == Role.PAGE) & (found.form == Form.ADRP)]
    register = rd(image.read(pages.site, "<u4"))
    for distance in range(1, _SCHEDULING_WINDOW):
        word = image.read(pages.site + WORD * distance, "<u4")
        uses = (rn(word) == register) & (encoding.LOAD_STORE_OFFSET(word) | encoding.ADD_IMMEDIATE(word))
        sites.append(pages.site[uses])
        targets.append(pages.target[uses] + encoding.page_offsets(word[uses]))
        pages, register = pages[~uses], register[~uses]
    return joined(sites), joined(targets)
