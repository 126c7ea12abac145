"""Registers startup tasks: records at the end of a data section, which the app's launcher reads."""

from itertools import groupby

from ...edit.initializers import remove_initializer
from ...image import identity
from ...image.imports import import_named
from ...image.model import Image
from ...inputs.layouts import Layout, SectionName
from ...inputs.order_file import FAMILY, select_lines
from ...inputs.tasks import Task
from ...macho.fixups.table import Import
from ...metadata import deferred
from ...metadata.initializers import initializers
from ...support import RewriteError
from ...symbols.names import Original
from ...symbols.targets import bodies_behind
from .functions import function_of, local_functions
from .loads import Loads, refuse_unbracketed
from .records import STRINGS, Local, Record, Value, append_records, read_records
from .request import Injection
from .result import InjectResult, TaskResult
from .snippets import Snippets
from .stages import STAGE_LIST, add_run_stage

_OWN_SECTIONS = (STRINGS, STAGE_LIST[1], deferred.SECTION[1])


def inject(image: Image, original: Original, injection: Injection) -> InjectResult:
    tasks = [task for task in injection.tasks if _applies(task, image, original)]
    by_address = any(task.line and task.line.address is not None for task in tasks)
    history = identity.history_of(original.uuid)
    # Addresses and link maps went stale when an earlier run of this very job moved the code.
    is_repeat = bool(history and history.tasks == injection.digest and (by_address or original.names.has_map))
    if is_repeat and original.uuid not in injection.uuids and all(_has_like(image, task) for task in tasks):
        return {"tasks": [_result(task, False) for task in tasks], "run_stages": []}
    if by_address:
        identity.check_addresses(original.uuid, injection.uuids, "the tasks", "give --uuid")
    if own := next((task.section for task in tasks if task.section[1] in _OWN_SECTIONS), None):
        raise RewriteError(f"{','.join(own)} is machorewrite's own section. Choose another.")

    results, snippets, loads = [], Snippets(image, original, tasks), Loads(image, original, tasks)
    tasks = loads.in_order(sorted(tasks, key=lambda task: (task.section, task.priority)))
    loads.gate(tasks)
    for section, group in groupby(tasks, lambda task: task.section):
        results += _register(image, original, section, list(group), snippets, loads)
    stages = [run.name for run in injection.run_stages if add_run_stage(image, run)]
    return {"tasks": results, "run_stages": stages}


def _applies(task: Task, image: Image, original: Original) -> bool:
    if task.arch and task.arch not in (image.arch, FAMILY.get(image.arch)):
        return False
    return not task.line or bool(select_lines([task.line], image.arch, original.chosen, "a task"))


def _has_like(image: Image, task: Task) -> bool:
    """Whether a record agrees in all but the function. It backs up the digest, which is short."""
    wanted = {name: value for name, value in task.values.items() if name != "priority"}.items()
    return any(wanted <= record.values.items() for record in read_records(image, task.section, task.layout))


def _register(
    image: Image, original: Original, section: SectionName, tasks: list[Task], snippets: Snippets, loads: Loads
) -> list[TaskResult]:
    layout = tasks[0].layout
    if other := next((task.layout for task in tasks if task.layout.fields != layout.fields), None):
        raise RewriteError(f"{','.join(section)} cannot hold both {layout.name} and {other.name} records. Choose one.")
    present, wanted = read_records(image, section, layout), list[Record]()
    found = original.names.resolve([task.line for task in tasks if task.line and not task.defers_load])[::-1]
    made = snippets.functions(tasks, local_functions(image, present))[::-1]
    for task in tasks:
        if task.defers_load:
            wanted.append(Record(task.values))
            continue
        if task.is_deferred and task.line and not found[-1]:
            refuse_unbracketed(image, task.line, None)
        function = made.pop() if task.assembly else function_of(image, original, task, found.pop() if task.line else [])
        wanted.append(Record({**task.values, **({layout.function.name: function} if layout.function else {})}))
        if isinstance(function, Import) and function.weak:
            image.warnings.append(f"{task} is a weak import, so its record is null wherever it is missing. "
                                  "Have the launcher check for that.")  # fmt: skip

    # Only now are addresses comparable: finding a function may have shifted the image.
    bodies = bodies_behind(image, original, local_functions(image, present))
    known = {_identity(image, layout, record, behind) for record in present for behind in ({}, bodies)}
    added, results = list[Record](), []
    for task, record in zip(tasks, wanted):
        if task.defers_load and layout.function:
            replays = loads.take(task)
            added += [Record({**record.values, layout.function.name: replay}) for replay in replays]
            results.append(_result(task, bool(replays)))
            continue
        is_new = (key := _identity(image, layout, record, {})) not in known
        if task.is_deferred:
            _defer(image, original, task, next(iter(local_functions(image, [record])), -1), is_new)
        known.add(key)
        added += [record] if is_new else []
        results.append(_result(task, is_new))
    append_records(image, section, layout, added)
    return results


def _identity(image: Image, layout: Layout, record: Record, bodies: dict[int, int]) -> tuple[object, ...]:
    """A task is the same one at another priority."""

    def comparable(value: Value) -> object:
        if isinstance(value, Local):
            return bodies.get(address := value.now(image), address)
        if isinstance(value, Import):
            # Two libraries may export one name. A search by name alone means the one that the image links.
            entry = value if value.ordinal > 0 else import_named(image, value.name) or value
            return value.name, entry.ordinal
        return value

    return tuple(comparable(record.values[field.name]) for field in layout.fields if field.name != "priority")


def _defer(image: Image, original: Original, task: Task, function: int, is_new: bool) -> None:
    entries = initializers(image).tolist()
    bodies = bodies_behind(image, original, entries)
    matches = {entry for entry in entries if function in (entry, bodies.get(entry))}
    for entry in matches:
        remove_initializer(image, entry)
    if is_new and not matches and task.line:
        refuse_unbracketed(image, task.line, function)
        names = [image.describe(bodies.get(entry, entry)).partition(" ")[2].strip("()") for entry in entries[:8]]
        listing = f"Choose from: {', '.join(filter(None, names))}." if any(names) else "List them with inspect."
        raise RewriteError(f"{task} is not one of its static initializers. {listing}")


def _result(task: Task, added: bool) -> TaskResult:
    return {"task": str(task), "section": ",".join(task.section), "stage": task.stage, "added": added,
            "deferred": task.is_deferred}  # fmt: skip
