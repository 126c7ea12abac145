"""What `inject` reports."""

from typing import TypedDict

from ...support import shown
from ..declaration import Lines


class TaskResult(TypedDict):
    task: str
    section: str
    stage: str | None
    added: bool
    deferred: bool


class InjectResult(TypedDict):
    tasks: list[TaskResult]
    run_stages: list[str]


def summary(result: InjectResult, verbose: bool) -> Lines:
    for task in result["tasks"]:
        stage = f" for stage {shown(task['stage'])}" if task["stage"] else ""
        verb = "is already in" if not task["added"] else "deferred to" if task["deferred"] else "added to"
        yield "tasks", f"{task['task']} {verb} {task['section']}{stage}"
    yield from (("tasks", f"stage {shown(stage)} now runs before main") for stage in result["run_stages"])
