"""A timeline as Chrome trace events, and as a page."""

import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from ...results import TimelineResult
from ...support import shown
from ..page import filled


def chrome_trace(result: TimelineResult) -> bytes:
    return json.dumps({"traceEvents": list(_events(result)), "displayTimeUnit": "ms"}, indent=1).encode() + b"\n"


def _events(result: TimelineResult) -> Iterator[dict[str, Any]]:
    """Each launch is a process that starts at 0, so that they can be compared."""
    for number, launch in enumerate(result["launches"], 1):
        place = {"pid": number, "tid": 1, "ts": 0}
        title = f"Run {number} (process {launch['process']})"
        yield place | {"name": "process_name", "ph": "M", "args": {"name": title}}
        for call in launch["calls"]:
            function = result["functions"][call["function"]]
            details = {"name": function["name"], "image": shown(function["image"]), "stage": function["stage"],
                       "returned": call["returned"]}  # fmt: skip
            yield place | {"name": function["symbol"], "cat": function["kind"], "ph": "X", "tid": call["thread"],
                           "ts": call["start_us"], "dur": call["duration_us"], "args": details}  # fmt: skip
        if launch["main_us"] is not None:
            yield place | {"name": "main", "cat": "main", "ph": "i", "s": "p", "ts": launch["main_us"]}


def waterfall(result: TimelineResult) -> bytes:
    content = {
        "title": shown(PurePath(result["input"]).name),
        "functions": [function | {"image": shown(function["image"])} for function in result["functions"]],
        "launches": result["launches"],
        "warnings": result["warnings"],
    }
    return filled(files(__package__), "waterfall", content)
