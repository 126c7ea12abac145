"""Rewrites what a path names, and writes the outcome whole or not at all."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from .address_map import address_map_text
from .bundle.contents import Code, Contents
from .bundle.finishing import finishing_commands
from .bundle.rewriting import rewrite_tree
from .bundle.tree import Archive, Tree, open_tree
from .dsym.collection import Collection, collection_in, follow_moves, open_collection, save_collection
from .errors import RewriteError, located
from .inputs.files import read_bytes
from .jobs import job_for
from .options import ApplyOptions, StrPath
from .pipeline import Job, Moved, refuse_warnings, rewrite_file
from .results import JSON_VERSION, RewriteResult
from .storage import Staging, staging
from .text import shown

Saver = Callable[[Staging], None]


def rewrite(binary: StrPath, options: ApplyOptions, instrument: bool = False) -> RewriteResult:
    source = Path(binary)
    result: RewriteResult = {
        "version": JSON_VERSION, "input": str(source), "output": str(Path(options.get("output") or source)),
        "changed": False, "dry_run": options.get("dry_run", False), "images": [], "warnings": [], "codesign": [],
        "dsym": None,
    }  # fmt: skip
    job = replace(job_for(source, options), instrument=instrument)
    with open_tree(source) as tree, _dsyms(tree, options) as dsyms, staging() as stage:
        job = replace(job, debug_files=dsyms.slices if dsyms else None)
        if not tree and options.get("images"):
            raise RewriteError(f"{job.name} is one binary, and --image chooses among those of a bundle. Leave it out.")
        moved, save = _rewrite_bundle(tree, job, options, result) if tree else _rewrite_binary(source, job, result)
        if options.get("strict"):
            refuse_warnings(result["warnings"])
        changed = follow_moves(dsyms, moved) if dsyms else {}
        if result["dry_run"]:
            return result
        if dsyms and not (tree and dsyms.tree is tree):
            output = Path(options.get("dsym_output") or dsyms.path)
            if changed or not output.exists():
                save_collection(dsyms, changed, output, stage)
                result["dsym"] = str(output)
        # A repeated run must not replace the map of the run that moved the code.
        if (address_map := options.get("address_map")) and (moved or not Path(address_map).exists()):
            stage.write(_beside(source, address_map), [address_map_text(moved)])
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


def _beside(source: Path, output: StrPath) -> Path:
    if Path(output).resolve().is_relative_to(source.resolve()):
        raise RewriteError(f"{shown(str(output))} is the input, or lies inside it. Choose another name.")
    return Path(output)


def _rewrite_binary(source: Path, job: Job, result: RewriteResult) -> tuple[list[Moved], Saver]:
    rewritten = rewrite_file(memoryview(read_bytes(source)), job)
    result["changed"], result["warnings"] = rewritten.changed, rewritten.warnings
    result["images"] = [{"path": source.name, "changed": rewritten.changed, "slices": rewritten.slices}]
    return rewritten.moved, lambda stage: stage.write(Path(result["output"]), rewritten.pieces, source.stat().st_mode)


def _rewrite_bundle(tree: Tree, job: Job, options: ApplyOptions, result: RewriteResult) -> tuple[list[Moved], Saver]:
    output = Path(result["output"])
    with located(shown(tree.path.resolve().name)):
        contents = Contents.of(tree)
        outcome = rewrite_tree(tree, contents, _jobs_by_image(contents, job, options), sign=bool(job.signing))
    result["changed"], result["images"], result["warnings"] = bool(tree.edits), outcome.images, outcome.warnings
    if outcome.needs_identity:
        result["codesign"] = finishing_commands(output, isinstance(tree, Archive), outcome.needs_identity)
    return outcome.moved, lambda stage: tree.save(stage, output)


def _jobs_by_image(contents: Contents, job: Job, options: ApplyOptions) -> dict[Code, Job]:
    """Converting and signing cover all the code. The rest is for the main executable, or the images that are named."""
    chosen = contents.named(names) if (names := options.get("images")) else contents.mains
    jobs = dict.fromkeys(chosen, job)
    if job.to or not (names or job.edits_code):
        signing = job.signing and replace(job.signing, identifier=None, entitlements=None)
        optional = job.debug_files and replace(job.debug_files, is_required=False)
        general = Job(job.name, job.archs, job.to, job.min_os, signing=signing, debug_files=optional)
        jobs = jobs if names and not job.edits_code else dict.fromkeys(contents.inside_out, general) | jobs
    return jobs
