"""The app-wide view, as sections that the terminal, Markdown and the page each draw in their own way."""

from collections.abc import Iterator
from typing import NamedTuple

from ..results import AppLaunch, BudgetCheck, Change, Comparison, Costs, InspectResult, LaunchLibrary
from ..support import counted, shown, some
from .costs import COLUMNS, IMAGES, PAGE_IN

TOTAL = "Total"


class Note(NamedTuple):
    """Whatever comes from a binary is in `name`, `image` or `command`, never in `text`."""

    text: str
    name: str = ""
    image: str = ""
    command: str = ""


class Section(NamedTuple):
    title: str
    notes: list[Note]
    table: list[list[str]]
    """Headings, then rows. Only the first column holds names."""
    most: int = 8
    """How many notes are enough for a summary."""


def launch_sections(result: InspectResult) -> Iterator[Section]:
    for launch in result["launches"]:
        label = _labels([image["path"] for image in launch["images"]])
        rows = [[label[image["path"]], *_cells(image["costs"])] for image in launch["images"]]
        table = [["Image", *(column.heading for column in COLUMNS)], *rows, [TOTAL, *_cells(launch["total"])]]
        title = f"{counted(len(rows), 'image')} at launch ({shown(launch['arch'])})"
        yield Section(title, list(_left_out(launch, label)), table)
        yield from library_sections(launch)
        if steps := [Note(step["text"], "", label[step["image"]], step["command"]) for step in launch["next_steps"]]:
            yield Section("What to do next", steps, [], most=5)


def library_sections(launch: AppLaunch) -> Iterator[Section]:
    if libraries := launch["libraries"]:
        label = _labels([library["name"] for library in libraries])
        notes = [_library_note(library, label[library["name"]]) for library in libraries]
        yield Section(f"Loading on first use ({shown(launch['arch'])})", notes, [], most=30)


def change_sections(result: InspectResult) -> Iterator[Section]:
    for comparison in result.get("baseline", ()):
        paths = [each["image"] for each in comparison["changes"]] + [each["image"] for each in comparison["costs"]]
        label = _labels([path for path in paths if path])
        # Growth comes first, since a summary leaves out the end.
        changes = sorted(comparison["changes"], key=lambda change: change["change"] == "removed")
        notes = [_note(change, label) for change in changes]
        table = _cost_table(comparison, label)
        if not (notes or table):
            notes.append(Note("Nothing changed."))
        if not comparison["is_whole"]:
            notes.insert(0, Note("One side tells of single binaries, so only images that both have are compared."))
        yield Section(f"Since the baseline ({shown(comparison['arch'])})", notes, table, most=30)


def budget_sections(result: InspectResult) -> Iterator[Section]:
    if checks := result["budget"]:
        label = _labels([check["image"] for check in checks if check["image"]])
        rows = [
            [label[check["image"]] if check["image"] else TOTAL, shown(check["arch"]), check["key"],
             _number(check["value"]), _number(check["cap"]), _verdict(check)]
            for check in sorted(checks, key=lambda check: check["passed"])
        ]  # fmt: skip
        broken = sum(not check["passed"] for check in checks)
        title = f"Budget: {broken:,} of {counted(len(checks), 'cap')} failed" if broken else "Budget: met"
        yield Section(title, [], [["Image", "Arch", "Key", "Now", "Cap", "Result"], *rows])


def _library_note(library: LaunchLibrary, label: str) -> Note:
    if library["state"] == "blocked":
        codes = list(dict.fromkeys(blocker["code"].replace("-", " ") for blocker in library["blockers"]))
        symbols = list(dict.fromkeys(blocker["symbol"] for blocker in library["blockers"] if blocker["symbol"]))
        return Note(f"blocked by {some(codes)}" + (":" if symbols else "."), some(symbols, 2), label)
    text = {"unused": "unused", "able": "can be lazy", "lazy": "already lazy"}[library["state"]]
    if library["state"] == "able" and library["used_at_launch"] is not None:
        text += ", but startup code uses it" if library["used_at_launch"] else ", and startup code does not use it"
    if library["warnings"]:
        text += f", with {counted(len(library['warnings']), 'warning')}"
    return Note(f"{text}.", image=label)


def _verdict(check: BudgetCheck) -> str:
    return "met" if check["passed"] else "not measured" if check["value"] is None else "over"


def _labels(paths: list[str]) -> dict[str, str]:
    """The file's name, unless two images share it."""
    names = {path: path.rpartition("/")[2] for path in paths}
    taken = [*names.values(), TOTAL]
    return {path: shown(name if taken.count(name) == 1 else f"./{path}") for path, name in names.items()}


def _number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def _cells(costs: Costs) -> list[str]:
    cells = {column.key: _number(costs[column.key]) for column in COLUMNS}
    if (without := costs[PAGE_IN]) is not None:
        count = costs.get(IMAGES)
        cells[PAGE_IN] = f"{count - without} of {count}" if count else "no" if without else "yes"
    return list(cells.values())


def _left_out(launch: AppLaunch, label: dict[str, str]) -> Iterator[Note]:
    for image in launch["images"]:
        if image["unreadable"]:
            yield Note("Could not be read:", image["unreadable"])
    for library in launch["missing"]:
        text = "Linked, but not in the bundle" if launch["is_bundle"] else "Linked, but not counted without a bundle"
        yield Note(text + " (weak)" * library["weak"] + ":", library["name"], label[library["needed_by"]])
    yield from (Note("Embedded, but not loaded at launch:", shown(path)) for path in launch["not_loaded"])


def _note(change: Change, label: dict[str, str]) -> Note:
    kind, image = change["kind"], label[change["image"]]
    if kind == "order":
        return Note(f"The order {'went stale' if change['change'] == 'stale' else 'is no longer applied'}: "
                    f"{change['name']}.", image=image)  # fmt: skip
    verb = "New" if change["change"] == "added" else "Removed"
    times = f" ({change['count']:,} times)" if change["count"] > 1 else ""
    if kind == "image":
        return Note(f"{verb} image at launch:", change["name"])
    return Note(f"{verb} {kind}{times}" + (":" if change["name"] else ", with no name."), change["name"], image)


def _cost_table(comparison: Comparison, label: dict[str, str]) -> list[list[str]]:
    rows = [
        [label[cost["image"]] if cost["image"] else TOTAL, cost["key"], _number(cost["before"]),
         _number(cost["after"]), f"{cost['after'] - cost['before']:+,}"]
        for cost in sorted(comparison["costs"], key=lambda cost: cost["image"] is not None)
    ]  # fmt: skip
    return [["Image", "Key", "Before", "Now", "Change"], *rows] if rows else []
