"""Finds the function that a task means: one in the image, an import, or a snippet that becomes a new function."""

from contextlib import suppress
from functools import cache

from ...edit.code_space import add_function, write_function
from ...edit.libraries import c_name, import_from
from ...image.imports import import_named, stubs
from ...image.model import Image
from ...inputs.files import name_bytes
from ...inputs.order_file import FAMILY, Line
from ...inputs.tasks import Task
from ...macho.fixups.table import Import
from ...runtime.assembler import assemble
from ...support import RewriteError
from ...support.columns import ints
from ...symbols.names import Original
from ...symbols.targets import bodies_behind, no_such_symbol, one_function
from .records import Local, Record


def function_of(
    image: Image, original: Original, task: Task, found: list[int], records: list[Record]
) -> Local | Import | None:
    if task.assembly:
        return _snippet(image, original, task, records)
    if not task.line:
        return None
    if task.library:
        return import_from(image, c_name(task.line.name), task.library)
    if not found and (entry := _imported_function(image, task.line)):
        return entry
    return Local.at(image, one_function(image, original, task.line, found))


def local_functions(image: Image, records: list[Record]) -> list[int]:
    return [value.now(image) for record in records for value in record.values.values() if isinstance(value, Local)]


def _imported_function(image: Image, line: Line) -> Import | None:
    entry = import_named(image, line.name)
    if entry and entry.name not in stubs(image):
        raise RewriteError(f"{line} is imported but has no stub, so it may be data. If it is a function, name its "
                           "library with --from.")  # fmt: skip
    return entry


def _snippet(image: Image, original: Original, task: Task, records: list[Record]) -> Local:
    keys = [key for key in (image.arch, FAMILY.get(image.arch), "") if key in task.assembly]
    if not keys or (not keys[0] and len({FAMILY.get(arch, arch) for arch in original.chosen}) > 1):
        raise RewriteError(
            f"a task has no assembly for {image.arch}. Give asm.{image.arch}, or choose slices with --arch."
        )

    # The last RET keeps a snippet that lacks one from running on into the next function.
    source = task.assembly[keys[0] or ""] + "\nret"

    @cache
    def find(name: str) -> Local:
        line = Line(name_bytes(name))
        if len(found := original.names.resolve([line])[0]) == 1:
            return Local(found[0], 0)
        if found:
            raise RewriteError(f"{len(found)} symbols are named {line}. Give the one you mean its own name.")
        if line.name not in (called := stubs(image)):
            raise no_such_symbol(original, line)
        return Local.at(image, called[line.name])

    def code_at(address: int) -> bytes:
        return assemble(source, image.is_x86_64, address, lambda name: find(name).now(image))

    entries = local_functions(image, records)
    bodies = bodies_behind(image, original, entries)
    for entry in entries:
        for address in dict.fromkeys([entry, bodies.get(entry, entry)]):
            # Assembling fails where a short reference is out of reach, so the snippet cannot be there.
            with suppress(RewriteError):
                code = code_at(address)
                if image.read(ints(range(address, address + len(code))), "u1").astype("u1").tobytes() == code:
                    return Local.at(image, entry)
    size = len(code_at(min([image.linkedit.vmaddr, *(section.addr for section in image.code_sections)]) & ~15))
    address = add_function(image, size)
    write_function(image, address, code_at(address))
    return Local.at(image, address)
