"""Record layouts: the C struct that a launcher expects each task to be."""

import re
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from ..support import RewriteError, located, shown
from .toml_table import TomlTable, advice

SectionName: TypeAlias = tuple[str, str]
FUNCTION, STRING = "function", "string"
CODES = {FUNCTION: "Q", STRING: "Q", "bool": "?", "u8": "B", "u16": "H", "u32": "I", "u64": "Q",
         "i8": "b", "i16": "h", "i32": "i", "i64": "q"}  # fmt: skip
_MOST_FIELDS = 256
_TASK_KEYS = ("symbol", "address", "asm", "defer", "from", "arch", "layout", "section")


class Field(NamedTuple):
    name: str
    type: str
    default: str | int | None = None


@dataclass(frozen=True)
class Layout:
    name: str
    section: SectionName
    fields: tuple[Field, ...]

    @cached_property
    def offsets(self) -> list[int]:
        """Of each field, and then of the next record."""
        offsets, end, sizes = [], 0, [struct.calcsize(CODES[field.type]) for field in self.fields]
        for size in sizes:
            offsets.append(end + -end % size)
            end = offsets[-1] + size
        return [*offsets, end + -end % max(sizes)]

    @property
    def size(self) -> int:
        return self.offsets[-1]

    def field(self, name: str) -> Field | None:
        return next((field for field in self.fields if field.name == name), None)

    def offset(self, field: Field) -> int:
        return self.offsets[self.fields.index(field)]

    @property
    def function(self) -> Field | None:
        return next((field for field in self.fields if field.type == FUNCTION), None)


_CALL, _STAGE = Field("function", FUNCTION), Field("stage", STRING)
BUILT_IN = {
    layout.name: layout
    for layout in (
        Layout("pointer", ("__DATA", "__startup"), (_CALL,)),
        Layout("staged", ("__DATA", "__startup_tasks"), (_STAGE, _CALL)),
        Layout("beehive", ("__DATA", "BeehiveMods"), (Field("class", STRING),)),
        Layout("beehive-service", ("__DATA", "BeehiveServices"), (Field("service", STRING),)),
        Layout("gaia", ("__DATA", "__GAIA__SECTION"),
               (Field("type", "u64", 1), Field("repeatable", "bool", False), _STAGE, _CALL)),
    )
}  # fmt: skip


def layout_named(name: str, layouts: dict[str, Layout]) -> Layout:
    if layout := layouts.get(name) or BUILT_IN.get(name.strip().lower()):
        return layout
    raise RewriteError(f"there is no layout {shown(name)}. {advice(name, layouts | BUILT_IN)}")


def parse_section(text: str) -> SectionName:
    """Also takes the attribute's spelling, whose type and attributes are of no use here."""
    parts = [part.strip() for part in text.strip().strip('"').split(",")]
    is_regular = parts[2:3] in ([], ["regular"])
    if len(parts) < 2 or not is_regular or not all(re.fullmatch(r"[!-~]{1,16}", part) for part in parts[:2]):
        raise RewriteError(f"{text!r} is not a section. Write it like __DATA,__startup, with at most 16 letters each.")
    return parts[0], parts[1]


def read_layout(name: str, table: TomlTable) -> Layout:
    table.allow(("section", "fields"))
    fields = tuple(map(_read_field, table.array("fields")))
    if not (section := table.get("section", str)) or not 0 < len(fields) <= _MOST_FIELDS:
        table.refuse(f"a layout needs a section and 1 to {_MOST_FIELDS} fields. Add them.")
    if len({field.name for field in fields}) < len(fields) or sum(field.type == FUNCTION for field in fields) > 1:
        table.refuse("two fields have one name, or are both functions. Change one.")
    if not any(field.type in (FUNCTION, STRING) for field in fields):
        table.refuse("a record needs a function or a string. Add such a field.")
    for field in fields:
        if field.type != FUNCTION and (field.name in _TASK_KEYS or (field.name, field.type) == ("priority", STRING)):
            table.refuse(f"{field.name} means something else in a task. Rename that field.")
    with located(table.place):
        return Layout(name, parse_section(section), fields)


def field_value(table: TomlTable, key: str, field: Field) -> str | int | None:
    if field.type == STRING:
        return table.get(key, str)
    value = table.get(key, bool if field.type == "bool" else int)
    try:
        struct.pack(CODES[field.type], value or 0)
    except struct.error:
        table.refuse(f"{key} does not fit in {field.type}. Choose a smaller number.")
    return value


def _read_field(table: TomlTable) -> Field:
    table.allow(("name", "type", "value"))
    name, kind = table.get("name", str), table.get("type", str) or ""
    if not name or kind not in CODES:
        table.refuse(f"a field needs a name and a known type. {advice(kind, CODES)}")
    return Field(name, kind, None if kind == FUNCTION else field_value(table, "value", Field(name, kind)))
