"""Makes a job of a caller's options, and runs its passes over every slice of one file: bytes in, bytes out."""

import os
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from ..analysis.runtimes import refuse_private_offsets
from ..edit.composed_map import ComposedMap
from ..edit.padding import report_padding
from ..image.debug_file import check_debug_file
from ..image.identity import remember, uuid_of, uuid_text
from ..image.model import Image
from ..image.writer import find_payload, write_image
from ..inputs.link_map import LinkMap
from ..inputs.options import check_values
from ..macho import fat
from ..macho.commands import CPU_TYPE_ARM64, CPU_TYPE_X86_64, MH_MAGIC_64
from ..macho.fat import Slice
from ..support import RewriteError, counted, located, progress, shown
from ..support.background import on_both_cores
from ..support.columns import Buffer, is_same, octets
from ..support.records import record
from . import PASSES, ApplyOptions, SliceResult
from .declaration import Job, Pass, Work
from .reorder import Reorder
from .sign import Sign
from .sign.contents import needs_sha1


@record
class Moved:
    """A slice whose addresses changed."""

    path: str
    old_uuid: UUID | None
    old_end: int
    image: Image

    @property
    def new_uuid(self) -> str | None:
        return uuid_text(self.image)

    @cached_property
    def composed_map(self) -> ComposedMap:
        return ComposedMap.of(self.image.moves, self.image.copies)


@record
class Rewritten:
    pieces: list[Buffer]
    changed: bool
    slices: list[SliceResult]
    warnings: list[str]
    moved: list[Moved]


def rewrite_file(file: memoryview, job: Job) -> Rewritten:
    with located(job.name):
        slices = fat.read_slices(file)
        chosen = choose_slices(slices, job.archs)
    images = {}
    for piece in chosen:
        with located(f"{job.name} ({piece.arch})"):
            if is_supported(piece):
                images[piece.offset] = Image(piece.data)
    if unused := [m for m in job.maps if m.arch and m.arch not in [piece.arch for piece in slices]]:
        raise RewriteError(f"{job.name}: it has no {shown(unused[0].arch)} slice, which {unused[0].source} describes. "
                           "Give the map that was made with it.")  # fmt: skip
    if job.get(Sign):
        job = job.changing(Sign, with_sha1=needs_sha1(list(images.values())))
    for classic in images.values() if job.get(Reorder) else ():
        if not classic.form:  # Such a slice is skipped below, but its runtime is the better reason to give.
            with located(f"{job.name} ({classic.arch})"):
                refuse_private_offsets(classic)
    if job.edits_code and not any(image.form for image in images.values()):
        raise RewriteError(f"{job.name}: it has only 32-bit code or classic relocations, which cannot be edited. "
                           "Build it for arm64 or x86_64, and a newer OS.")  # fmt: skip

    contents: list[Buffer] = []
    results: list[SliceResult] = []
    warnings: list[str] = []
    moved: list[Moved] = []
    done = dict(zip(images, _rewrite_images(job, list(images.values()))))
    for piece in slices:
        place = f"{job.name} ({piece.arch})"
        result: SliceResult = {"arch": piece.arch, "notes": []}
        content = piece.data
        if image := images.get(piece.offset):
            before, content, result = done[piece.offset]
            moved += [before] if image.moves else []
            warnings += [f"{place}: {warning}" for warning in image.warnings]
        elif any(piece is other for other in chosen):
            result["skipped"] = "only 64-bit arm64 and x86_64 slices are rewritten"
            warnings.append(f"{place}: left as it is: {result['skipped']}.")
        else:
            result["skipped"] = "not chosen with --arch"
        contents.append(content)
        results.append(result)

    changed = not all(is_same(new, old.data) for new, old in zip(contents, slices))
    if not changed:
        return Rewritten([file], False, results, warnings, moved)
    with located(job.name):
        has_payload = octets(fat.trailing_bytes(file)).any() or (
            len(slices) > 1 and any(find_payload(i.source) for i in images.values())
        )
        return Rewritten(
            fat.write_slices(file, contents, keep_offsets=bool(has_payload)), True, results, warnings, moved
        )


