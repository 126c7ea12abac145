"""The slices that one run of `order` is about, and which of them a user's symbol means."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..image.model import Image
from ..inputs.order_file import Line, parse_line, select_lines
from ..support import RewriteError, shown
from ..symbols.names import Original
from ..symbols.targets import one_function


@dataclass(frozen=True, eq=False)
class Subject:
    path: str
    image: Image
    original: Original

    @property
    def place(self) -> str:
        return f"{shown(self.path)} ({self.image.arch})"

    def functions_named(self, symbols: Sequence[str], flag: str) -> list[int]:
        lines = self.lines_for(symbols, flag)
        return [
            one_function(self.image, self.original, *pair) for pair in zip(lines, self.original.names.resolve(lines))
        ]

    def lines_for(self, symbols: Sequence[str], flag: str) -> list[Line]:
        return select_lines([parse_line(text.strip()) for text in symbols], self.image.arch, self.original.chosen, flag)


def having(subjects: list[Subject], symbol: str, flag: str) -> list[Subject]:
    """All the slices of each image that has the symbol. A lone image must have it, and says so itself."""
    if len({each.path for each in subjects}) == 1:
        return subjects
    if parse_line(symbol.strip()).address is not None:
        raise RewriteError(f"{flag} {shown(symbol)} is an address, and this run is for several images. "
                           "Give a name, or one --image.")  # fmt: skip
    paths = {each.path for each in subjects if any(each.original.names.resolve(each.lines_for([symbol], flag)))}
    if not paths:
        raise RewriteError(f"no image to order has the symbol {shown(symbol)}, which {flag} names. "
                           "Check with nm, or give --map or --dsym if it is stripped.")  # fmt: skip
    return [each for each in subjects if each.path in paths]
