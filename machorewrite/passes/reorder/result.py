"""What `reorder` reports."""

from collections.abc import Iterator
from typing import NotRequired, TypedDict

from ...support import counted, some
from ..declaration import Lines


class LineNote(TypedDict):
    line: str
    code: str
    reason: str


class CopiesResult(TypedDict):
    by_blocks: bool
    functions: int
    bytes_listed: int
    """Of the blocks that ran, and of the functions that were asked for whole."""
    bytes_added: int
    whole: list[LineNote]
    left: list[LineNote]
    addresses_kept: int
    """How many copied functions have pointers or exports that still lead to the old body."""
    pages_with_pointers: int
    """`pages_after`, if all of those are called that way."""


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
    copies: NotRequired[CopiesResult]


def summary(result: ReorderResult, verbose: bool) -> Lines:
    copies = result.get("copies")
    if result["already_applied"]:
        yield "order", "already applied"
    else:
        count, verb = (copies["functions"], "copied") if copies else (result["functions_moved"], "moved")
        moved = f"{count:,} of {counted(result['functions'], 'function')} {verb}"
        yield "order", f"{result['matched']:,} of {counted(result['lines'], 'line')} matched; {moved}"
        if by_content := result["matched_by_content"]:
            missed = result["lines"] - result["matched"]
            yield "order", f"{result['matched_by_name']:,} by name, {by_content:,} by content, {missed:,} not at all"
        yield from (("order", line) for line in line_notes(result, verbose))
    pages = f"{result['pages_before']:,} -> {result['pages_after']:,} pages of 16 KiB"
    floor = "fewest for whole functions" if copies and copies["by_blocks"] else "fewest possible"
    yield "pages", f"startup code {pages} ({floor} {result['pages_fewest']:,})"
    yield from (("copies", line) for line in copy_lines(result))
    if count := result["branches_left"]:
        yield "pages", f"{counted(count, 'entry thunk')} left, on {counted(result['branch_pages'], 'page')}"


def copy_lines(result: ReorderResult) -> Iterator[str]:
    if copies := result.get("copies"):
        listed = "that ran" if copies["by_blocks"] else "listed"
        yield f"{counted(copies['bytes_added'], 'byte')} added, for {copies['bytes_listed']:,} {listed}"
        if more := copies["pages_with_pointers"] - result["pages_after"]:
            kept = counted(copies["addresses_kept"], "function")
            yield f"pointers to {kept} keep the old body, which may touch {counted(more, 'page')} more"


def line_notes(result: ReorderResult, verbose: bool) -> Iterator[str]:
    verdicts = {"unknown": result["unknown"], "pinned": result["pinned"], "not honoured": result["not_honoured"]}
    if copies := result.get("copies"):
        verdicts |= {"left": copies["left"], "taken whole": copies["whole"]}
    groups: dict[tuple[str, str], list[str]] = {}
    for verdict, notes in verdicts.items():
        for note in notes:
            groups.setdefault((verdict, note["reason"]), []).append(note["line"])
    for (verdict, reason), lines in groups.items():
        short = [line if len(line) <= 40 else line[:37] + "..." for line in lines]
        yield f"{len(lines):,} {verdict}, as {reason}:" + ("" if verbose else f" {some(short, 2)}")
        yield from (f"  {line}" for line in lines if verbose)
