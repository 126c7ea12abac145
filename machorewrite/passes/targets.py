"""Insists that a user's line means exactly one function."""

from ..code.functions import Functions
from ..columns import among, ints
from ..errors import RewriteError
from ..image.model import Image
from ..inputs.order_file import Line
from ..text import some
from .names import Original


def one_function(image: Image, original: Original, line: Line, found: list[int]) -> int:
    """`found` is what the line resolved to. Returns the function's present address."""
    if not found:
        raise no_such_symbol(original, line)
    if len(found) > 1:
        raise RewriteError(f"{len(found)} functions are named {line}. Give the address of one: "
                           f"{some([hex(address) for address in found])}.")  # fmt: skip
    address = image.moved(ints(found))
    if not any(section.addr <= address[0] < section.end for section in image.code_sections):
        raise RewriteError(f"{line} is not a function: it is at {image.describe(int(address[0]))}. Name a function.")
    if line.address is not None and len(image.function_starts) and not among(address, Functions.of(image).start)[0]:
        raise RewriteError(f"no function starts at {line}. Take the address from this binary, with nm.")
    return int(address[0])


def no_such_symbol(original: Original, line: Line) -> RewriteError:
    near = original.names.suggest(line.name)
    advice = f"Did you mean {some(near)}?" if near else "Check with nm, or give --map or --dsym if it is stripped."
    return RewriteError(f"it has no symbol {line}. {advice}")
