"""Registers startup tasks: records at the end of a data section, which the app's launcher reads."""

from dataclasses import dataclass
from itertools import groupby
from uuid import UUID

from ...code.initializers import initializers, remove_initializer
from ...errors import RewriteError
from ...image import identity
from ...image.model import Image
from ...inputs.layouts import Layout, SectionName
from ...inputs.order_file import select_lines
from ...inputs.tasks import Task
from ...results import InjectResult, TaskResult
from ..names import Original
from .functions import function_of
from .records import Local, Record, append_records, read_records
from .stages import RunStage, add_run_stage

__all__ = ["Injection", "RunStage", "inject"]


@dataclass(frozen=True)
class Injection:
    tasks: list[Task]
    run_stages: list[RunStage]
    uuids: frozenset[UUID]
    """The builds that any addresses belong to."""

    @property
    def digest(self) -> bytes:
        return identity.tasks_digest([repr((self.tasks, self.run_stages)).encode()])


def inject(image: Image, original: Original, injection: Injection) -> InjectResult:
    tasks = [task for task in injection.tasks if _applies(task, image, original)]
    by_address = any(task.line and task.line.address is not None for task in tasks)
    history = identity.history_of(original.uuid)
    # Addresses and link maps went stale when an earlier run of this very job moved the code.
    is_repeat = bool(history and history.tasks == injection.digest and (by_address or original.names.has_map))
    if is_repeat and all(image.section(task.section[1], task.section[0]) for task in tasks):
        return {"tasks": [_result(task, False) for task in tasks], "run_stages": []}
    if by_address:
        identity.check_addresses(original.uuid, injection.uuids, "the tasks", "give --uuid")

    results = []
    tasks.sort(key=lambda task: (task.section, task.priority))
    for section, group in groupby(tasks, lambda task: task.section):
        results += _register(image, original, section, list(group))
    stages = [run.name for run in injection.run_stages if add_run_stage(image, run)]
    return {"tasks": results, "run_stages": stages}


def _applies(task: Task, image: Image, original: Original) -> bool:
    return not task.line or bool(select_lines([task.line], image.arch, original.chosen, "a task"))


def _register(image: Image, original: Original, section: SectionName, tasks: list[Task]) -> list[TaskResult]:
    layout = tasks[0].layout
    if other := next((task.layout for task in tasks if task.layout.fields != layout.fields), None):
        raise RewriteError(f"{','.join(section)} cannot hold both {layout.name} and {other.name} records. Choose one.")
    present = read_records(image, section, layout)
    known, added, results = {_identity(image, layout, record) for record in present}, list[Record](), []
    found = original.names.resolve([task.line for task in tasks if task.line])[::-1]
    for task in tasks:
        function = function_of(image, original, task, found.pop() if task.line else [], [*present, *added])
        record = Record({**task.values, **({layout.function.name: function} if layout.function else {})})
        is_new = (key := _identity(image, layout, record)) not in known
        if task.is_deferred:
            _defer(image, task, function, is_new)
        known.add(key)
        added += [record] if is_new else []
        results.append(_result(task, is_new))
    append_records(image, section, layout, added)
    return results


def _identity(image: Image, layout: Layout, record: Record) -> tuple[object, ...]:
    """A task is the same one at another priority."""
    values = [record.values[field.name] for field in layout.fields if field.name != "priority"]
    return tuple(value.now(image) if isinstance(value, Local) else getattr(value, "name", value) for value in values)


def _defer(image: Image, task: Task, function: object, is_new: bool) -> None:
    address = function.now(image) if isinstance(function, Local) else -1
    if address in initializers(image):
        remove_initializer(image, address)
    elif is_new:
        names = [image.describe(address).partition(" ")[2].strip("()") for address in initializers(image)[:8].tolist()]
        listing = f"Choose from: {', '.join(filter(None, names))}." if any(names) else "List them with inspect."
        raise RewriteError(f"{task} is not one of its static initializers. {listing}")


def _result(task: Task, added: bool) -> TaskResult:
    return {"task": str(task), "section": ",".join(task.section), "stage": task.stage, "added": added,
            "deferred": task.is_deferred}  # fmt: skip
