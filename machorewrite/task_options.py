"""Turns the options that name functions into an injection or a rebinding."""

from pathlib import Path
from uuid import UUID

from .errors import RewriteError
from .inputs.files import name_bytes
from .inputs.order_file import parse_line
from .inputs.tasks import Defaults, TaskFile, layout_for, parse_uuid, read_task_file, task_from_text
from .options import ApplyOptions
from .passes.inject import Injection, RunStage
from .passes.rebind import Rebinding


def injection_for(options: ApplyOptions) -> Injection:
    uuids = _uuids(options)
    stages = list(dict.fromkeys(options.get("run_stages", ())))
    if not all(name.strip() and "\0" not in name for name in stages):
        raise RewriteError("--run-stage needs a stage's name. Give one.")
    defaults = Defaults(options.get("stage"), options.get("layout"), options.get("section"), options.get("library"))
    if defaults.stage is None and len(stages) == 1 and defaults.layout in (None, "staged"):
        defaults = defaults._replace(stage=stages[0])
    path = options.get("task_file")
    file = (
        read_task_file(Path(path), defaults._replace(stage=options.get("stage"))) if path else TaskFile([], {}, uuids)
    )
    tasks = file.tasks + [task_from_text(text, defaults, file.layouts) for text in options.get("tasks", ())]
    tasks += [task_from_text(text, defaults, file.layouts, is_deferred=True) for text in options.get("defer", ())]
    replaced = {name_bytes(text.partition("=")[0].strip()).lstrip(b"_") for text in options.get("rebind", ())}
    if both := next((task for task in tasks if task.line and task.line.name.lstrip(b"_") in replaced), None):
        raise RewriteError(f"{both} is both a task and rebound. Make its replacement the task.")
    runs = []
    for name in stages:
        homes = [(task.layout, task.section) for task in tasks if task.stage == name]
        homes = homes or [layout_for(defaults._replace(stage=name), file.layouts)]
        runs += [RunStage(name, *home) for home in dict.fromkeys(homes)]
    return Injection(tasks, runs, uuids | file.uuids)


def rebinding_for(options: ApplyOptions) -> Rebinding:
    pairs = []
    for text in dict.fromkeys(options["rebind"]):
        old, _, new = (part.strip() for part in text.partition("="))
        if not old or not new:
            raise RewriteError(f"{text!r} is not a rebinding. Write it like _malloc=_counting_malloc.")
        pairs.append((name_bytes(old), parse_line(new)))
    return Rebinding(pairs, options.get("library"), _uuids(options))


def _uuids(options: ApplyOptions) -> frozenset[UUID]:
    return frozenset([parse_uuid(uuid)] if (uuid := options.get("uuid")) else [])
