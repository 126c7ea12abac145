"""`reorder`: moves the functions that an order file lists."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self, TypedDict

from ...inputs.options import MapOptions, Option, RewriteOptions, StrPath
from ...support import RewriteError
from ..declaration import Pass, Work
from .result import ReorderResult, summary

if TYPE_CHECKING:
    from ...inputs.order_file import OrderFile

DEFAULT_FAULT_COST = 0.5
"""Milliseconds to read and validate one page of code. An assumption, not a measurement."""
_FAULT_COST_HELP = f"The time to assume for one page fault, in estimates. [default: {DEFAULT_FAULT_COST}]"
_ORDER = ("order",)


class ReportOptions(TypedDict, total=False):
    pin: Annotated[
        StrPath | None, Option("Functions that must stay put, listed as in an order file.", "FILE", needs=_ORDER)
    ]
    html: Annotated[StrPath | None, Option("Write a page that shows the code before and after.", "FILE", config="run")]
    max_pages: Annotated[int | None, Option("Fail if startup code is on more pages.", "N", needs=_ORDER, most=10**6)]
    fault_cost: Annotated[float, Option(_FAULT_COST_HELP, "MS", config="run", most=1000)]


class ReorderOptions(RewriteOptions, MapOptions, ReportOptions, total=False):
    min_match: Annotated[float, Option("Fail if fewer of the lines match.", "PERCENT", needs=_ORDER, most=100)]


class ReorderRequest(ReorderOptions, total=False):
    order: Annotated[StrPath | None, Option("An order file, as ld64 reads.", "FILE")]


@dataclass(frozen=True)
class Reorder(Pass):
    """Move the listed functions onto as few pages as possible.

    \b
    Example:
      machorewrite reorder App --order app.order
    """

    name, options, asked_by, activity = "reorder", ReorderRequest, _ORDER, "Reordering"
    summary = staticmethod(summary)
    order: "OrderFile"
    pins: "OrderFile | None" = None
    min_match: float = 0
    max_pages: int | None = None

    @classmethod
    def of(cls, binary: Path, options: ReorderRequest) -> Self:
        from ...inputs.order_file import OrderFile

        order = OrderFile.read(Path(options["order"] or ""))
        pins = None if (path := options.get("pin")) is None else OrderFile.read(Path(path))
        return cls(order, pins, options.get("min_match", 0), options.get("max_pages"))

    def run(self, work: Work) -> ReorderResult:
        from ...image.identity import is_instrumented
        from .reordering import reorder

        if is_instrumented(work.image):
            raise RewriteError("it is instrumented. Reorder the binary that it was made from.")
        result, matches = reorder(work.image, work.original, self.order, self.pins, self.min_match)
        if self.max_pages is not None and (pages := result["pages_after"]) > self.max_pages:
            raise RewriteError(f"startup code would be on {pages:,} pages, over the limit of {self.max_pages:,}. "
                               "Run less at launch, or raise --max-pages.")  # fmt: skip
        if work.job.on_reorder:
            work.job.on_reorder(work.job.name, work.image, work.original.names, matches, result)
        return result
