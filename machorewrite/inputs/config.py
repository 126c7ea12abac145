"""`machorewrite.toml` (format 1). Its keys are the options of `apply`, and its paths count from its own folder."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..support import shown
from .options import Option, declared
from .toml_table import TomlTable

FORMAT, DEFAULT_NAME = 1, "machorewrite.toml"


@dataclass(frozen=True)
class Config:
    binary: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)
    by_image: dict[str, dict[str, Any]] = field(default_factory=dict)
    per_image: Collection[str] = ()
    """The keys that each image has its own value for."""

    @classmethod
    def read(cls, path: Path, accepted: type) -> Self:
        keys = {name: option for name, option in declared(accepted).items() if option.config}
        per_image = [name for name, option in keys.items() if option.config == "image"]
        table = TomlTable.read(path, FORMAT)
        table.allow(("version", "binary", "image", *keys))
        by_image = {}
        for name, inner in table.named("image").items():
            if misplaced := sorted(inner.entries.keys() & {"version", "binary", *keys} - {*per_image}):
                inner.refuse(f"{misplaced[0]} applies to the whole run. Move it above the first [image.…] line.")
            if rest := next((key for key, value in inner.entries.items() if isinstance(value, dict)), None):
                inner.refuse(f'a name with a dot needs quotes. Write [image."{shown(name)}.{shown(rest)}"].')
            inner.allow(per_image)
            by_image[name] = _options(inner, keys, path.parent)
        binary = _path(table, text, path.parent) if (text := table.get("binary", str)) else None
        return cls(binary, _options(table, keys, path.parent), by_image, per_image)

    def for_image(self, name: str, given: Mapping[str, Any], is_main: bool, is_chosen: bool) -> dict[str, Any]:
        """Passes at the top of the file are the main executable's, and those in `given` are the chosen images'."""
        top, typed = (
            {key: value for key, value in options.items() if is_all or key not in self.per_image}
            for options, is_all in ((self.options, is_main), (given, is_chosen))
        )
        return top | self.by_image[name] | typed


def _options(table: TomlTable, keys: dict[str, Option], folder: Path) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key in table.entries.keys() & keys.keys():
        kind = keys[key].kind
        if keys[key].is_list:
            options[key] = [_path(table, text, folder) if kind is Path else text for text in table.texts(key)]
        else:
            options[key] = _path(table, table.get(key, str) or "", folder) if kind is Path else table.get(key, kind)
    return options


def _path(table: TomlTable, text: str, folder: Path) -> Path:
    if not text or "\0" in text:
        table.refuse(f"{text!r} is not a path. Correct it, or leave the key out.")
    return folder / os.path.expanduser(text)
