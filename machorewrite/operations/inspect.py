"""Reports on a binary without changing it. With an order file, it tries the reorder in memory."""

from pathlib import Path
from typing import Any

from ..image.identity import is_instrumented, uuid_of
from ..image.model import Image
from ..inputs.options import StrPath, check_values
from ..inputs.order_file import OrderFile
from ..macho import fat
from ..passes.pipeline import choose_slices, is_supported, refuse_warnings
from ..passes.reorder import DEFAULT_FAULT_COST
from ..passes.reorder.reordering import reorder
from ..passes.reorder.result import ReorderResult
from ..report.facts import facts_of
from ..report.page import page, slice_data
from ..report.suggestions import Arguments, suggestions
from ..results import JSON_VERSION, InspectResult
from ..support import RewriteError, counted, located, progress, shown
from ..support.storage import staging
from ..symbols.names import Names, Original
from .binaries import read_binaries
from .options import InspectOptions
from .paths import check_paths


def inspect_binary(binary: StrPath, options: InspectOptions) -> InspectResult:
    check_values(options, InspectOptions)
    source, html, cost = Path(binary), options.get("html"), options.get("fault_cost", DEFAULT_FAULT_COST)
    order, pins = (OrderFile.read(Path(path)) if path else None for path in (options.get("order"), options.get("pin")))
    result: InspectResult = {"version": JSON_VERSION, "input": str(source), "passed": True, "fault_cost_ms": cost,
                             "slices": [], "faults": [], "warnings": []}  # fmt: skip
    pictures: list[dict[str, Any]] = []
    with read_binaries(source, options) as binaries:
        check_paths(options, InspectOptions, [source, *binaries.dsyms.paths])
        for name, file in binaries.files.items():
            with located(shown(name)):
                every_slice = fat.read_slices(file)
                slices = choose_slices(every_slice, tuple(options.get("archs", ())))
            for piece in slices:
                place = f"{shown(name)} ({piece.arch})"
                if not is_supported(piece):
                    result["warnings"].append(f"{place}: left out: only 64-bit arm64 and x86_64 slices are read.")
                    continue
                progress.report(f"Inspecting {place}")
                with located(place):
                    image, matches = Image(piece.data), None
                    names = Names(image, binaries.maps[name], binaries.dsyms.slices)
                    facts = facts_of(name, image, names)
                    if order:
                        if is_instrumented(image):
                            raise RewriteError("it is instrumented. Inspect the binary that it was made from.")
                        original = Original(names, uuid_of(image), [s.arch for s in slices if is_supported(s)])
                        facts["order"], matches = reorder(image, original, order, pins, 0)
                        saved = facts["order"]["pages_before"] - facts["order"]["pages_after"]
                        facts["estimated_saving_ms"] = round(saved * cost, 3)
                        _judge(place, facts["order"], options.get("max_pages"), result)
                    if html:
                        pictures.append(slice_data(name, image, names, matches, facts.get("order")))
                    arguments = Arguments.of(source, name, piece.arch if len(every_slice) > 1 else None, options)
                    facts["suggestions"] = list(suggestions(facts, Image(piece.data), arguments))
                result["slices"].append(facts)
    if not result["slices"]:
        raise RewriteError(f"{shown(source.name)} has no 64-bit arm64 or x86_64 slice. Build it for one of those.")
    if options.get("strict"):
        refuse_warnings(result["warnings"])
    if html:
        with staging() as stage:
            stage.write(Path(html), [page(pictures, cost)])
    result["passed"] = not result["faults"]
    return result


def _judge(place: str, order: ReorderResult, limit: int | None, result: InspectResult) -> None:
    if not order["matched"]:
        # Only an order that is already applied gets this far with no match. Its count of 0 must not pass a limit.
        result["warnings" if limit is None else "faults"].append(
            f"{place}: this order is applied, but its lines no longer identify any function, so no pages were "
            "counted. Inspect the binary from before the reorder."
        )
        return
    if order["already_applied"] and (lost := order["lines"] - order["matched"]):
        result["warnings"].append(f"{place}: {counted(lost, 'line')} could not be counted, now that this order "
                                  "is applied. Give --dsym, or inspect the original binary.")  # fmt: skip
    if limit is not None and (pages := order["pages_before"]) > limit:
        remedy = "Reorder it" if order["pages_after"] <= limit else "Run less at launch"
        result["faults"].append(f"{place}: startup code is on {counted(pages, 'page')}, over the limit of {limit:,}. "
                                f"{remedy}, or raise --max-pages.")  # fmt: skip
