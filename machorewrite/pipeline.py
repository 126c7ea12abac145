"""Runs the passes over every slice of one file: bytes in, bytes out.

A pass is imported when a job asks for it: loading them all takes longer than signing most binaries.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING
from uuid import UUID

import numpy as np

from . import progress
from .code.runtimes import refuse_private_offsets
from .columns import Buffer, octets
from .errors import RewriteError, located
from .image.identity import history_of, is_instrumented, remember, uuid_of, uuid_text
from .image.model import FixupForm, Image
from .image.relocation import Relocation
from .image.writer import find_payload, write_image
from .macho import fat
from .macho.commands import CPU_TYPE_ARM64, CPU_TYPE_X86_64, MH_MAGIC_64
from .macho.fat import Slice
from .passes.sign import SignRequest, needs_sha1, prepare_signature
from .results import ReorderResult, SliceResult
from .text import counted, shown

if TYPE_CHECKING:
    from .image.debug_file import DebugFiles
    from .image.policy import MinimumOS
    from .inputs.link_map import LinkMap
    from .inputs.order_file import OrderFile
    from .passes.inject import Injection
    from .passes.names import Names
    from .passes.rebind import Rebinding
    from .passes.reorder import Matches


@dataclass(frozen=True)
class Job:
    """Everything to be done to one file."""

    name: str
    archs: tuple[str, ...] = ()
    to: FixupForm | None = None
    min_os: MinimumOS = None
    may_raise_min_os: bool = True
    order: OrderFile | None = None
    pins: OrderFile | None = None
    min_match: float = 0
    max_pages: int | None = None
    on_reorder: Callable[[str, Image, Names, Matches, ReorderResult], None] | None = None
    injection: Injection | None = None
    rebinding: Rebinding | None = None
    instrument: bool = False
    maps: tuple[LinkMap, ...] = ()
    debug_files: DebugFiles | None = None
    signing: SignRequest | None = None

    @property
    def edits_code(self) -> bool:
        return bool(self.instrument or self.order or self.injection or self.rebinding)


@dataclass(frozen=True)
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
    def relocation(self) -> Relocation:
        return Relocation.of(self.image.moves)


@dataclass(frozen=True)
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
    if _is_converted_already(list(images.values()), job):
        job = replace(job, signing=None)
    if job.signing:
        job = replace(job, signing=replace(job.signing, with_sha1=needs_sha1(list(images.values()))))
    for classic in images.values() if job.order else ():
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
    for piece in slices:
        place = f"{job.name} ({piece.arch})"
        result: SliceResult = {"arch": piece.arch, "notes": []}
        content = piece.data
        if image := images.get(piece.offset):
            before = Moved(job.name, uuid_of(image), image.linkedit.vmaddr, image)
            with located(place):
                content = _rewrite_image(image, job, [other.arch for other in images.values()], result)
                _check_debug_file(before, job)
            moved += [before] if image.moves else []
            warnings += [f"{place}: {warning}" for warning in image.warnings]
        elif any(piece is other for other in chosen):
            result["skipped"] = "only 64-bit arm64 and x86_64 slices are rewritten"
            warnings.append(f"{place}: left as it is: {result['skipped']}.")
        else:
            result["skipped"] = "not chosen with --arch"
        contents.append(content)
        results.append(result)

    changed = not all(np.array_equal(octets(new), octets(old.data)) for new, old in zip(contents, slices))
    if not changed:
        return Rewritten([file], False, results, warnings, moved)
    with located(job.name):
        has_payload = octets(fat.trailing_bytes(file)).any() or (
            len(slices) > 1 and any(find_payload(i.source) for i in images.values())
        )
        return Rewritten(
            fat.write_slices(file, contents, keep_offsets=bool(has_payload)), True, results, warnings, moved
        )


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


def _is_converted_already(images: list[Image], job: Job) -> bool:
    """A conversion with nothing to do keeps the signature too, which may be a certificate's."""
    asks_to_sign = job.signing and (job.signing.identifier or job.signing.entitlements is not None)
    if not job.to or job.edits_code or asks_to_sign or job.min_os not in (None, "keep"):
        return False
    return all(image.form in (job.to, None) for image in images)


def _check_debug_file(before: Moved, job: Job) -> None:
    image = before.image
    # A repeated run has nothing to do, even though its dSYM went to --dsym-output.
    is_repeat = not image.moves and history_of(before.old_uuid)
    has_debug_file = job.debug_files and not is_repeat and job.debug_files.of(before.old_uuid, image.arch)
    if image.moves and not has_debug_file:
        image.warnings.append("its code moved, so any dSYM no longer matches. Give --dsym, or run dsymutil again.")


def _refuse_debug_stub(image: Image) -> None:
    for library in image.libraries if image.is_executable else ():
        if library.endswith(b".debug.dylib"):
            name = shown(library.rpartition(b"/")[2])
            raise RewriteError(f"this is Xcode's debug stub, and the app's code is in {name}. Rewrite that file "
                               f"(in a bundle, --image {name}), or build with ENABLE_DEBUG_DYLIB=NO.")  # fmt: skip


def _rewrite_image(image: Image, job: Job, chosen: list[str], result: SliceResult) -> memoryview:
    old_uuid, cost_before, signing = uuid_of(image), None, None
    if not image.form:
        if job.to or job.edits_code:
            result["skipped"] = "it has classic relocations"
            image.warnings.append("it has classic relocations, so its fixups and code are left as they are.")
    else:
        if job.edits_code:
            _refuse_debug_stub(image)
        if job.to:
            from .passes import convert

            progress.report(f"Converting {job.name}")
            cost_before = convert.convert(image, job.to, job.min_os, job.may_raise_min_os)
        if job.edits_code:
            _edit_code(image, old_uuid, job, chosen, result)
    if job.signing:
        signing, result["sign"] = prepare_signature(image, job.signing)
    if job.injection:
        remember(image, tasks=job.injection.digest)
    progress.report(f"Writing and checking {job.name}")
    content = write_image(image, signing)
    if cost_before:
        result["convert"] = convert.describe(image, cost_before)
    result["uuid"], result["notes"] = uuid_text(image), image.notes
    return content


def _edit_code(image: Image, old_uuid: UUID | None, job: Job, chosen: list[str], result: SliceResult) -> None:
    from .passes.names import Names, Original

    original = Original(Names(image, job.maps, job.debug_files), old_uuid, chosen)
    if job.rebinding:
        from .passes.rebind import rebind

        result["rebind"] = rebind(image, original, job.rebinding)
    if job.injection:
        from .passes.inject import inject

        result["inject"] = inject(image, original, job.injection)
    if job.instrument:
        from .passes.instrument import instrument

        progress.report(f"Instrumenting {job.name}")
        result["instrument"] = instrument(image, job.name)
    if job.order:
        from .passes.reorder import reorder

        if is_instrumented(image):
            raise RewriteError("it is instrumented. Reorder the binary that it was made from.")
        progress.report(f"Reordering {job.name}")
        result["reorder"], matches = reorder(image, original, job.order, job.pins, job.min_match)
        if job.max_pages is not None and (pages := result["reorder"]["pages_after"]) > job.max_pages:
            raise RewriteError(f"startup code would be on {pages:,} pages, over the limit of {job.max_pages:,}. "
                               "Run less at launch, or raise --max-pages.")  # fmt: skip
        if job.on_reorder:
            job.on_reorder(job.name, image, original.names, matches, result["reorder"])
