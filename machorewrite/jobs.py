"""Turns a caller's options into a job: reads the files that they name, and refuses what cannot be meant."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from uuid import UUID

from .errors import RewriteError
from .image.policy import Version
from .inputs.files import name_bytes
from .inputs.link_map import LinkMap
from .inputs.order_file import OrderFile, parse_line
from .inputs.plists import read_plist
from .inputs.tasks import Defaults, TaskFile, layout_for, parse_uuid, read_task_file, task_from_text
from .options import ApplyOptions, StrPath
from .passes.inject import Injection, RunStage
from .passes.minimum_os import MinimumOS
from .passes.rebind import Rebinding
from .passes.sign import SignRequest
from .pipeline import Job
from .text import shown

_INJECTING = ("tasks", "task_file", "defer", "run_stages")
_NEEDS = {
    "min_os": ("to",), "pin": ("order",), "min_match": ("order",), "dsym_output": ("dsym",),
    "section": _INJECTING, "stage": _INJECTING, "layout": _INJECTING,
    "uuid": (*_INJECTING, "rebind"), "library": (*_INJECTING, "rebind"),
}  # fmt: skip
_LARGEST = {"min_match": 100, "fault_cost": 1000, "max_pages": 1_000_000}
_FILES = ("output", "order", "pin", "config", "task_file", "entitlements", "dsym", "dsym_output")
_FLAGS = {"tasks": "--task", "library": "--from"}


def job_for(binary: Path, options: ApplyOptions) -> Job:
    check_numbers(options)
    for option, needed in _NEEDS.items():
        if options.get(option) and not any(map(options.get, needed)):
            raise RewriteError(f"{_flag(option)} does nothing without {_flag(needed[0])}. Give both, or neither.")
    if options.get("to") not in (None, "chained", "opcodes"):
        raise RewriteError(f"{options['to']!r} is not a fixup form. Choose chained or opcodes.")
    order, pin = options.get("order"), options.get("pin")
    uuids = frozenset([parse_uuid(uuid)] if (uuid := options.get("uuid")) else [])
    return Job(
        name=shown(binary.name),
        archs=tuple(options.get("archs", ())),
        to=options.get("to"),
        min_os=_minimum_os(options.get("min_os")),
        order=OrderFile.read(Path(order)) if order is not None else None,
        pins=OrderFile.read(Path(pin)) if pin is not None else None,
        min_match=options.get("min_match", 0),
        max_pages=options.get("max_pages"),
        injection=_injection(options, uuids) if any(map(options.get, _INJECTING)) else None,
        rebinding=_rebinding(pairs, options.get("library"), uuids) if (pairs := options.get("rebind")) else None,
        maps=tuple(LinkMap.read(Path(path)) for path in options.get("maps", ())),
        signing=_signing(binary, options),
    )


def check_numbers(options: Mapping[str, Any]) -> None:
    """The command line checks ranges, but a config file and the API do not pass through it."""
    for option, most in _LARGEST.items():
        if (value := options.get(option)) is not None and not 0 <= value <= most:
            raise RewriteError(f"{_flag(option)} cannot be {value}. Give a number from 0 to {most:,}.")
    if options.get("max_pages") is not None and not options.get("order"):
        raise RewriteError("--max-pages counts the pages of an order file's functions. Give --order too.")


def named_inputs(options: Mapping[str, Any]) -> list[StrPath | None]:
    """The files that a report must not replace."""
    return [*map(options.get, _FILES), *options.get("maps", ())]


def _flag(option: str) -> str:
    return _FLAGS.get(option, "--" + option.replace("_", "-"))


def _minimum_os(text: str | None) -> MinimumOS:
    return None if text is None else "keep" if text == "keep" else Version.parse(text)


def _injection(options: ApplyOptions, uuids: frozenset[UUID]) -> Injection:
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


def _rebinding(texts: Sequence[str], library: str | None, uuids: frozenset[UUID]) -> Rebinding:
    pairs = []
    for text in dict.fromkeys(texts):
        old, _, new = (part.strip() for part in text.partition("="))
        if not old or not new:
            raise RewriteError(f"{text!r} is not a rebinding. Write it like _malloc=_counting_malloc.")
        pairs.append((name_bytes(old), parse_line(new)))
    return Rebinding(pairs, library, uuids)


def _signing(binary: Path, options: ApplyOptions) -> SignRequest | None:
    identifier, entitlements = options.get("identifier"), options.get("entitlements")
    if options.get("sign", True):
        return SignRequest(binary.name, identifier, None if entitlements is None else read_plist(Path(entitlements)))
    if identifier or entitlements:
        raise RewriteError("an identifier or entitlements need a signature. Leave out --no-sign.")
    return None
