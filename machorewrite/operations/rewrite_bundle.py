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
from ..inputs.config import Config
from ..inputs.order_file import OrderFile
from ..passes import ApplyOptions, Convert, Job, Lazy, Sign
from ..passes.pipeline import Moved, is_rewrite, job_for
from ..passes.reorder import Reorder
from ..passes.reorder.shared_pins import SharedPins
from ..results import RewriteResult, Verified
from ..support import RewriteError, located, shown
from ..support.storage import Saver
from .binaries import maps_in
from .codesign import choose_in_bundle
from .image_orders import has_order_folder, with_own_orders

_REORDER_KEYS = ("order", "pin", "min_match", "max_pages")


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
        options = cast(ApplyOptions, config.options | given)
        is_for_all, named = options.get("all_images", False), contents.named(given.get("images", ()))
        if is_for_all:
            _refuse_if_for_one_image(job)
        is_spread = not named and job.edits_code and (is_for_all or has_order_folder(job))
        shared = _shared_pins(job) if is_spread and len(contents.inside_out) > 1 else None
        jobs = _jobs_by_image(contents, job, given) | (_spread_jobs(contents, job) if is_spread else {})
        jobs |= _configured_jobs(contents, job, config, given, is_spread)
        if shared:
            jobs = {code: _sharing(each, shared) for code, each in jobs.items()}
        jobs = with_own_orders(jobs, contents, named, is_for_all, result["warnings"])
        if is_spread:
            jobs = {code: each for code, each in jobs.items() if is_rewrite(each) or code in contents.mains}
        if any(each.get(Lazy) for each in jobs.values()):
            from ..bundle.lazy.jobs import plan_for_bundle

            jobs, warnings = plan_for_bundle(tree, contents, jobs, job, is_for_all)
            result["warnings"] += warnings
        # An image's own table may name other maps than the run's.
        for code, maps in zip(contents.inside_out, maps_in(tree, contents, job.maps).values()):
            if code in jobs and jobs[code].maps in ((), job.maps):
                jobs[code] = replace(jobs[code], maps=maps)
        if dsyms:
            dsyms.refuse_strays(tree.read(code.binary) for code in contents.inside_out)
        # A dSYM inside the bundle is part of its seal.
        outcome = rewrite_tree(tree, contents, jobs, bool(job.get(Sign)), dsyms.follow_moves if dsyms else None)
        if shared:
            shared.refuse_unknown()
        if result["verified"] is not None:
            result["verified"] += _check_images(tree, contents, jobs)
    result["changed"], result["images"] = bool(tree.edits), outcome.images
    result["warnings"] += outcome.warnings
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


def _configured_jobs(
    contents: Contents, run: Job, config: Config, given: ApplyOptions, is_spread: bool
) -> dict[Code, Job]:
    """For the images that have a table in the config. `--image` leaves out the others' tables."""
    chosen = contents.named(names) if (names := given.get("images")) else contents.mains
    jobs: dict[Code, Job] = {}
    # What is for every image holds in one that has a table too, unless the table says otherwise.
    inherited = {key: value for key, value in (config.options | given).items() if is_spread and key in _REORDER_KEYS}
    for name in config.by_image:
        for code in (code for code in contents.named([name]) if not names or code in chosen):
            if code in jobs:
                raise RewriteError(f"two [image.…] tables name {shown(str(code.binary))}. Make them one.")
            is_main = code in contents.mains
            with located(f"image.{shown(name)}"):
                options = inherited | config.for_image(name, given, is_main, code in chosen)
                own = job_for(Path(code.binary), cast(ApplyOptions, options))
            debug_files = run.debug_files if is_main else run.optional_debug_files
            jobs[code] = replace(own, on_reorder=run.on_reorder, debug_files=debug_files)
    return jobs


def _refuse_if_for_one_image(job: Job) -> None:
    editing = [each for each in job.passes if each.edits_code]
    if editing and not job.get(Convert) and not job.get(Lazy) and not any(each.suits_any_image for each in editing):
        raise RewriteError(f"{editing[0].name} names the symbols of one image, so --all-images does not apply. "
                           "Choose each with --image.")  # fmt: skip


def _spread_jobs(contents: Contents, job: Job) -> dict[Code, Job]:
    """For the code beside the main executable. Xcode's debug stub counts as that, and its library as the app."""
    passes = tuple(each for each in job.passes if each.suits_any_image or not each.edits_code)
    is_optional = not any(each.has_limits for each in passes)
    other = replace(job, passes=passes, maps=(), debug_files=job.optional_debug_files, is_optional=is_optional)
    other = other.changing(Sign, identifier=None, entitlements=None)
    jobs = {code: other for code in contents.inside_out if code not in contents.mains}
    paths = {str(code.binary) for code in jobs}
    stubs = [code for code in contents.mains if f"{code.binary}.debug.dylib" in paths and passes == job.passes]
    return jobs | dict.fromkeys(stubs, replace(job, debug_files=job.optional_debug_files, is_optional=True))


def _shared_pins(job: Job) -> SharedPins | None:
    return SharedPins(reorder.pins) if (reorder := job.get(Reorder)) and isinstance(reorder.pins, OrderFile) else None


def _sharing(job: Job, shared: SharedPins) -> Job:
    return job.changing(Reorder, pins=shared) if (own := job.get(Reorder)) and own.pins == shared.file else job


def _jobs_by_image(contents: Contents, job: Job, options: ApplyOptions) -> dict[Code, Job]:
    """Converting and signing cover all the code. The rest is for the main executable, or the images that are named."""
    chosen = contents.named(names) if (names := options.get("images")) else contents.mains
    jobs = dict.fromkeys(chosen, job)
    if job.get(Convert) or not (names or job.edits_code):
        passes = tuple(each for each in job.passes if not each.edits_code)
        general = Job(job.name, passes, job.archs, debug_files=job.optional_debug_files)
        general = general.changing(Sign, identifier=None, entitlements=None)
        jobs = jobs if names and not job.edits_code else dict.fromkeys(contents.inside_out, general) | jobs
    return jobs
