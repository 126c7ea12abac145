"""Startup tasks, from the command line or from a task file (format 1)."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from ..support import RewriteError, located, shown
from .files import name_bytes
from .layouts import FUNCTION, STRING, Layout, SectionName, field_value, layout_named, parse_section, read_layout
from .order_file import Line, parse_line
from .toml_table import TomlTable

FORMAT = 1
_ARCHS = ("arm64", "arm64e", "x86_64", "x86_64h")
_LONGEST_TEXT = 4000
_SOURCES = ("symbol", "address", "asm", "defer")
_METHOD = re.compile(rb"([+-]?)\s*\[\s*([^\s()\[\]]+)\s*(?:\(\s*([^\s()]*)\s*\))?\s*([^\s()\[\]]*)\s*\]")


class Defaults(NamedTuple):
    """What applies to a task that does not say otherwise."""

    stage: str | None = None
    layout: str | None = None
    section: str | None = None
    library: str | None = None


@dataclass(frozen=True)
class Task:
    layout: Layout
    section: SectionName
    values: Mapping[str, str | int]
    """Every field but the function."""
    line: Line | None = None
    library: str | None = None
    """Where `line` is imported from."""
    assembly: Mapping[str, str] = field(default_factory=dict)
    """By architecture. The empty key stands for any."""
    is_deferred: bool = False
    priority: int = 0
    arch: str = ""
    """The only CPU that a snippet is for."""

    @property
    def stage(self) -> str | None:
        return None if (stage := self.values.get("stage")) is None else str(stage)

    @property
    def defers_load(self) -> bool:
        return self.is_deferred and bool(self.line and _METHOD.fullmatch(self.line.name))

    def __str__(self) -> str:
        return str(self.line or ("assembly" if self.assembly else shown(" ".join(map(str, self.values.values())))))


@dataclass(frozen=True)
class TaskFile:
    tasks: list[Task]
    layouts: dict[str, Layout]
    uuids: frozenset[UUID]


def layout_for(defaults: Defaults, layouts: dict[str, Layout]) -> tuple[Layout, SectionName]:
    layout = layout_named(defaults.layout or ("pointer" if defaults.stage is None else "staged"), layouts)
    return layout, parse_section(defaults.section) if defaults.section else layout.section


def task_from_text(text: str, defaults: Defaults, layouts: dict[str, Layout], is_deferred: bool = False) -> Task:
    """Where the layout has no function, the text is the record's string."""
    layout, _ = layout_for(defaults, layouts)
    key = "defer" if is_deferred else "symbol"
    if not layout.function and not is_deferred:
        key = min((field.name for field in layout.fields if field.type == STRING), key=lambda name: name == "stage")
    return _read_task(TomlTable("--defer" if is_deferred else "--task", {key: text}), defaults, layouts)


def read_task_file(path: Path, defaults: Defaults) -> TaskFile:
    table = TomlTable.read(path, FORMAT)
    table.allow(("version", "uuid", "stage", "layout", "section", "layouts", "task"))
    layouts = {name: read_layout(name, inner) for name, inner in table.named("layouts").items()}
    tasks = [_read_task(inner, _overridden(defaults, table), layouts) for inner in table.array("task")]
    if not tasks and not layouts:
        table.refuse("it lists no task. Start each with [[task]].")
    with located(table.place):
        return TaskFile(tasks, layouts, frozenset(map(parse_uuid, table.texts("uuid"))))


def parse_uuid(text: str) -> UUID:
    try:
        return UUID(text.strip())
    except ValueError as error:
        raise RewriteError(f"{text!r} is not a UUID. Copy it from dwarfdump --uuid.") from error


def _overridden(defaults: Defaults, table: TomlTable) -> Defaults:
    # A stage that is a number is an ordinary field.
    stage = None if type(table.entries.get("stage")) is int and "task" not in table.entries else table.get("stage", str)
    own = [stage, *(table.get(key, str) for key in ("layout", "section", "from"))]
    return Defaults(*(default if value is None else value for value, default in zip(own, defaults)))


