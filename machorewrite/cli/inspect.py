import sys
from collections.abc import Iterator
from typing import Any

import click

from .. import api
from ..operations.options import InspectOptions
from ..passes.reorder.result import copy_lines, line_notes
from ..report.markdown import markdown
from ..report.overview import Note, Section, budget_sections, change_sections, launch_sections, library_sections
from ..results import InspectedSlice, InspectResult, LaunchEntry
from ..support import counted, shown
from . import flags
from .display import complain, running
from .surroundings import completed

_ENTRIES_SHOWN = 8


@click.command("inspect")
@flags.binary
@flags.of(InspectOptions, first=["order"])
@click.option("--markdown", "as_markdown", is_flag=True, help="Print the table or the changes for a pull request.")
def command(as_markdown: bool, **options: Any) -> None:
    """Show what happens at launch, and what could be improved.

    \b
    Example:
      machorewrite inspect App --order app.order --html launch.html
      machorewrite inspect App.app --baseline main.json --markdown
    """
    if as_markdown and options["as_json"]:
        raise click.UsageError("Give --json or --markdown, not both.")
    with running(options) as display:
        result = api.inspect(**completed(options, only_reads=True))
    display.show(result, markdown(result) if as_markdown else _report(result, display.verbose))
    for fault in result["faults"]:
        complain("error", fault)
    sys.exit(0 if result["passed"] else 1)


def _report(result: InspectResult, verbose: bool) -> Iterator[str]:
    if any(launch["is_bundle"] for launch in result["launches"]):
        for section in launch_sections(result):
            yield from (*_section(section, verbose), "")
    for piece in [*result["slices"], *result["other_slices"] * verbose]:
        yield from _slice(piece, result, verbose)
    for launch in (launch for launch in result["launches"] if not launch["is_bundle"]):
        for section in library_sections(launch):
            steps = [
                Note(step["text"], command=step["command"]) for step in launch["next_steps"] if step["kind"] == "lazy"
            ]
            yield from ("", *_section(section._replace(notes=section.notes + steps), verbose))
    for section in (*change_sections(result), *budget_sections(result)):
        yield from ("", *_section(section, verbose))


def _section(section: Section, verbose: bool) -> Iterator[str]:
    yield click.style(section.title, bold=True)
    widths = [max(map(len, column)) for column in zip(*section.table)]
    for name, *cells in section.table:
        yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
    notes = section.notes if verbose else section.notes[: section.most]
    for note in notes:
        yield "  " + " ".join(filter(None, [note.image and f"{note.image}:", note.text, note.name]))
        yield from [f"    {note.command}"] * bool(note.command)
    if len(notes) < len(section.notes):
        yield f"  and {len(section.notes) - len(notes):,} more (-v lists them)"


def _slice(piece: InspectedSlice, result: InspectResult, verbose: bool) -> Iterator[str]:
    title = click.style(f"{shown(piece['path'])} ({piece['arch']})", bold=True)
    yield ", ".join([title, *piece["platforms"], counted(piece["functions"], "function")])
    sections = {
        "Libraries": _libraries(piece, verbose),
        "Fixups": _fixups(piece),
        "Class +load": _entries(piece["class_loads"], verbose),
        "Category +load": _entries(piece["category_loads"], verbose),
        "Initializers": _entries(piece["initializers"], verbose),
        "Startup tasks": _tasks(piece["tasks"], verbose),
        "main": _entries([piece["main"]] if piece["main"] else [], verbose),
        "Signature": _signature(piece),
        "Startup code": _order(piece, result["fault_cost_ms"], verbose),
        "Could improve": (line for s in piece["suggestions"] for line in (s["text"], f"  {s['command']}")),
    }
    for label, lines in sections.items():
        for number, line in enumerate(list(lines) or ([] if label == "Startup code" else ["none"])):
            yield f"  {'' if number else label:<15} {line}"


def _libraries(piece: InspectedSlice, verbose: bool) -> Iterator[str]:
    for library in piece["libraries"]:
        use = "nothing is imported from it" if library["unused"] else counted(library["imports"], "import")
        name = library["name"] if verbose else library["name"].rpartition("/")[2]
        yield f"{name}: {use}" + ("" if library["kind"] == "required" else f" ({library['kind']})")


def _fixups(piece: InspectedSlice) -> Iterator[str]:
    fixups = piece["fixups"]
    if fixups["form"] == "classic":
        yield "classic relocations, which are not counted"
        return
    counts = {"rebase": fixups["rebases"], "bind": fixups["binds"], "lazy bind": fixups["lazy_binds"],
              "weak bind": fixups["weak_binds"]}  # fmt: skip
    yield f"{fixups['form']}: " + (", ".join(counted(count, kind) for kind, count in counts.items() if count) or "none")
    yield f"dyld dirties {counted(fixups['dirty_pages'], 'page')} before main"
    for segment in fixups["segments"]:
        verdict = "linked at page-in" if segment["page_in_linking"] else "linked by dyld"
        yield f"{shown(segment['segment'])}: {verdict}" + (f" ({segment['reason']})" if segment["reason"] else "")


def _entries(entries: list[LaunchEntry], verbose: bool) -> Iterator[str]:
    count = len(entries) if verbose or len(entries) == _ENTRIES_SHOWN + 1 else _ENTRIES_SHOWN
    yield from (entry["name"] or hex(entry["address"]) for entry in entries[:count])
    if len(entries) > count:
        yield f"and {len(entries) - count:,} more (-v lists them)"


def _tasks(tasks: list[LaunchEntry], verbose: bool) -> Iterator[str]:
    by_stage: dict[str | None, list[LaunchEntry]] = {}
    for task in tasks:
        by_stage.setdefault(task["stage"], []).append(task)
    for stage, entries in by_stage.items():
        yield f"stage {stage}:" if stage else "no stage:"
        yield from (f"  {line}" for line in _entries(entries, verbose))


def _signature(piece: InspectedSlice) -> Iterator[str]:
    facts = piece["signature"]
    if facts["kind"] != "none":
        extras = ["entitlements"] * facts["entitlements"] + ["hardened runtime"] * facts["hardened_runtime"]
        yield ", ".join([f"{facts['kind']}, as {facts['identifier']}", *extras])
        yield from facts["faults"]


def _order(piece: InspectedSlice, cost: float, verbose: bool) -> Iterator[str]:
    if order := piece.get("order"):
        copies = order.get("copies")
        floor = "at best for whole functions" if copies and copies["by_blocks"] else "at best"
        yield (f"{counted(order['pages_before'], 'page')} of 16 KiB now, {order['pages_after']:,} after a reorder, "
               f"{order['pages_fewest']:,} {floor}")  # fmt: skip
        yield from copy_lines(order)
        yield f"estimated saving {piece['estimated_saving_ms']:g} ms, assuming {cost:g} ms a fault (--fault-cost)"
        yield (
            "this order is already applied"
            if order["already_applied"]
            else (f"{order['matched']:,} of {counted(order['lines'], 'line')} matched")
        )
        yield from line_notes(order, verbose)
