"""What `reorder` reports."""

from collections.abc import Iterator
from typing import TypedDict

from ...support import counted, some
from ..declaration import Lines


class LineNote(TypedDict):
    line: str
    code: str
    reason: str


class ReorderResult(TypedDict):
    already_applied: bool
    lines: int
    matched: int
    matched_by_name: int
    """Or by an address of this build."""
    matched_by_content: int
    unknown: list[LineNote]
    pinned: list[LineNote]
    not_honoured: list[LineNote]
    functions: int
    functions_moved: int
    functions_pinned: int
    pages_before: int
    pages_after: int
    pages_fewest: int
    branches_left: int
    branch_pages: int


def summary(result: ReorderResult, verbose: bool) -> Lines:
    if result["already_applied"]:
        yield "order", "already applied"
    else:
        moved = f"{result['functions_moved']:,} of {counted(result['functions'], 'function')} moved"
        yield "order", f"{result['matched']:,} of {counted(result['lines'], 'line')} matched; {moved}"
        if by_content := result["matched_by_content"]:
            missed = result["lines"] - result["matched"]
            yield "order", f"{result['matched_by_name']:,} by name, {by_content:,} by content, {missed:,} not at all"
        yield from (("order", line) for line in line_notes(result, verbose))
    pages = f"{result['pages_before']:,} -> {result['pages_after']:,} pages of 16 KiB"
    yield "pages", f"startup code {pages} (fewest possible {result['pages_fewest']:,})"
    if count := result["branches_left"]:
        yield "pages", f"{counted(count, 'entry thunk')} left, on {counted(result['branch_pages'], 'page')}"


def line_notes(result: ReorderResult, verbose: bool) -> Iterator[str]:
    verdicts = {"unknown": result["unknown"], "pinned": result["pinned"], "not honoured": result["not_honoured"]}
    groups: dict[tuple[str, str], list[str]] = {}
    for verdict, notes in verdicts.items():
        for note in notes:
            groups.setdefault((verdict, note["reason"]), []).append(note["line"])
    for (verdict, reason), lines in groups.items():
        short = [line if len(line) <= 40 else line[:37] + "..." for line in lines]
        yield f"{len(lines):,} {verdict}, as {reason}:" + ("" if verbose else f" {some(short, 2)}")
        yield from (f"  {line}" for line in lines if verbose)
