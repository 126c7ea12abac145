"""Gives each image's job its part of the plan."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...inputs.files import read_bytes
from ...macho import fat
from ...passes import PASSES, Job, Lazy, Sign
from ...passes.pipeline import is_supported
from ...support import located, shown
from ...support.columns import Buffer
from ..contents import Code, Contents
from ..loading import finder
from ..neighbours import disk_finder, loader
from ..tree import Name, Tree
from .plan import Scope, plan
from .process import Files


def scope_of_binary(source: Path, file: Buffer, name: str) -> Scope:
    """The libraries that its load commands find on disk are read, and never edited."""
    folder = source.resolve().parent
    read = cache(lambda path: file if path == name else read_bytes(folder / path))
    return Scope(_files(disk_finder(folder), read), [name], [name])


def scope_of_bundle(tree: Tree, contents: Contents) -> Scope:
    read = cache(lambda path: tree.read(Name(path), edited=False))
    editable, mains = ([str(code.binary) for code in codes] for codes in (contents.inside_out, contents.mains))
    return Scope(_files(finder(tree), read), editable, mains)


def plan_for_binary(source: Path, file: bytes, job: Job) -> tuple[Job, list[str]]:
    name, lazy = source.resolve().name, job.get(Lazy)
    assert lazy
    with located(job.name):
        planned = plan(scope_of_binary(source, file, name), {name: lazy.names}, {name: _archs(file, job)})
    return job.changing(Lazy, links=planned.links.get(name, {})), planned.warnings


def plan_for_bundle(
    tree: Tree, contents: Contents, jobs: Mapping[Code, Job], run: Job, is_for_all: bool
) -> tuple[dict[Code, Job], list[str]]:
    scope, codes = scope_of_bundle(tree, contents), {str(code.binary): code for code in reversed(contents.inside_out)}
    asked = {path: lazy.names for path, code in codes.items() if code in jobs and (lazy := jobs[code].get(Lazy))}
    archs = {}
    for path in codes if is_for_all else asked:
        with located(shown(path)):
            archs[path] = _archs(tree.read(Name(path)), run)
    if is_for_all and (everywhere := run.get(Lazy)):
        for path in (path for path in codes if path not in asked):
            if any((member := scope.files(arch).member(path)) and member.image.is_executable for arch in archs[path]):
                asked[path] = everywhere.names
    planned, jobs = plan(scope, asked, archs), dict(jobs)
    signing = run.changing(Sign, identifier=None, entitlements=None).get(Sign)
    plain = Job(run.name, (signing,) if signing else (), run.archs, debug_files=run.optional_debug_files)
    for path, links in planned.links.items():
        job = jobs.get(codes[path], plain).without(Lazy)
        passes = sorted([*job.passes, Lazy(links=links)], key=lambda each: PASSES.index(type(each)))
        # If one image kept its link, the launch would not be the one that was checked.
        jobs[codes[path]] = replace(job, passes=tuple(passes), is_optional=False)
    return jobs, planned.warnings


def _files(find: Callable[[str], str | None], read: Callable[[str], Buffer]) -> Callable[[str], Files]:
    return cache(lambda arch: Files(find, loader(read, arch)))


def _archs(file: bytes, job: Job) -> list[str]:
    pieces = fat.read_slices(memoryview(file))
    return [piece.arch for piece in pieces if is_supported(piece) and piece.arch in (job.archs or [piece.arch])]
