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

from ..inputs.config import Config
from ..inputs.files import read_bytes
from ..inputs.options import Guessed, StrPath
from ..passes import ApplyOptions, Job, Lazy, Pass
from ..passes.reorder import DEFAULT_FAULT_COST
from ..results import JSON_VERSION, RewriteResult
from ..support import RewriteError, located
from ..support.background import Background
from ..support.locks import exclusive
from ..support.storage import Saver, staging
from .paths import check_paths, dsym_sources

if TYPE_CHECKING:
    from ..bundle.finishing import Codesign
    from ..bundle.tree import Tree
    from ..dsym.collection import Dsyms
    from ..image.model import Image
    from ..passes.declaration import Neighbours
    from ..passes.pipeline import Moved


def rewrite(binary: StrPath | None, options: ApplyOptions, also: type[Pass] | None = None) -> RewriteResult:
    config = Config.read(Path(path), ApplyOptions) if (path := options.get("config")) else Config()
    if not (binary := binary or config.binary):
        raise RewriteError("there is no binary to work on. Give one, or name it in the config.")
    if options.get("images"):
        config.options.pop("all_images", None)
    source, merged = Path(binary), cast(ApplyOptions, config.options | options)
    sources = dsym_sources(merged, None if merged.get("output") else source)
    # A folder of dSYMs needs no lock, as runs on different images replace different files in it.
    with exclusive([] if merged.get("dry_run") else [source, *map(Path, filter(os.path.isfile, sources))]):
        return _rewrite(source, sources, config, options, also)


def _rewrite(
    source: Path, sources: list[StrPath], config: Config, given: ApplyOptions, also: type[Pass] | None
) -> RewriteResult:
    options, read = cast(ApplyOptions, config.options | given), _reader(source)
    from ..bundle.tree import open_tree
    from ..passes.pipeline import job_for, refuse_warnings

    result: RewriteResult = {
        "version": JSON_VERSION, "input": str(source), "output": str(Path(options.get("output") or source)),
        "changed": False, "dry_run": options.get("dry_run", False), "images": [], "warnings": [], "codesign": [],
        "codesigned": [], "dsym": None, "dsyms": [], "verified": [] if options.get("verify") else None,
    }  # fmt: skip
    job = job_for(source, options, also)
    if options.get("html") and not any(each.get("order") for each in (options, *config.by_image.values())):
        raise RewriteError("--html does nothing without --order. Give both, or neither.")
    reordered: list[tuple[Any, ...]] = []
    signer = _signer(options.get("codesign"))
    with open_tree(source) as tree, _dsyms(sources, tree, options) as dsyms, staging() as stage:
        named = [each for each in sources if not isinstance(each, Guessed)]
        in_place = {"output": source, "dsym_output": named[0] if len(named) == 1 else None}
        inputs, debug_files = ([source, *dsyms.paths], dsyms.slices) if dsyms else ([source], None)
        check_paths(options, ApplyOptions, inputs, in_place, config.by_image.values())
        job = replace(job, on_reorder=lambda *facts: reordered.append(facts), debug_files=debug_files)
        if not tree and (options.get("images") or config.by_image):
            cause = "--image" if options.get("images") else "an [image.…] table"
            raise RewriteError(f"{job.name} is one binary, and {cause} chooses among those of a bundle. Leave it out.")
        if tree:
            from .rewrite_bundle import rewrite_bundle

            moved, save = rewrite_bundle(tree, job, config, given, result, dsyms, signer)
        else:
            moved, save = _rewrite_binary(source, read(), job, result, dsyms, signer)
        if options.get("strict"):
            refuse_warnings(result["warnings"])
        if result["verified"]:
            from .rewrite_check import refuse_faults

            refuse_faults(result["verified"], moves_code=bool(reordered))
        report = _page(reordered, options) if options.get("html") else b""
        if result["dry_run"]:
            return result
        if dsyms:
            builds = {piece.get("uuid") for image in result["images"] for piece in image["slices"]}
            result["dsyms"] = list(map(str, dsyms.save(stage, builds)))
            result["dsym"] = next(iter(result["dsyms"]), None)
        if html := options.get("html"):
            stage.write(Path(html), [report])
        # A repeated run must not replace the map of the run that moved the code.
        if (address_map := options.get("address_map")) and (moved or not Path(address_map).exists()):
            from .address_map import address_map_text

            stage.write(Path(address_map), [address_map_text(moved)])
        if result["changed"] or Path(result["output"]).resolve() != source.resolve():
            save(stage)
        if signer and signer.paths:
            stage.last_step, result["codesigned"] = signer.run, list(map(str, signer.paths))
    return result


def _signer(identity: str | None) -> "Codesign | None":
    if identity is None:
        return None
    from ..bundle.finishing import Codesign

    return Codesign(identity)


def _reader(source: Path) -> Callable[[], bytes]:
    read = partial(read_bytes, source)
    return Background(read).result if os.path.isfile(source) and not zipfile.is_zipfile(source) else read


def _dsyms(
    sources: list[StrPath], tree: "Tree | None", options: ApplyOptions
) -> AbstractContextManager["Dsyms | None"]:
    if not sources and not tree:
        return nullcontext()
    from ..dsym.collection import open_dsyms

    return open_dsyms(sources, tree, options.get("dsym_output"))


def _page(reordered: list[tuple[Any, ...]], options: ApplyOptions) -> bytes:
    from ..report.page import page, slice_data

    if not reordered:
        raise RewriteError("--html has nothing to show, as no chosen image has an order file. Leave it out.")
    pictures = [slice_data(*facts) for facts in sorted(reordered, key=lambda facts: facts[0])]
    return page(pictures, options.get("fault_cost", DEFAULT_FAULT_COST))


def _neighbours(source: Path, image: "Image") -> "Neighbours":
    from ..bundle.neighbours import on_disk

    return on_disk(source, image)


def _rewrite_binary(
    source: Path, file: bytes, job: Job, result: RewriteResult, dsyms: "Dsyms | None", signer: "Codesign | None"
) -> tuple[list["Moved"], Saver]:
    from ..passes.pipeline import rewrite_file
    from .image_orders import with_own_order

    job = replace(with_own_order(job, source), find_neighbours=partial(_neighbours, source))
    warnings: list[str] = []
    if job.get(Lazy):
        from ..bundle.lazy.jobs import plan_for_binary

        job, warnings = plan_for_binary(source, file, job)
    if job.maps:
        from ..symbols.maps import maps_by_image

        with located(job.name):
            job = replace(job, maps=maps_by_image(job.maps, {source.name: lambda: file})[source.name])
    rewritten = rewrite_file(memoryview(file), job)
    result["changed"], result["warnings"] = rewritten.changed, warnings + rewritten.warnings
    result["images"] = [{"path": source.name, "changed": rewritten.changed, "slices": rewritten.slices}]
    if result["verified"] is not None and rewritten.changed:
        from .rewrite_check import check_rewrite

        result["verified"] += check_rewrite(source.name, file, b"".join(rewritten.pieces), job)
    if dsyms:
        dsyms.refuse_strays([file])
        dsyms.follow_moves(rewritten.moved)
    if signer:
        from .codesign import choose_binary

        choose_binary(signer, source.name, rewritten.pieces, result)
    return rewritten.moved, lambda stage: stage.write(Path(result["output"]), rewritten.pieces, like=source)
