"""Insists that a user's line means exactly one function."""

from ..arch import cpu_of
from ..code import Functions
from ..image.identity import history_of
from ..image.model import Image
from ..image.section_kinds import COPIES
from ..image.timed import wrapped_functions
from ..inputs.order_file import Line
from ..macho.symbols import N_SECT
from ..support import RewriteError, some
from ..support.columns import among, distinct, ints
from .names import Original


def one_function(image: Image, original: Original, line: Line, found: list[int]) -> int:
    """`found` is what the line resolved to. Returns the function's present address."""
    if not found:
        raise no_such_symbol(original, line)
    if len(found := _without_other_body(image, found)) > 1:
        raise RewriteError(f"{len(found)} functions are named {line}. Give the address of one: "
                           f"{some([hex(address) for address in found])}.")  # fmt: skip
    address = image.moved(ints(found))
    if not any(section.addr <= address[0] < section.end for section in image.code_sections):
        raise RewriteError(f"{line} is not a function: it is at {image.describe(int(address[0]))}. Name a function.")
    is_listed = line.address is None or not len(image.function_starts) or among(address, Functions.of(image).start)[0]
    if not is_listed or address[0] % cpu_of(image).INSTRUCTION_ALIGNMENT:
        raise RewriteError(f"no function starts at {line}. Take the address from this binary, with nm.")
    copy = image.copies.entry[(image.copies.original == address[0]) & image.copies.has_address]
    return int(copy[0] if len(copy) else address[0])


def _without_other_body(image: Image, found: list[int]) -> list[int]:
    """Both bodies of a copied function have its name. The one that is not its address has the later, local symbol."""
    section, symbols, addresses = image.section(COPIES), image.symbols, image.moved(ints(found)).tolist()
    if not section or sorted(section.addr <= at < section.end for at in addresses) != [False, True]:
        return found
    rows = symbols.defined[among(symbols.address[symbols.defined], distinct(ints(addresses)))].tolist()
    if len(set(symbols.address[rows].tolist())) < len(found):
        return found
    row = min(rows, key=lambda row: (symbols.records["n_type"][row] == N_SECT, row))
    return [found[addresses.index(symbols.address[row])]]


def bodies_behind(image: Image, original: Original, entries: list[int]) -> dict[int, int]:
    """Where each leads, of the entries that are timing wrappers, or thunks from an earlier reorder."""
    bodies = _behind_thunks(image, original, entries)
    if wrapped := wrapped_functions(image):
        inner = _behind_thunks(image, original, [*wrapped, *wrapped.values()])
        wrapped = {inner.get(wrapper, wrapper): inner.get(function, function) for wrapper, function in wrapped.items()}
        bodies |= {entry: wrapped[at] for entry in entries if (at := bodies.get(entry, entry)) in wrapped}
    return bodies


def _behind_thunks(image: Image, original: Original, entries: list[int]) -> dict[int, int]:
    """Pointers keep a thunk, while the function's name goes with its body. A tail call has a name of its own."""
    if not history_of(original.uuid) or not entries:
        return {}
    at = ints(entries)
    target = cpu_of(image).read_branches(image, at)
    is_branch = target >= 0
    if is_branch.any():
        is_branch &= ~among(at, distinct(image.moved(original.names.symbol_addresses)))
    return dict(zip(at[is_branch].tolist(), target[is_branch].tolist()))


def no_such_symbol(original: Original, line: Line) -> RewriteError:
    near = original.names.suggest(line.name)
    advice = f"Did you mean {some(near)}?" if near else "Check with nm, or give --map or --dsym if it is stripped."
    return RewriteError(f"it has no symbol {line}. {advice}")
