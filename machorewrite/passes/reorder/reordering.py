"""Moves the functions that an order file lists, so that they share as few pages as possible."""

from bisect import bisect_left

import numpy as np

from ...analysis.pins import FREE, REASONS
from ...analysis.survey import refuse_undividable
from ...code import Functions
from ...image import identity
from ...image.model import PAGE_SIZE, Image
from ...image.section_kinds import COPIES
from ...inputs.block_comments import comment_text
from ...inputs.order_file import Line, OrderFile
from ...layout.arrange import Arrangement, arrange
from ...support import RewriteError, counted, some
from ...support.columns import Ints, Mask, among, distinct, first_rows, ints
from ...symbols.names import Original
from .matches import Matches
from .pages import count_pages, fewest_pages
from .result import LineNote, ReorderResult


def reorder(
    image: Image, original: Original, order: OrderFile, pins: OrderFile | None, min_match: float, copy: bool = False
) -> tuple[ReorderResult, Matches]:
    lines = order.for_slice(image.arch, original.chosen)
    pin_lines = pins.for_slice(image.arch, original.chosen) if pins else []
    image.warnings += order.warnings
    by_blocks = any(line.blocks for line in lines) and not copy and not image.is_x86_64
    if image.is_x86_64 and any(line.blocks for line in order.lines):
        image.notes.append("passed over the block comments, which are for arm64")
    digest = identity.order_digest(
        b"%s:%s:%x%s" % (line.object, line.name, line.hint or 0, line.fingerprint)
        + (comment_text(line.blocks) if line.blocks else b"")
        for line in [*lines, Line(b""), *pin_lines, *[Line(b"--copy")] * copy]
    )
    history = identity.history_of(original.uuid)
    if history and history.order == digest:
        matches = Matches.applied(image, original.names, lines)
        result = _describe(image, matches, None)
        if section := image.section(COPIES):
            result["pages_before"] = result["pages_after"] = count_pages(ints([section.addr]), ints([section.size]))
        return result, matches

    identity.refuse_copies(image)
    refuse_undividable(image)
    matches = Matches.guessed(image, original, order, lines)
    if not matches.count or matches.count < min_match / 100 * len(lines):
        raise RewriteError(_mismatch(image, order, lines, matches, min_match))
    if matches.by_content and matches.count < len(lines) / 2:
        # Even unrelated programs have some code in common.
        image.warnings.append(f"only {matches.count:,} of {counted(len(lines), 'line')} in {order.source} match. It is "
                              "stale, or for another binary. Record the order again.")  # fmt: skip
    pinned = Matches.checked(image, original, pins, pin_lines) if pins else Matches.of(image, original.names, [])
    if pins and (unknown := pinned.unknown()):
        raise RewriteError(f"{pins.source} pins {some([note['line'] for note in unknown])}, which this binary does "
                           "not have as a function. Correct the list: a missed pin could break the app.")  # fmt: skip
    if copy or by_blocks:
        from .copying import copy_listed

        result = _describe(image, matches, None)
        result["already_applied"] = False
        copy_listed(image, matches, pinned, by_blocks, result)
        if image.copies:
            identity.remember(image, order=digest)
        return result, matches
    arrangement = arrange(image, lambda: image.moved(matches.address), lambda: image.moved(pinned.address))
    result = _describe(image, matches, arrangement)
    arrangement.apply(image)
    if arrangement.move:
        identity.remember(image, order=digest)
    return result, matches


def _mismatch(image: Image, order: OrderFile, lines: list[Line], matches: Matches, min_match: float) -> str:
    if not lines:
        return f"{order.source} lists nothing for {image.arch}. Give it one function name a line."
    if matches.count:
        return (f"only {matches.count:,} of {counted(len(lines), 'line')} in {order.source} match, which is under "
                f"{min_match:g}%. Record the order again.")  # fmt: skip
    if all(line.fingerprint for line in lines):
        return f"nothing in {order.source} matches a function, by name or by content. Record an order for this binary."
    is_stripped = len(image.symbols.defined) < len(image.function_starts) // 2
    remedy = (
        "The binary is stripped: give --map or --dsym." if is_stripped else "Names must be mangled, as nm shows them."
    )
    return f"nothing in {order.source} matches a function (it starts with {lines[0]}). {remedy}"


