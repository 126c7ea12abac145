"""Decides the job for each image of a bundle, from the options and the config, and runs them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from ..bundle.contents import Code, Contents
from ..bundle.finishing import Codesign, finishing_commands
from ..bundle.rewriting import rewrite_tree
from ..bundle.tree import Archive, Folder, Name, Tree
from ..dsym.collection import Dsyms
from ..image.debug_file import DebugFiles
from ..inputs.config import Config
from ..passes import ApplyOptions, Convert, Job, Sign
from ..passes.pipeline import Moved, job_for
from ..results import RewriteResult, Verified
from ..support import RewriteError, located, shown
from ..support.storage import Saver
from .binaries import maps_in
from .codesign import choose_in_bundle


def rewrite_bundle(
    tree: Tree,
    job: Job,
    config: Config,
    given: ApplyOptions,
    result: RewriteResult,
    dsyms: Dsyms | None,
    signer: Codesign | None,
) -> tuple[list[Moved], Saver]:
    output = Path(result["output"])
    with located(shown(tree.path.resolve().name)):
        contents = Contents.of(tree)
        jobs = _jobs_by_image(contents, job, given) | _configured_jobs(contents, job, config, given)
        # An image's own table may name other maps than the run's.
        for code, maps in zip(contents.inside_out, maps_in(tree, contents, job.maps).values()):
            if code in jobs and jobs[code].maps in ((), job.maps):
                jobs[code] = replace(jobs[code], maps=maps)
        if dsyms:
            dsyms.refuse_strays(tree.read(code.binary) for code in contents.inside_out)
        # A dSYM inside the bundle is part of its seal.
        outcome = rewrite_tree(tree, contents, jobs, bool(job.get(Sign)), dsyms.follow_moves if dsyms else None)
        if result["verified"] is not None:
            result["verified"] += _check_images(tree, contents, jobs)
    result["changed"], result["images"], result["warnings"] = bool(tree.edits), outcome.images, outcome.warnings
    if outcome.needs_identity:
        result["codesign"] = finishing_commands(output, isinstance(tree, Archive), outcome.needs_identity)
    if signer:
        choose_in_bundle(signer, tree, contents, result)
    return outcome.moved, lambda stage: tree.save(stage, output, partial(_is_earlier_output, tree, contents))


def _is_earlier_output(tree: Tree, contents: Contents, folder: Path) -> bool:
    """Replacing a folder deletes what it held, so it must be the same app, and be named like a bundle."""

    def identity(of: Contents) -> set[tuple[Name, str]]:
        return {(code.binary, str(code.bundle and code.bundle.info.get("CFBundleIdentifier"))) for code in of.mains}

    try:
        is_named_alike = folder.resolve().suffix == tree.path.resolve().suffix != ""
        return is_named_alike and identity(Contents.of(Folder(folder))) == identity(contents)
    except RewriteError:
        return False


def _check_images(tree: Tree, contents: Contents, jobs: dict[Code, Job]) -> Iterator[Verified]:
    """Sealing signs images again, so only now are their bytes final."""
    from .rewrite_check import check_rewrite

    for code in contents.inside_out:
        if (name := code.binary) in tree.edits:
            yield from check_rewrite(str(name), tree.read(name, edited=False), tree.edits[name], jobs.get(code))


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
                own = job_for(
                    Path(code.binary), cast(ApplyOptions, config.for_image(name, given, is_main, code in chosen))
                )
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
    if job.get(Convert) or not (names or job.edits_code):
        passes = tuple(each for each in job.passes if not each.edits_code)
        general = Job(job.name, passes, job.archs, debug_files=_optional(job.debug_files))
        general = general.changing(Sign, identifier=None, entitlements=None)
        jobs = jobs if names and not job.edits_code else dict.fromkeys(contents.inside_out, general) | jobs
    return jobs
