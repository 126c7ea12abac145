"""`reorder`: moves the functions that an order file lists."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self, TypedDict, cast

from ...inputs.options import MapOptions, Option, RewriteOptions, StrPath
from ...support import RewriteError
from ..declaration import Pass, Work
from .result import ReorderResult, summary

if TYPE_CHECKING:
    from ...inputs.order_file import OrderFile
    from ...inputs.order_folder import OrderFolder
    from .shared_pins import SharedPins

DEFAULT_FAULT_COST = 0.5
"""Milliseconds to read and validate one page of code. An assumption, not a measurement."""
_FAULT_COST_HELP = f"The time to assume for one page fault, in estimates. [default: {DEFAULT_FAULT_COST}]"
_ORDER = ("order",)


class ReportOptions(TypedDict, total=False):
    pin: Annotated[
        StrPath | None, Option("Functions that must stay put, listed as in an order file.", "FILE|FOLDER", needs=_ORDER)
    ]
    html: Annotated[StrPath | None, Option("Write a page that shows the code before and after.", "FILE", config="run")]
    max_pages: Annotated[int | None, Option("Fail if startup code is on more pages.", "N", needs=_ORDER, most=10**6)]
    fault_cost: Annotated[float, Option(_FAULT_COST_HELP, "MS", config="run", most=1000)]


class ReorderOptions(RewriteOptions, MapOptions, ReportOptions, total=False):
    min_match: Annotated[float, Option("Fail if fewer of the lines match.", "PERCENT", needs=_ORDER, most=100)]
    copy: Annotated[bool, Option("Copy the listed functions whole, and move nothing.", needs=_ORDER)]


class ReorderRequest(ReorderOptions, total=False):
    order: Annotated[
        StrPath | None, Option("An order file, as ld64 reads, or a folder with one for each image.", "FILE|FOLDER")
    ]


@dataclass(frozen=True)
class Reorder(Pass):
    """Move the listed functions onto as few pages as possible.

    Where the order says which blocks ran, only those are gathered, as copies.

    \b
    Example:
      machorewrite reorder App --order app.order
      machorewrite reorder App.app --order orders/
    """

    name, options, asked_by, activity = "reorder", ReorderRequest, _ORDER, "Reordering"
    suits_any_image = True
    summary = staticmethod(summary)
    order: "OrderFile | OrderFolder"
    """A folder, here or in `pins`, gives way to the image's own file before the pass runs."""
    pins: "OrderFile | OrderFolder | SharedPins | None" = None
    min_match: float = 0
    max_pages: int | None = None
    copy: bool = False

    @classmethod
    def of(cls, binary: Path, options: ReorderRequest) -> Self:
        order = _read(Path(options["order"] or ""))
        pins = None if (path := options.get("pin")) is None else _read(Path(path))
        return cls(order, pins, options.get("min_match", 0), options.get("max_pages"), options.get("copy", False))

    @property
    def has_limits(self) -> bool:
        return self.min_match > 0 or self.max_pages is not None

    def run(self, work: Work) -> ReorderResult:
        from ...image.identity import is_instrumented
        from .reordering import reorder
        from .shared_pins import SharedPins

        if is_instrumented(work.image):
            raise RewriteError("it is instrumented. Reorder the binary that it was made from.")
        pins = self.pins.for_slice(work.image.arch, work.original) if isinstance(self.pins, SharedPins) else self.pins
        order, pins = cast("OrderFile", self.order), cast("OrderFile | None", pins)
        result, matches = reorder(work.image, work.original, order, pins, self.min_match, self.copy)
        if self.max_pages is not None and (pages := result["pages_after"]) > self.max_pages:
            raise RewriteError(f"startup code would be on {pages:,} pages, over the limit of {self.max_pages:,}. "
                               "Run less at launch, or raise --max-pages.")  # fmt: skip
        if work.job.on_reorder:
            work.job.on_reorder(work.job.name, work.image, work.original.names, matches, result)
        return result


def _read(path: Path) -> "OrderFile | OrderFolder":
    from ...inputs.order_file import OrderFile
    from ...inputs.order_folder import OrderFolder

    return OrderFolder.read(path) if path.is_dir() else OrderFile.read(path)
