"""Has the listed functions copied, whole or by the blocks that ran, and says what that gained."""

import numpy as np

from ...analysis.blocks import ranges_that_ran
from ...code import Functions
from ...edit.copying import Note, Outcome, copy_functions
from ...edit.copying.model import Why
from ...image.model import Image
from ...inputs.block_comments import Ranges, united
from ...support.columns import Ints, distinct, find, first_rows, ints, joined
from .matches import Matches
from .pages import count_pages
from .result import CopiesResult, LineNote, ReorderResult


def copy_listed(image: Image, matches: Matches, pinned: Matches, by_blocks: bool, result: ReorderResult) -> None:
    """Completes a result that describes the image as it is."""
    functions = Functions.of(image)
    function = functions.index(image.moved(matches.address))
    first = first_rows(function)
    position = np.zeros(len(functions), np.int64)
    position[function[first]] = np.arange(len(first))
    position = position[function]
    ranges: list[Ranges | None] = [None] * len(first)
    whole: dict[int, Note] = {}
    if by_blocks:
        ranges, whole = _ranges(image, functions[function], matches, position)
    outcome = copy_functions(
        image, lambda: image.moved(matches.address[first]), ranges, lambda: image.moved(pinned.address)
    )
    whole = {row: note for row, note in (whole | outcome.whole).items() if row not in outcome.left}

    def notes(by_position: dict[int, Note]) -> list[LineNote]:
        lines = {
            line: by_position[row] for line, row in zip(matches.line.tolist(), position.tolist()) if row in by_position
        }
        return [
            {"line": str(matches.lines[line]), "code": why.name.lower().replace("_", "-"), "reason": reason}
            for line, (why, reason) in lines.items()
        ]

    copies, size = outcome.copies, outcome.end - outcome.start
    asked = [
        size[row] if each is None or row in whole else sum(b - a for a, b in each) for row, each in enumerate(ranges)
    ]
    start, length = _startup_code(outcome)
    order = np.argsort(outcome.start)
    kept = find(outcome.start[order], outcome.kept)
    kept = order[kept[kept >= 0]]
    result["functions"], result["pages_after"] = outcome.functions, count_pages(start, length)
    result["copies"] = CopiesResult(
        by_blocks=by_blocks, functions=len(first) - len(outcome.left), bytes_listed=int(sum(asked)),
        bytes_added=int(copies.end[-1] - copies.entry[0]) if copies else 0,
        whole=notes(whole), left=notes(outcome.left), addresses_kept=len(kept),
        pages_with_pointers=count_pages(joined([start, outcome.start[kept]]), joined([length, size[kept]])),
    )  # fmt: skip


def _ranges(
    image: Image, listed: Functions, matches: Matches, position: Ints
) -> tuple[list[Ranges | None], dict[int, Note]]:
    """Several lines may mean one function. It is taken whole if none of them says which of its blocks ran."""
    blocks = [matches.lines[line].blocks for line in matches.line.tolist()]
    ranges: list[Ranges | None] = [None] * len(distinct(position))
    reasons: dict[int, Why] = {}
    for row, recorded, ran in zip(position.tolist(), blocks, ranges_that_ran(image, listed, blocks)):
        if ran:
            ranges[row] = united(earlier + ran) if (earlier := ranges[row]) else ran
        elif recorded or row not in reasons:
            reasons[row] = Why.CHANGED if recorded else Why.NO_BLOCKS
    return ranges, {row: Note(why, why.value) for row, why in reasons.items() if ranges[row] is None}


def _startup_code(outcome: Outcome) -> tuple[Ints, Ints]:
    """The starts and sizes of the copies, and of what was listed and still runs where it was."""
    copies, left = outcome.copies, ints(list(outcome.left))
    return (
        joined([copies.entry, outcome.start[left], outcome.stranded]),
        joined([copies.end - copies.entry, (outcome.end - outcome.start)[left], np.ones_like(outcome.stranded)]),
    )
