"""Rewrites what a path names, and writes the outcome whole or not at all."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from .address_map import address_map_text
from .bundle.contents import Code, Contents
from .bundle.finishing import finishing_commands
from .bundle.rewriting import rewrite_tree
from .bundle.tree import Archive, Tree, open_tree
from .dsym.collection import Collection, collection_in, follow_moves, open_collection, save_collection
from .errors import RewriteError, located
from .image.debug_file import DebugFiles
from .inputs.config import Config
from .inputs.files import read_bytes
from .jobs import job_for, named_inputs
from .options import DEFAULT_FAULT_COST, ApplyOptions, StrPath
from .pipeline import Job, Moved, refuse_warnings, rewrite_file
from .report.page import page, slice_data
from .results import JSON_VERSION, RewriteResult
from .storage import Staging, other_than, staging
from .text import shown

Saver = Callable[[Staging], None]


def rewrite(binary: StrPath | None, options: ApplyOptions, instrument: bool = False) -> RewriteResult:
    config = Config.read(Path(path)) if (path := options.get("config")) else Config(None, {}, {})
    given, options = options, config.options | options
    if not (binary := binary or config.binary):
        raise RewriteError("there is no binary to work on. Give one, or name it in the config.")
    source = Path(binary)
    result: RewriteResult = {
        "version": JSON_VERSION, "input": str(source), "output": str(Path(options.get("output") or source)),
        "changed": False, "dry_run": options.get("dry_run", False), "images": [], "warnings": [], "codesign": [],
        "dsym": None,
    }  # fmt: skip
    job = replace(job_for(source, options), instrument=instrument)
    if options.get("html") and not any(each.get("order") for each in (options, *config.by_image.values())):
        raise RewriteError("--html does nothing without --order. Give both, or neither.")
    reordered: list[tuple[Any, ...]] = []
    job = replace(job, on_reorder=lambda *facts: reordered.append(facts))
    with open_tree(source) as tree, _dsyms(tree, options) as dsyms, staging() as stage:
        job = replace(job, debug_files=dsyms.slices if dsyms else None)
        if not tree and (options.get("images") or config.by_image):
            cause = "--image" if options.get("images") else "an [image.…] table"
            raise RewriteError(f"{job.name} is one binary, and {cause} chooses among those of a bundle. Leave it out.")
        moved, save = (
            _rewrite_bundle(tree, job, config, given, result) if tree else _rewrite_binary(source, job, result)
        )
        if options.get("strict"):
            refuse_warnings(result["warnings"])
        changed = follow_moves(dsyms, moved) if dsyms else {}
        if html := options.get("html"):
            if not reordered:
                raise RewriteError("--html has nothing to show, as no chosen image has an order file. Leave it out.")
            pictures = [slice_data(*facts) for facts in sorted(reordered, key=lambda facts: facts[0])]
            report = page(pictures, options.get("fault_cost", DEFAULT_FAULT_COST))
        if result["dry_run"]:
            return result
        if dsyms and not (tree and dsyms.tree is tree):
            output = Path(options.get("dsym_output") or dsyms.path)
            if changed or not output.exists():
                save_collection(dsyms, changed, output, stage)
                result["dsym"] = str(output)
        inputs = [source, *named_inputs(options)]
        if html:
            stage.write(other_than(Path(html), *inputs, options.get("address_map")), [report])
        # A repeated run must not replace the map of the run that moved the code.
        if (address_map := options.get("address_map")) and (moved or not Path(address_map).exists()):
            stage.write(other_than(Path(address_map), *inputs), [address_map_text(moved)])
        if result["changed"] or Path(result["output"]).resolve() != source.resolve():
            save(stage)
    return result


def _dsyms(tree: Tree | None, options: ApplyOptions) -> AbstractContextManager[Collection | None]:
    """An archive has its own, and they are saved with it."""
    given = Path(path) if (path := options.get("dsym")) else None
    if given and not (tree and given.resolve().is_relative_to(tree.path.resolve())):
        return open_collection(given)
    if given and options.get("dsym_output"):
        raise RewriteError("that dSYM is inside the bundle, so it is written with it. Leave out --dsym-output.")
    return nullcontext(collection_in(tree.path, tree, is_required=False) if tree else None)


def _rewrite_binary(source: Path, job: Job, result: RewriteResult) -> tuple[list[Moved], Saver]:
    rewritten = rewrite_file(memoryview(read_bytes(source)), job)
    result["changed"], result["warnings"] = rewritten.changed, rewritten.warnings
    result["images"] = [{"path": source.name, "changed": rewritten.changed, "slices": rewritten.slices}]
    return rewritten.moved, lambda stage: stage.write(Path(result["output"]), rewritten.pieces, source.stat().st_mode)


def _rewrite_bundle(
    tree: Tree, job: Job, config: Config, given: ApplyOptions, result: RewriteResult
) -> tuple[list[Moved], Saver]:
    output = Path(result["output"])
    with located(shown(tree.path.resolve().name)):
        contents = Contents.of(tree)
        jobs = _jobs_by_image(contents, job, given) | _configured_jobs(contents, job, config, given)
        outcome = rewrite_tree(tree, contents, jobs, sign=bool(job.signing))
    result["changed"], result["images"], result["warnings"] = bool(tree.edits), outcome.images, outcome.warnings
    if outcome.needs_identity:
        result["codesign"] = finishing_commands(output, isinstance(tree, Archive), outcome.needs_identity)
    return outcome.moved, lambda stage: tree.save(stage, output)


def _configured_jobs(contents: Contents, run: Job, config: Config, given: ApplyOptions) -> dict[Code, Job]:
    """For the images that have a table in the config. `--image` leaves out the others' tables."""
    chosen = contents.named(names) if (names := given.get("images")) else contents.mains
    jobs: dict[Code, Job] = {}
    for name in config.by_image:
        for code in (code for code in contents.named([name]) if not names or code in chosen):
            if code in jobs:
                raise RewriteError(f"two [image.…] tables name {shown(str(code.binary))}. Make them one.")
            is_main = code in contents.mains
            with located(f"image.{shown(name)}"):
                own = job_for(Path(code.binary), config.for_image(name, given, is_main, code in chosen))
            # A dSYM of the app alone need not cover its frameworks.
            debug_files = run.debug_files if is_main else _optional(run.debug_files)
            jobs[code] = replace(own, on_reorder=run.on_reorder, debug_files=debug_files)
    return jobs


def _optional(debug_files: DebugFiles | None) -> DebugFiles | None:
    return debug_files and replace(debug_files, is_required=False)


def _jobs_by_image(contents: Contents, job: Job, options: ApplyOptions) -> dict[Code, Job]:
    """Converting and signing cover all the code. The rest is for the main executable, or the images that are named."""
    chosen = contents.named(names) if (names := options.get("images")) else contents.mains
    jobs = dict.fromkeys(chosen, job)
    if job.to or not (names or job.edits_code):
        signing = job.signing and replace(job.signing, identifier=None, entitlements=None)
        general = Job(job.name, job.archs, job.to, job.min_os, signing=signing, debug_files=_optional(job.debug_files))
        jobs = jobs if names and not job.edits_code else dict.fromkeys(contents.inside_out, general) | jobs
    return jobs
