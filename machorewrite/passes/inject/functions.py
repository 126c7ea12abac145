"""Finds the function that a task means: one in the image, or an import."""

from ...edit.libraries import c_name, import_from
from ...image.imports import import_named, stubs
from ...image.model import Image
from ...inputs.order_file import Line
from ...inputs.tasks import Task
from ...macho.fixups.table import Import
from ...support import RewriteError
from ...symbols.names import Original
from ...symbols.targets import one_function
from .records import Local, Record


def function_of(image: Image, original: Original, task: Task, found: list[int]) -> Local | Import | None:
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
