"""The report as a comment on a pull request. Names go in code spans, where they mention and link nothing."""

import re
from collections.abc import Iterator

from ..results import InspectResult
from .overview import TOTAL, Note, Section, budget_sections, change_sections, launch_sections

LONGEST = 60_000
"""Bytes. GitHub refuses a comment of over 65,536 characters."""
_LONGEST_NAME, _LONGEST_COMMAND, _MOST_ROWS = 200, 600, 60


def markdown(result: InspectResult) -> Iterator[str]:
    view = change_sections(result) if "baseline" in result else launch_sections(result)
    problems = [Note("Error:", text) for text in result["faults"]]
    problems += [Note("Warning:", text) for text in result["warnings"]]
    sections = [*budget_sections(result), *view, *[Section("Problems", problems, [])] * bool(problems)]
    room = LONGEST - 100
    for line in (line for section in sections for line in _section(section)):
        if (room := room - len(line.encode()) - 1) < 0:
            yield from ("", "The rest is left out. `inspect --json` has it all.")
            return
        yield line


def _section(section: Section) -> Iterator[str]:
    yield from (f"### {section.title}", "")
    if section.table:
        headings, *rows = section.table
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS - 1 : -1] = [[f"and {len(rows) - _MOST_ROWS:,} more", *[""] * (len(headings) - 1)]]
        yield _row(headings)
        yield _row([":--", *["--:"] * (len(headings) - 1)])
        for name, *cells in rows:
            # Renderers disagree on an escaped bar inside a code span.
            yield _row([f"**{TOTAL}**" if name == TOTAL else _code(name.replace("|", r"\x7c")), *cells])
        yield ""
    for note in section.notes[: section.most]:
        parts = [note.image and f"{_code(note.image)}:", note.text, note.name and _code(note.name)]
        yield "- " + " ".join(filter(None, parts))
        if 0 < len(note.command) <= _LONGEST_COMMAND:
            yield f"  - {_code(note.command, _LONGEST_COMMAND)}"
    if len(section.notes) > section.most:
        yield f"- and {len(section.notes) - section.most:,} more"
    yield from [""] * bool(section.notes)


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _code(text: str, longest: int = _LONGEST_NAME) -> str:
    text = text if len(text) <= longest else text[: longest - 3] + "..."
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"
