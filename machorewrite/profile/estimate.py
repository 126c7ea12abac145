"""Guesses the startup functions with no run, by walking calls depth first from what dyld calls."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..analysis.launch import Launch
from ..analysis.survey import analyse
from ..arch.cpu import Ending
from ..code import Functions, Role
from ..image.model import Image
from ..inputs.order_file import parse_line, select_lines
from ..support import RewriteError
from ..support.columns import Ints, among, ints, joined
from ..symbols.names import Original
from ..symbols.targets import one_function
from .messages import Messages, data_uses


def estimate(image: Image, original: Original, extra_roots: Sequence[str]) -> Ints:
    analysis = analyse(image)
    functions, found = analysis.functions, analysis.references
    lines = select_lines([parse_line(text.strip()) for text in extra_roots], image.arch, original.chosen, "--root")
    roots = Launch.of(image).addresses
    roots += [one_function(image, original, *pair) for pair in zip(lines, original.names.resolve(lines))]
    if not roots:
        raise RewriteError(
            "nothing in it runs at launch by itself. Give traces, or name what the app calls with --root."
        )

    # A function whose address is taken is usually a block or callback that is about to run.
    is_edge = (analysis.reached >= 0) & functions.movable[analysis.reached] & ~analysis.is_table[analysis.reached]
    is_edge &= (found.role <= Role.SHORT_BRANCH) | (found.role == Role.ADDRESS)
    uses = data_uses(image, analysis)
    message_site, message_target = Messages(image, analysis).sends(*uses)
    async_site, async_target = _async_calls(image, functions, *uses)
    runs_on = np.flatnonzero((analysis.ending == Ending.FALLS_THROUGH)[:-1] & analysis.pins.glued[:-1])
    site = joined([found.site[is_edge], message_site, async_site, functions.end[runs_on] - 1])
    order = np.argsort(site, kind="stable")
    indirect = functions.index(joined([message_target, async_target]))
    callee = joined([analysis.reached[is_edge], indirect, runs_on + 1])[order].tolist()
    first = np.searchsorted(site[order], np.append(functions.start, functions.end[-1])).tolist()

    seen: dict[int, None] = {-1: None}
    stack: list[Iterator[int]] = [iter(functions.index(ints(roots)).tolist())]
    while stack:
        if (function := next(stack[-1], None)) is None:
            stack.pop()
        elif function not in seen:
            seen[function] = None
            stack.append(iter(callee[first[function] : first[function + 1]]))
    return functions.start[ints(list(seen)[1:])]


def _async_calls(image: Image, functions: Functions, site: Ints, slot: Ints) -> tuple[Ints, Ints]:
    """Swift calls an async function, `main` included, through a record that starts with a relative pointer to it."""
    is_record = (functions.index(slot) < 0) & (slot % 4 == 0)
    site, slot = site[is_record], slot[is_record]
    target = slot + image.read(slot, "<i4")
    is_function = among(target, functions.start[functions.movable])
    return site[is_function], target[is_function]