def _describe(image: Image, matches: Matches, arrangement: Arrangement | None) -> ReorderResult:
    functions = arrangement.analysis.functions if arrangement else Functions.of(image)
    function = functions.index(image.moved(matches.address))
    listed = distinct(function)
    start, size = functions.start[listed], (functions.end - functions.start)[listed]
    pages = count_pages(start, size)
    is_counted = functions.movable & ~arrangement.analysis.is_prefix if arrangement else functions.movable
    result: ReorderResult = {
        "already_applied": not arrangement, "lines": len(matches.lines), "matched": matches.count,
        "matched_by_name": matches.count - matches.by_content, "matched_by_content": matches.by_content,
        "unknown": matches.unknown(), "pinned": [], "not_honoured": [],
        "functions": int(is_counted.sum()), "functions_moved": 0, "functions_pinned": 0,
        "pages_before": pages, "pages_after": pages, "pages_fewest": fewest_pages(size),
        "branches_left": 0, "branch_pages": 0,
    }  # fmt: skip
    if arrangement:
        move, atoms = arrangement.move, arrangement.atoms
        result["pinned"], result["not_honoured"] = _line_notes(matches, function, arrangement)
        result["functions_moved"] = int(np.count_nonzero((move(functions.start) != functions.start) & is_counted))
        result["functions_pinned"] = int(np.count_nonzero((atoms.pinned[atoms.of_function] != FREE) & is_counted))
        result["pages_after"] = count_pages(move(start), size)
        result["branches_left"] = len(move.entry_thunks)
        result["branch_pages"] = len(distinct(move.entry_thunks // PAGE_SIZE))
    return result


def _line_notes(matches: Matches, function: Ints, arrangement: Arrangement) -> tuple[list[LineNote], list[LineNote]]:
    atoms = arrangement.atoms
    atom = atoms.of_function[function]
    is_pinned = atoms.pinned[atom] != FREE
    pinned: dict[int, LineNote] = {}
    for line, code in zip(matches.line[is_pinned].tolist(), atoms.pinned[atom[is_pinned]].tolist()):
        reason = REASONS[code]
        pinned[line] = {
            "line": str(matches.lines[line]),
            "code": reason.name.lower().replace("_", "-"),
            "reason": reason.value,
        }

    no_room = among(atom, np.sort(arrangement.left_out)) & ~is_pinned
    # A second name for a function that is already placed asks for nothing new.
    rows = first_rows(function)
    rows = rows[~is_pinned[rows] & ~no_room[rows]]
    strays = rows[_out_of_sequence(arrangement.move(arrangement.analysis.functions.start[function[rows]]))]
    shares_atom = np.bincount(atom[rows], minlength=len(atoms)) > 1
    notes: dict[int, LineNote] = {}
    for row in sorted([*np.flatnonzero(no_room).tolist(), *strays.tolist()]):
        if no_room[row]:
            code, reason_text = "no-room", "there was no room to move it"
        elif shares_atom[atom[row]]:
            code, reason_text = "glued", "it must stay attached to another listed function"
        else:
            code, reason_text = "out-of-order", "alignment, branch reach or a pinned function put it out of order"
        line = int(matches.line[row])
        notes[line] = {"line": str(matches.lines[line]), "code": code, "reason": reason_text}
    return list(pinned.values()), list(notes.values())


def _out_of_sequence(addresses: Ints) -> Mask:
    """The fewest rows to leave out so that the rest ascend."""
    strays = np.zeros(len(addresses), bool)
    if (np.diff(addresses) > 0).all():
        return strays
    tails: list[int] = []
    lengths = []
    for address in addresses.tolist():
        length = bisect_left(tails, address)
        tails[length : length + 1] = [address]
        lengths.append(length)
    wanted = len(tails) - 1
    for row in range(len(lengths) - 1, -1, -1):
        strays[row] = lengths[row] != wanted
        wanted -= lengths[row] == wanted
    return strays
