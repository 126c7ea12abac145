"""Everything that knows an instruction set: one package for each CPU, behind `cpu.Cpu`.

It may import `code` and every layer below.
"""

from ..image.model import Image
from .cpu import Cpu


def cpu_of(image: Image) -> Cpu:
    # Imported late: capstone takes as long to load as a small arm64 job takes to run.
    if image.is_x86_64:
        from . import x86_64

        return x86_64
    from . import arm64

    return arm64
