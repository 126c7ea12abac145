"""What each CPU's trampolines must provide."""

from typing import Protocol

from ...code.analysis import Analysis
from ...columns import Ints, Mask
from ...image.model import Image


class Hooks(Protocol):
    def obstacles(self, image: Image, analysis: Analysis) -> dict[str, Mask]:
        """The functions that cannot be hooked, by reason."""

    def size(self, image: Image, entries: Ints) -> int: ...

    def write(self, image: Image, entries: Ints, address: int, counters: Ints, record: int) -> None:
        """Lays the trampolines from `address`, and diverts each entry to its own."""


def hooks_for(image: Image) -> Hooks:
    if image.is_x86_64:
        from . import x86_64

        return x86_64
    from . import arm64

    return arm64
