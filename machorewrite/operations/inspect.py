"""Reports on a launch without changing anything. With an order, it tries the reorder in memory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..inputs.config import Config
from ..inputs.options import StrPath, check_values
from ..inputs.order_folder import OrderFolder
from ..passes import ApplyOptions
from ..passes.pipeline import refuse_warnings
from ..passes.reorder import DEFAULT_FAULT_COST
from ..passes.reorder.result import ReorderResult
from ..report import baseline, budget
from ..report.costs import STARTUP_PAGES
from ..report.page import page
from ..results import JSON_VERSION, InspectResult
from ..support import RewriteError, counted, located, shown, some
from ..support.storage import staging
from .inspect_images import Inspection, inspecting
from .options import InspectOptions
from .paths import check_paths

_FROM_THE_CONFIG = ("archs", "dsym", "fault_cost", "strict")
_FOR_THE_BASELINE = ("order", "copy", "dsym")


def inspect_binary(binary: StrPath, given: InspectOptions) -> InspectResult:
    check_values(given, InspectOptions)
    config = Config.read(Path(path), ApplyOptions) if (path := given.get("config")) else Config()
    options: dict[str, Any] = {key: value for key, value in config.options.items() if key in _FROM_THE_CONFIG}
    options |= {key: value for key, value in given.items() if value not in (None, ())}
    check_values(options, InspectOptions)
    with inspecting(Path(binary), options, config, is_baseline=False) as app:
        tables = [{key: value for key, value in table.items() if key != "html"}
                  for table in (config.options, *config.by_image.values())]  # fmt: skip
        check_paths(options, InspectOptions, [app.source, *app.dsyms.paths], tables=tables)
        result = _report(app)
        _judge_orders(app, result)
        _judge_budget(app, result)
    if old := options.get("baseline"):
        _compare(Path(old), options, config, result)
    if options.get("strict"):
        refuse_warnings(result["warnings"])
    result["passed"] = not result["faults"]
    if html := options.get("html"):
        with staging() as stage:
            stage.write(Path(html), [page(app.pictures, result["fault_cost_ms"], result)])
    return result


def _report(app: Inspection) -> InspectResult:
    asked = [piece for path in app.chosen for arch in app.archs_of(path) if (piece := app.read(path, arch))]
    if not asked:
        raise RewriteError(f"{shown(app.source.name)} has no 64-bit arm64 or x86_64 slice. Build it for one of those.")
    launches = app.launches()
    return {
        "version": JSON_VERSION, "input": str(app.source), "passed": True,
        "fault_cost_ms": app.options.get("fault_cost", DEFAULT_FAULT_COST), "slices": asked,
        "other_slices": [piece for piece in app.slices.values() if piece["path"] not in app.chosen],
        "launches": launches, "budget": [], "faults": [], "warnings": app.warnings,
    }  # fmt: skip


def _judge_orders(app: Inspection, result: InspectResult) -> None:
    limit = app.options.get("max_pages")
    for piece in app.slices.values():
        place = f"{shown(piece['path'])} ({piece['arch']})"
        if order := piece.get("order"):
            _judge(place, order, limit, result)
        elif refusal := piece.get("order_refused"):
            result["warnings" if limit is None else "faults"].append(f"{place}: {refusal}")
    if (folder := app.options.get("order")) and Path(folder).is_dir():
        orders = OrderFolder.read(Path(folder))
        if not app.orders_read:
            raise RewriteError(f"{shown(str(folder))} has no order for these images. Name each as NAME.order.")
        if app.tree and (strays := [shown(file.name) for file in orders.strays(app.paths)]):
            result["warnings"].append(f"no image takes {some(strays)}. Rename or remove what is left over.")


def _judge_budget(app: Inspection, result: InspectResult) -> None:
    checks, caps = result["budget"], app.config.budget
    if caps and not result["launches"]:
        result["faults"].append("the main executable has no slice to measure the budget on. Change --arch.")
    for launch in result["launches"]:
        pieces = {each["path"]: piece for each in launch["images"] if (piece := app.read(each["path"], each["arch"]))}
        checks += budget.check_total(caps, launch, pieces)
        result["warnings"] += budget.doubts(caps, launch)
    paged = set(app.paths if STARTUP_PAGES in caps else ())
    for name, own in app.config.image_budgets.items():
        if not (keys := [(path, arch) for path in app.named(name) for arch in app.archs_of(path)]):
            result["faults"].append(f"[image.{shown(name)}] has a budget, but names no image that was read. "
                                    "Correct the name, or inspect the bundle that holds it.")  # fmt: skip
        for path, arch in keys:
            checks += budget.check_image(own, path, arch, app.read(path, arch))
            paged |= {path} if STARTUP_PAGES in own else set()
    result["warnings"] += budget.stale_orders([piece for piece in app.slices.values() if piece["path"] in paged])
    result["faults"] += [budget.fault_of(check) for check in checks if not check["passed"]]


def _compare(path: Path, options: Mapping[str, Any], config: Config, result: InspectResult) -> None:
    with located("--baseline"):
        if baseline.is_saved_report(path):
            old = baseline.read_report(path)
        else:
            own = {key: options[key] for key in _FOR_THE_BASELINE if key in options}
            if options.get("images") and not Path(own.get("order", ".")).is_dir():
                del own["order"]  # It is not the main executable's.
            with inspecting(path, own, config, is_baseline=True) as app:
                old = baseline.snapshots(_report(app))
    result["baseline"] = list(baseline.compare(old, baseline.snapshots(result)))
    if not result["baseline"]:
        raise RewriteError(f"the baseline {shown(path.name)} has none of these architectures. Give one that does.")
    for arch in sorted({each["arch"] for each in result["launches"]} - {each.arch for each in old}):
        result["warnings"].append(f"the baseline has no {arch} slice, so that one is not compared.")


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
