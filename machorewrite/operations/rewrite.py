"""Rewrites what a path names, and writes the outcome whole or not at all.

NumPy is imported late, while another core reads the binary, and so is what only some runs need.
"""

import os
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ..bundle.tree import Tree, open_tree
from ..inputs.config import Config
from ..inputs.files import read_bytes
from ..inputs.options import StrPath, named_files
from ..passes import ApplyOptions, Job, Pass
from ..passes.reorder import DEFAULT_FAULT_COST
from ..results import JSON_VERSION, RewriteResult
from ..support import RewriteError
from ..support.background import Background
from ..support.storage import Saver, other_than, staging

if TYPE_CHECKING:
    from ..dsym.collection import Collection
    from ..passes.pipeline import Moved


def rewrite(binary: StrPath | None, options: ApplyOptions, also: type[Pass] | None = None) -> RewriteResult:
    config = Config.read(Path(path), ApplyOptions) if (path := options.get("config")) else Config()
    given, options = options, cast(ApplyOptions, config.options | options)
    if not (binary := binary or config.binary):
        raise RewriteError("there is no binary to work on. Give one, or name it in the config.")
    source = Path(binary)
    read = _reader(source)
    from ..passes.pipeline import job_for, refuse_warnings

    result: RewriteResult = {
        "version": JSON_VERSION, "input": str(source), "output": str(Path(options.get("output") or source)),
        "changed": False, "dry_run": options.get("dry_run", False), "images": [], "warnings": [], "codesign": [],
        "dsym": None, "verified": None,
    }  # fmt: skip
    job = job_for(source, options, also)
    if options.get("verify"):
        result["verified"] = []
    if options.get("html") and not any(each.get("order") for each in (options, *config.by_image.values())):
        raise RewriteError("--html does nothing without --order. Give both, or neither.")
    reordered: list[tuple[Any, ...]] = []
    job = replace(job, on_reorder=lambda *facts: reordered.append(facts))
    with open_tree(source) as tree, _dsyms(tree, options) as dsyms, staging() as stage:
        job = replace(job, debug_files=dsyms.slices if dsyms else None)
        if not tree and (options.get("images") or config.by_image):
            cause = "--image" if options.get("images") else "an [image.…] table"
            raise RewriteError(f"{job.name} is one binary, and {cause} chooses among those of a bundle. Leave it out.")
        if tree:
            from .rewrite_bundle import rewrite_bundle

            moved, save = rewrite_bundle(tree, job, config, given, result)
        else:
            moved, save = _rewrite_binary(source, read(), job, result)
        if options.get("strict"):
            refuse_warnings(result["warnings"])
        if result["verified"]:
            from .rewrite_check import refuse_faults

            refuse_faults(result["verified"], moves_code=bool(reordered))
        changed = dsyms.follow_moves(moved) if dsyms else {}
        if html := options.get("html"):
            from ..report.page import page, slice_data

            if not reordered:
                raise RewriteError("--html has nothing to show, as no chosen image has an order file. Leave it out.")
            pictures = [slice_data(*facts) for facts in sorted(reordered, key=lambda facts: facts[0])]
            report = page(pictures, options.get("fault_cost", DEFAULT_FAULT_COST))
        if result["dry_run"]:
            return result
        if dsyms and not (tree and dsyms.tree is tree):
            output = Path(options.get("dsym_output") or dsyms.path)
            if changed or not output.exists():
                dsyms.save(changed, output, stage)
                result["dsym"] = str(output)
        inputs = [source, *named_files(options, ApplyOptions)]
        if html:
            stage.write(other_than(Path(html), *inputs, options.get("address_map")), [report])
        # A repeated run must not replace the map of the run that moved the code.
        if (address_map := options.get("address_map")) and (moved or not Path(address_map).exists()):
            from .address_map import address_map_text

            stage.write(other_than(Path(address_map), *inputs), [address_map_text(moved)])
        if result["changed"] or Path(result["output"]).resolve() != source.resolve():
            save(stage)
    return result


def _reader(source: Path) -> Callable[[], bytes]:
    read = partial(read_bytes, source)
    return Background(read).result if os.path.isfile(source) and not zipfile.is_zipfile(source) else read


def _dsyms(tree: Tree | None, options: ApplyOptions) -> AbstractContextManager["Collection | None"]:
    """An archive has its own, and they are saved with it."""
    given = Path(path) if (path := options.get("dsym")) else None
    if not given and not tree:
        return nullcontext()
    from ..dsym.collection import collection_in, open_collection

    if given and not (tree and given.resolve().is_relative_to(tree.path.resolve())):
        return open_collection(given)
    if given and options.get("dsym_output"):
        raise RewriteError("that dSYM is inside the bundle, so it is written with it. Leave out --dsym-output.")
    return nullcontext(collection_in(tree.path, tree, is_required=False) if tree else None)


def _rewrite_binary(source: Path, file: bytes, job: Job, result: RewriteResult) -> tuple[list["Moved"], Saver]:
    from ..passes.pipeline import rewrite_file

    rewritten = rewrite_file(memoryview(file), job)
    result["changed"], result["warnings"] = rewritten.changed, rewritten.warnings
    result["images"] = [{"path": source.name, "changed": rewritten.changed, "slices": rewritten.slices}]
    if result["verified"] is not None and rewritten.changed:
        from .rewrite_check import check_rewrite

        result["verified"] += check_rewrite(source.name, file, b"".join(rewritten.pieces), job)
    return rewritten.moved, lambda stage: stage.write(Path(result["output"]), rewritten.pieces, source.stat().st_mode)
