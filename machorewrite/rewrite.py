"""Rewrites what a path names, and writes the outcome whole or not at all."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from .bundle.contents import Code, Contents
from .bundle.finishing import finishing_commands
from .bundle.rewriting import rewrite_tree
from .bundle.tree import Archive, Tree, open_tree
from .dsym.collection import open_collection
from .errors import RewriteError, located
from .inputs.files import read_bytes
from .jobs import job_for
from .options import ApplyOptions, StrPath
from .pipeline import Job, refuse_warnings, rewrite_file
from .results import JSON_VERSION, RewriteResult
from .storage import Staging, staging
from .text import shown


def rewrite(binary: StrPath, options: ApplyOptions, instrument: bool = False) -> RewriteResult:
    source = Path(binary)
    result: RewriteResult = {
        "version": JSON_VERSION, "input": str(source), "output": str(Path(options.get("output") or source)),
        "changed": False, "dry_run": options.get("dry_run", False), "images": [], "warnings": [], "codesign": [],
    }  # fmt: skip
    job = replace(job_for(source, options), instrument=instrument)
    dsym = open_collection(Path(path)) if (path := options.get("dsym")) else nullcontext()
    with open_tree(source) as tree, dsym as collection, staging() as stage:
        job = replace(job, debug_files=collection.slices if collection else None)
        if tree:
            _rewrite_bundle(tree, job, options, result, stage)
        elif options.get("images"):
            raise RewriteError(f"{job.name} is one binary, and --image chooses among those of a bundle. Leave it out.")
        else:
            _rewrite_binary(source, job, result, stage)
        if options.get("strict"):
            refuse_warnings(result["warnings"])
    return result


def _rewrite_binary(source: Path, job: Job, result: RewriteResult, stage: Staging) -> None:
    rewritten = rewrite_file(memoryview(read_bytes(source)), job)
    result["changed"], result["warnings"] = rewritten.changed, rewritten.warnings
    result["images"] = [{"path": source.name, "changed": rewritten.changed, "slices": rewritten.slices}]
    if _must_write(result):
        stage.write(Path(result["output"]), rewritten.pieces, source.stat().st_mode)


def _rewrite_bundle(tree: Tree, job: Job, options: ApplyOptions, result: RewriteResult, stage: Staging) -> None:
    output = Path(result["output"])
    with located(shown(tree.path.resolve().name)):
        contents = Contents.of(tree)
        outcome = rewrite_tree(tree, contents, _jobs_by_image(contents, job, options), sign=bool(job.signing))
    result["changed"], result["images"], result["warnings"] = bool(tree.edits), outcome.images, outcome.warnings
    if outcome.needs_identity:
        result["codesign"] = finishing_commands(output, isinstance(tree, Archive), outcome.needs_identity)
    if _must_write(result):
        tree.save(stage, output)


def _jobs_by_image(contents: Contents, job: Job, options: ApplyOptions) -> dict[Code, Job]:
    """Converting and signing cover all the code. The rest is for the main executable, or the images that are named."""
    chosen = contents.named(names) if (names := options.get("images")) else contents.mains
    jobs = dict.fromkeys(chosen, job)
    if job.to or not (names or job.edits_code):
        signing = job.signing and replace(job.signing, identifier=None, entitlements=None)
        general = Job(job.name, job.archs, job.to, job.min_os, signing=signing)
        jobs = jobs if names and not job.edits_code else dict.fromkeys(contents.inside_out, general) | jobs
    return jobs


def _must_write(result: RewriteResult) -> bool:
    is_copy = Path(result["output"]).resolve() != Path(result["input"]).resolve()
    return not result["dry_run"] and (result["changed"] or is_copy)
