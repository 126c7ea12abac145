"""The columns of the launch table. One that is listed here is totalled, compared and shown everywhere."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..results import Costs, InspectedSlice


class Column(NamedTuple):
    key: str
    """In JSON, and in a budget."""
    heading: str
    measure: Callable[[InspectedSlice], int | None]
    """None for what is unknown. An earlier release's JSON lacks some facts."""


def _fixups(piece: InspectedSlice) -> int | None:
    fixups = piece["fixups"]
    count = fixups["rebases"] + fixups["binds"] + fixups["lazy_binds"] + fixups["weak_binds"]
    return None if fixups["form"] == "classic" else count


def _without_page_in(piece: InspectedSlice) -> int:
    linked = [segment["page_in_linking"] for segment in piece["fixups"]["segments"]]
    return int(piece["fixups"]["form"] == "classic" or (bool(linked) and not any(linked)))


def _dirty_pages(piece: InspectedSlice) -> int | None:
    return None if piece["fixups"]["form"] == "classic" else piece["fixups"]["dirty_pages"]


def _startup_pages(piece: InspectedSlice) -> int | None:
    return order["pages_before"] if (order := piece.get("order")) and order["matched"] else None


IMAGES, PAGE_IN, STARTUP_PAGES = "images", "without_page_in", "startup_pages"
COLUMNS = (
    Column("size", "Bytes", lambda piece: piece.get("size")),
    Column("fixups", "Fixups", _fixups),
    Column(PAGE_IN, "Page-in", _without_page_in),
    Column("dirty_pages", "Dirty pages", _dirty_pages),
    Column("initializers", "Initializers", lambda piece: len(piece["initializers"])),
    Column("load_methods", "+load", lambda piece: len(piece["class_loads"]) + len(piece["category_loads"])),
    Column("weak_lookups", "Weak lookups", lambda piece: piece.get("weak_lookups")),
    Column(STARTUP_PAGES, "Startup pages", _startup_pages),
)


def costs_of(piece: InspectedSlice | None) -> Costs:
    """None stands for an image that could not be read."""
    return {column.key: column.measure(piece) if piece else None for column in COLUMNS}


def total_of(images: Sequence[Costs]) -> Costs:
    """Of the values that are known."""
    known = {column.key: [n for costs in images if (n := costs[column.key]) is not None] for column in COLUMNS}
    return {IMAGES: len(images), **{key: sum(values) if values else None for key, values in known.items()}}
