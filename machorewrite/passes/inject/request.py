"""Turns the options that name tasks and stages into one injection."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

from ...image import identity
from ...inputs.files import name_bytes
from ...inputs.tasks import Defaults, Task, TaskFile, layout_for, read_task_file, task_from_text, uuids_of
from ...support import RewriteError
from .stages import RunStage


@dataclass(frozen=True)
class Injection:
    tasks: list[Task]
    run_stages: list[RunStage]
    uuids: frozenset[UUID]
    """The builds that any addresses belong to."""

    @property
    def digest(self) -> bytes:
        # Released UUIDs hold digests of this text. It ends a line at `needs_hint`: later fields are only for orders.
        text = re.sub(r"(needs_hint=False), fingerprint=[^)]*", r"\1", repr((self.tasks, self.run_stages)))
        return identity.tasks_digest([text.encode()])


def injection_for(options: Mapping[str, Any]) -> Injection:
    uuids = uuids_of(options.get("uuid"))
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
