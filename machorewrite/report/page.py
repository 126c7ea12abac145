"""One self-contained HTML page. The data goes in as JSON, and `page.js` draws it."""

import json
from importlib.resources import files
from importlib.resources.abc import Traversable
from string import Template
from typing import Any

import numpy as np

from ..code import Functions
from ..image.model import PAGE_SIZE, Image
from ..passes.reorder.matches import Matches
from ..passes.reorder.result import ReorderResult
from ..results import InspectResult
from ..support import shown
from ..support.columns import Ints, covering, find, first_rows, ints, within
from ..symbols.names import Names
from .demangling import demangled
from .overview import budget_sections, change_sections, launch_sections


def slice_data(
    path: str, image: Image, names: Names, matches: Matches | None, result: ReorderResult | None
) -> dict[str, Any]:
    """`image` may have been rewritten. Rows are its functions as they were read."""
    before = Image(image.source)
    functions = Functions.of(before)
    is_shown = functions.movable | functions.mask(functions.index(matches.address if matches else ints()))
    functions = functions[is_shown]
    rank = np.zeros(len(functions), np.int64)
    rows = functions.index(matches.address) if matches else ints()
    rows = rows[first_rows(rows)]
    rank[rows] = np.arange(1, len(rows) + 1)
    notes = {note["line"]: note["reason"] for note in [*result["not_honoured"], *result["pinned"]]} if result else {}
    symbols = names.at(functions.start.tolist())
    new, new_size = _places(image, functions)
    copies = result.get("copies") if result else None
    if copies:
        notes |= {note["line"]: note["reason"] for note in copies["left"]}
    lines = zip(functions.index(matches.address).tolist(), matches.line.tolist()) if matches and notes else ()
    readable = list(map(demangled, symbols))
    return {
        "title": f"{shown(path)} ({image.arch})",
        "pageSize": PAGE_SIZE,
        "base": before.base,
        "old": (functions.start - before.base).tolist(),
        "new": (new - before.base).tolist(),
        "size": (functions.end - functions.start).tolist(),
        "rank": rank.tolist(),
        "name": readable,
        "symbol": [
            "" if shown(symbol) in (name, "_" + name) else shown(symbol) for symbol, name in zip(symbols, readable)
        ],
        "note": {row: notes[key] for row, line in lines if matches and (key := str(matches.lines[line])) in notes},
        "unknown": len(result["unknown"]) if result else 0,
        "copies": result and copies and {
            "size": new_size.tolist(), "added": copies["bytes_added"], "pages": result["pages_after"],
            "byBlocks": copies["by_blocks"],
        },
    }  # fmt: skip


def _places(image: Image, functions: Functions) -> tuple[Ints, Ints]:
    """Where each function now runs, and the bytes that it has there."""
    new, size, copies = image.moved(functions.start), functions.size.copy(), image.copies
    if copies:
        # Copying moves no function past another. One that was copied with its neighbour lies in that one's bytes.
        runs = copies[np.flatnonzero(~copies.is_added)]
        runs = runs[np.argsort(runs.old)]
        own, run = find(new, copies.original), covering(runs.old, new)
        is_inside = within(new, runs.old, runs.old + runs.size)
        new, size = np.where(is_inside, runs.new[run] + new - runs.old[run], new), size * ~is_inside
        new[own[own >= 0]], size[own[own >= 0]] = copies.entry[own >= 0], (copies.end - copies.entry)[own >= 0]
    return new, size


def page(slices: list[dict[str, Any]], fault_cost: float, report: InspectResult | None = None) -> bytes:
    sections = [*launch_sections(report), *change_sections(report), *budget_sections(report)] if report else []
    overview = [each._asdict() | {"notes": [note._asdict() for note in each.notes]} for each in sections]
    content = {"slices": slices, "faultCost": fault_cost, "overview": overview}
    return filled(files(__package__), "page", content)


def filled(folder: Traversable, stem: str, content: object) -> bytes:
    """A page from its `.html` and `.js` files, with the style that all share."""
    # With every `<` escaped, no name can end the script element.
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    html, js = (folder.joinpath(f"{stem}.{suffix}").read_text("utf-8") for suffix in ("html", "js"))
    css = files(__package__).joinpath("page.css").read_text("utf-8")
    return Template(html).substitute(css=css, js=js, data=data).encode()
