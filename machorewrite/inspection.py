"""Reports on a binary without changing it. With an order file, it tries the reorder in memory."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from . import progress
from .binaries import read_binaries
from .dsym.collection import open_collection
from .errors import RewriteError, located
from .image.identity import uuid_of
from .image.model import Image
from .inputs.link_map import LinkMap
from .inputs.order_file import OrderFile
from .macho import fat
from .options import DEFAULT_FAULT_COST, InspectOptions, StrPath
from .passes.names import Names, Original
from .passes.reorder import reorder
from .pipeline import choose_slices, is_supported, refuse_warnings
from .report.facts import facts_of
from .report.page import page, slice_data
from .report.suggestions import suggestions
from .results import JSON_VERSION, InspectResult
from .storage import other_than, staging
from .text import shell_word, shown


def inspect_binary(binary: StrPath, options: InspectOptions) -> InspectResult:
    source, order_path, html = Path(binary), options.get("order"), options.get("html")
    limit, cost = options.get("max_pages"), options.get("fault_cost", DEFAULT_FAULT_COST)
    if limit is not None and not order_path:
        raise RewriteError("--max-pages counts the pages of an order file's functions. Give --order too.")
    order, pins = (OrderFile.read(Path(path)) if path else None for path in (order_path, options.get("pin")))
    maps = [LinkMap.read(Path(path)) for path in options.get("maps", ())]
    result: InspectResult = {"version": JSON_VERSION, "input": str(source), "passed": True, "fault_cost_ms": cost,
                             "slices": [], "faults": [], "warnings": []}  # fmt: skip
    pictures: list[dict[str, Any]] = []
    with open_collection(Path(dsym)) if (dsym := options.get("dsym")) else nullcontext() as dsyms:
        for name, file in read_binaries(source, options.get("images", ())).items():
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
                    names = Names(image, maps, dsyms.slices if dsyms else None)
                    facts = facts_of(name, image, names)
                    if order:
                        original = Original(names, uuid_of(image), [s.arch for s in slices if is_supported(s)])
                        facts["order"], matches = reorder(image, original, order, pins, 0)
                        saved = facts["order"]["pages_before"] - facts["order"]["pages_after"]
                        facts["estimated_saving_ms"] = round(saved * cost, 3)
                        if limit is not None and (pages := facts["order"]["pages_before"]) > limit:
                            result["faults"].append(f"{place}: startup code is on {pages:,} pages, over the limit of "
                                                    f"{limit:,}. Reorder it, or raise --max-pages.")  # fmt: skip
                    pictures += [slice_data(name, image, names, matches, facts.get("order"))] if html else []
                    is_bundle = name != source.name
                    target = shell_word(str(source)) + (f" --image {shell_word(name)}" if is_bundle else "")
                    target += f" --arch {piece.arch}" if len(every_slice) > 1 else ""
                    found = suggestions(
                        facts,
                        Image(piece.data),
                        target,
                        source.suffix * is_bundle,
                        str(order_path) if order_path else None,
                    )
                    facts["suggestions"] = list(found)
                result["slices"].append(facts)
    if not result["slices"]:
        raise RewriteError(f"{shown(source.name)} has no 64-bit arm64 or x86_64 slice. Build it for one of those.")
    if options.get("strict"):
        refuse_warnings(result["warnings"])
    if html:
        with staging() as stage:
            stage.write(other_than(Path(html), source, order_path), [page(pictures, cost)])
    result["passed"] = not result["faults"]
    return result
