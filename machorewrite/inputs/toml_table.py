"""TOML files, read so that a wrong key or type is an error that says where it is and what was meant."""

from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ..support import RewriteError, shown, some
from ..support.records import record
from .files import lines_of, read_text

Value = TypeVar("Value")
_LARGEST_TOML = 16 << 20
_KINDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false",
          list: "a list", dict: "a table"}  # fmt: skip


@record
class TomlTable:
    place: str
    entries: dict[str, Any]

    @classmethod
    def read(cls, path: Path, version: int) -> "TomlTable":
        """A file that states no version is version 1."""
        import tomllib  # Most runs read no TOML.

        try:
            table = cls(shown(path.name), tomllib.loads("\n".join(lines_of(read_text(path, _LARGEST_TOML)))))
        except (ValueError, RecursionError) as error:
            raise RewriteError(f"{shown(path.name)} is not valid TOML: {shown(str(error))}. Correct it.") from error
        if not 1 <= (table.get("version", int) or 1) <= version:
            table.refuse(
                f"it is version {table.entries['version']}, and {version} is the newest known. Upgrade machorewrite."
            )
        return table

    def refuse(self, problem: str) -> NoReturn:
        raise RewriteError(f"{self.place}: {problem}")

    def allow(self, keys: Collection[str]) -> None:
        for key in (key for key in self.entries if key not in keys):
            self.refuse(f"unknown key {shown(key)}. {advice(key, keys)}")

    def get(self, key: str, kind: type[Value]) -> Value | None:
        value: Any = self.entries.get(key)
        if value is not None and type(value) not in ((int, float) if kind is float else (kind,)):
            self.refuse(f"{key} must be {_KINDS[kind]}.")
        return value

    def texts(self, key: str) -> list[str]:
        """One value stands for a list of one."""
        value = self.entries.get(key, [])
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in values):
            self.refuse(f"{key} must be a list of texts in quotes.")
        return values

    def array(self, key: str) -> list["TomlTable"]:
        value = self.entries.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, dict) for item in items):
            self.refuse(f"{key} must be a list of tables. Start each with [[{key}]].")
        return [TomlTable(f"{self.place}, {key} {number}", item) for number, item in enumerate(items, 1)]

    def named(self, key: str) -> dict[str, "TomlTable"]:
        outer = TomlTable(f"{self.place}, {key}", self.get(key, dict) or {})
        return {name: TomlTable(f"{outer.place}.{shown(name)}", outer.get(name, dict) or {}) for name in outer.entries}


def advice(word: str, choices: Collection[str]) -> str:
    near = get_close_matches(word, list(choices), 1)
    return f"Did you mean {shown(near[0])}?" if near else f"Choose from: {some(sorted(map(shown, choices)), 24)}."