def _read_task(table: TomlTable, defaults: Defaults, layouts: dict[str, Layout]) -> Task:
    defaults = _overridden(defaults, table)
    with located(table.place):
        layout, section = layout_for(defaults, layouts)
    plain = [field for field in layout.fields if field.type != FUNCTION]
    sources = (*_SOURCES, "from", "arch") if layout.function else ()
    table.allow(("stage", "layout", "section", "priority", *sources, *(field.name for field in plain)))
    stage = layout.field("stage")
    if defaults.stage is not None and not (stage and stage.type == STRING):
        table.refuse(f"the {layout.name} layout has no stage name. Leave out the stage, or choose another layout.")
    if not (stage and stage.type != STRING):
        table.get("stage", str)
    values: dict[str, str | int] = {}
    for each in plain:
        value = defaults.stage if each is stage and each.type == STRING else field_value(table, each.name, each)
        value = each.default if value is None else value
        if each.type == STRING and (value is None or not str(value).strip() or "\0" in str(value)):
            table.refuse(f"the {layout.name} layout needs a {shown(each.name)}. Give one.")
        if len(name_bytes(str(value))) > _LONGEST_TEXT:
            table.refuse(f"{shown(each.name)} is longer than {_LONGEST_TEXT:,} bytes. Shorten it.")
        values[each.name] = _service(table, str(value)) if layout.name == "beehive-service" else value or 0
    task = Task(layout, section, values, priority=int(values.get("priority", table.get("priority", int) or 0)))
    return _with_function(task, table, defaults.library) if layout.function else task


def _with_function(task: Task, table: TomlTable, library: str | None) -> Task:
    if len(given := [key for key in _SOURCES if key in table.entries]) != 1:
        table.refuse(f"give exactly one of {', '.join(_SOURCES)}.")
    key, value, arch = given[0], table.entries[given[0]], table.get("arch", str) or ""
    if arch not in ("", *_ARCHS):
        table.refuse(f"arch must be one of {', '.join(_ARCHS)}.")
    if key == "asm":
        by_arch = TomlTable(table.place, value if isinstance(value, dict) else {arch: value})
        by_arch.allow(("", *_ARCHS))
        if not by_arch.entries or not all((by_arch.get(name, str) or "").strip() for name in by_arch.entries):
            table.refuse("asm is empty. Give some instructions.")
        return replace(task, arch=arch, assembly={name: by_arch.get(name, str) or "" for name in by_arch.entries})
    line = parse_line((hex(value) if key == "address" and type(value) is int else table.get(key, str) or "").strip())
    if not line.name or (key == "address" and line.address is None):
        table.refuse(f"{key} must be a function's {'0x address' if key == 'address' else 'name'}.")
    if key == "defer" and task.stage is None:
        table.refuse("what is deferred needs a stage to run in. Give --stage.")
    if key == "defer" and (method := _METHOD.fullmatch(line.name)):
        sign, owner, category, selector = method.groups()
        category = b"" if category is None else b"(%s)" % category
        line = line._replace(name=b"%s[%s%s %s]" % (sign or b"+", owner, category, selector))
    library = library if key == "symbol" and line.address is None else None
    return replace(task, line=line._replace(arch=arch or line.arch), library=library, is_deferred=key == "defer")


def _service(table: TomlTable, text: str) -> str:
    """Spelled exactly as BeeHive's macro spells it."""
    protocol, _, implementation = (part.strip() for part in text.partition("="))
    if text.lstrip().startswith("{"):
        return text
    if not protocol.isidentifier() or not implementation.replace(".", "_").isidentifier():
        table.refuse(f"{text!r} is not a service. Write it like Protocol=Class.")
    return f'{{ "{protocol}" : "{implementation}"}}'


def uuids_of(text: str | None) -> frozenset[UUID]:
    return frozenset([parse_uuid(text)] if text else [])