def _rewrite_images(job: Job, images: list[Image]) -> list[tuple[Moved, memoryview, SliceResult]]:
    """Reorders run side by side. What they report, and which failure is raised, is as if they took turns."""
    archs, reordered = [image.arch for image in images], [list[tuple[object, ...]]() for _ in images]

    def rewrite(number: int) -> tuple[Moved, memoryview, SliceResult]:
        image, own = images[number], replace(job, on_reorder=lambda *facts: reordered[number].append(facts))
        before = Moved(job.name, uuid_of(image), image.linkedit.vmaddr, image)
        result: SliceResult = {"arch": image.arch, "notes": []}
        with located(f"{job.name} ({image.arch})"):
            content = _run_passes(Work(own, image, before.old_uuid, archs), result)
            check_debug_file(image, before.old_uuid, job.debug_files)
        return before, content, result

    numbers, has_spare_core = range(len(images)), (os.cpu_count() or 1) > 1
    done = on_both_cores(rewrite, numbers) if job.get(Reorder) and has_spare_core else list(map(rewrite, numbers))
    if job.on_reorder:
        for facts in chain.from_iterable(reordered):
            job.on_reorder(*facts)
    return done


def choose_slices(slices: list[Slice], archs: tuple[str, ...]) -> list[Slice]:
    if any(fat.is_archive(piece.data) for piece in slices):
        raise RewriteError("this is a static library, an archive of object files. Rewrite the binary that links it.")
    present = [piece.arch for piece in slices]
    if missing := [arch for arch in archs if arch not in present]:
        raise RewriteError(f"it has no {missing[0]} slice. Choose from: {', '.join(present)}.")
    return [piece for piece in slices if not archs or piece.arch in archs]


def refuse_warnings(warnings: list[str]) -> None:
    if warnings:
        listing = "".join(f"\n  {warning}" for warning in warnings)
        raise RewriteError(f"--strict refuses {counted(len(warnings), 'warning')}:{listing}\n"
                           "Remove the cause, or leave out --strict.")  # fmt: skip


def is_supported(piece: Slice) -> bool:
    return piece.data[:4] == MH_MAGIC_64 and piece.cputype in (CPU_TYPE_ARM64, CPU_TYPE_X86_64)


def _refuse_debug_stub(image: Image) -> None:
    for library in image.libraries if image.is_executable else ():
        if library.endswith(b".debug.dylib"):
            name = shown(library.rpartition(b"/")[2])
            raise RewriteError(f"this is Xcode's debug stub, and the app's code is in {name}. Rewrite that file "
                               f"(in a bundle, --image {name}), or build with ENABLE_DEBUG_DYLIB=NO.")  # fmt: skip


def _run_passes(work: Work, piece: SliceResult) -> memoryview:
    image, job, result = work.image, work.job, cast(dict[str, Any], piece)
    passes = [each for each in job.passes if image.form or not each.needs_fixups]
    if len(passes) < len(job.passes):
        result["skipped"] = "it has classic relocations"
        image.warnings.append("it has classic relocations, so its fixups and code are left as they are.")
    elif job.edits_code:
        _refuse_debug_stub(image)
    for each in passes:
        if not each.applies_to(work):
            continue
        if each.activity:
            progress.report(f"{each.activity} {job.name}")
        result[each.name] = each.run(work)
    if work.tasks_digest:
        remember(image, tasks=work.tasks_digest)
    progress.report(f"Writing and checking {job.name}")
    content = write_image(image, work.signing)
    for name in [name for name, value in result.items() if callable(value)]:
        result[name] = result.pop(name)()
    report_padding(image)
    result["uuid"], result["notes"] = uuid_text(image), image.notes
    return content


def job_for(binary: Path, options: ApplyOptions, also: type[Pass] | None = None) -> Job:
    """`also` is a pass that no option asks for. Files are read here, and what cannot be meant is refused."""
    check_values(options, ApplyOptions)
    passes = tuple(kind.of(binary, options) for kind in PASSES if kind is also or kind.is_asked(options))
    maps = tuple(LinkMap.read(Path(path)) for path in options.get("maps", ()))
    job = Job(shown(binary.name), passes, tuple(options.get("archs", ())), maps)
    return job.changing(Sign, follows_rewrite=is_rewrite(job))


def is_rewrite(job: Job) -> bool:
    """Whether it does more than sign."""
    return not all(isinstance(each, Sign) for each in job.passes)
