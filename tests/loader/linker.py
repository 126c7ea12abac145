"""Maps images and applies their fixups, by dyld's rules for finding a symbol."""

from pathlib import PurePosixPath

import unicorn

from .errors import BadImage
from .fixups import ORDINAL_FLAT, ORDINAL_MAIN, ORDINAL_SELF, ORDINAL_WEAK, Bind, Rebase, read_fixups
from .image import MH_WEAK_DEFINES, Dependency, Image
from .process import Process, SystemLibrary
from .system.libcxx import libcxx
from .system.libobjc import libobjc
from .system.libsystem import libsystem

SYSTEM_LIBRARIES = {library.name: library for library in (libsystem, libcxx, libobjc)}

# Aligned to 16 KiB and no more, so that nothing works by luck of a rounder address.
FIRST_SLIDE = 0x1ABC_4000
SLIDE_STEP = 0x3_0000_8000
SG_READ_ONLY = 0x10


def link(process: Process, first: int = 0) -> None:
    """Links the images from this position on, and with them the libraries on disk that they name."""
    for index, image in enumerate(process.images):  # The list grows.
        if index >= first:
            image.slide = FIRST_SLIDE + index * SLIDE_STEP
            _map(process, image)
            for dependency in image.dependencies:
                bring_in(process, dependency.install_name)
    for image in process.images[first:]:
        _apply_fixups(process, image)
        for segment in image.segments:
            if segment.flags & SG_READ_ONLY and segment.size:
                process.machine.make_read_only(segment.address + image.slide, _whole_pages(process, segment.size))


def bring_in(process: Process, install_name: str) -> None:
    for library in process.on_demand:
        if library.install_name == install_name and library not in process.images:
            process.images.append(library)


def find_library(process: Process, image: Image, dependency: Dependency) -> Image | SystemLibrary | None:
    """None stands for a weak dependency that is absent."""
    for candidate in process.images:
        if candidate.install_name == dependency.install_name:
            return candidate
    system = SYSTEM_LIBRARIES.get(PurePosixPath(dependency.install_name).name.split(".")[0])
    if system is None and not dependency.weak:
        raise BadImage(f"{image.name}: needs {dependency.install_name}; pass it in `libraries`")
    return system


def _whole_pages(process: Process, size: int) -> int:
    return size + -size % process.machine.cpu.page_size


def _map(process: Process, image: Image) -> None:
    page_size = process.machine.cpu.page_size
    for segment in image.segments:
        if not segment.protection or not segment.size:
            continue
        where = f"{image.name}: {segment.name}"
        if segment.address % page_size or segment.offset % page_size:
            raise BadImage(f"{where} is not page aligned")
        if segment.file_size > segment.size or segment.offset + segment.file_size > len(image.data):
            raise BadImage(f"{where} has a file size beyond its own size or the file's")
        # The kernel maps whole pages, so whatever follows a segment on its last page shows through.
        content = image.data[segment.offset : segment.offset + _whole_pages(process, segment.file_size)]
        size = _whole_pages(process, segment.size)
        try:
            process.machine.map(segment.address + image.slide, size, segment.protection, content)
        except unicorn.UcError:
            raise BadImage(f"{where} overlaps another segment") from None


def _apply_fixups(process: Process, image: Image) -> None:
    for fixup in read_fixups(image):
        if isinstance(fixup, Rebase):
            # dyld adds the slide to an opcode's slot in place, so a repeated rebase slides twice.
            target = process.machine.read_integer(fixup.address + image.slide) if image.opcodes else fixup.target
            process.machine.write_pointer(fixup.address + image.slide, target + image.slide)
        elif (address := _resolve(process, image, fixup)) is not None:
            process.machine.write_pointer(fixup.address + image.slide, address + fixup.addend)


def _resolve(process: Process, image: Image, bind: Bind) -> int | None:
    """None leaves the slot as it is."""
    scope = _scope(process, image, bind)
    first_weak = None
    for library in scope:
        if isinstance(library, SystemLibrary):
            if (address := process.shim_address(library, bind.symbol)) is not None:
                return address
        elif export := library.export(bind.symbol):
            if not (export.weak and bind.ordinal == ORDINAL_WEAK):
                return export.address
            first_weak = first_weak or export
    if first_weak:
        return first_weak.address
    if bind.stream == "weak":
        return None
    if bind.weak_import:
        return 0
    # The shims are only a part of each system library, so a gap in them is an error only once it is used.
    may_be_in_system = bind.ordinal != ORDINAL_WEAK and any(isinstance(library, SystemLibrary) for library in scope)
    if may_be_in_system or bind.stream == "lazy":
        return process.machine.add_unknown_import(bind.symbol)
    raise BadImage(f"{image.name}: symbol {bind.symbol} not found with library ordinal {bind.ordinal}")


def _scope(process: Process, image: Image, bind: Bind) -> list[Image | SystemLibrary]:
    """The libraries to search, in order."""
    if bind.ordinal == ORDINAL_SELF:
        return [image]
    if bind.ordinal == ORDINAL_MAIN:
        return [process.main]
    if bind.ordinal == ORDINAL_FLAT:
        return [*process.images, *SYSTEM_LIBRARIES.values()]
    if bind.ordinal == ORDINAL_WEAK:
        return [candidate for candidate in process.images if candidate.flags & MH_WEAK_DEFINES]
    if not 1 <= bind.ordinal <= len(image.dependencies):
        raise BadImage(f"{image.name}: {bind.symbol} has library ordinal {bind.ordinal}, which is out of range")
    library = find_library(process, image, image.dependencies[bind.ordinal - 1])
    if isinstance(library, SystemLibrary):
        return [*process.overrides, library]
    return [library] if library else []
