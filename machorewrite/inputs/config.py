"""`machorewrite.toml` (format 1). Its keys are the options of `apply`, and its paths count from its own folder."""

import os
from collections.abc import Collection, Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, Self

from ..support import shown
from ..support.records import record
from .options import Option, declared
from .toml_table import TomlTable

FORMAT, DEFAULT_NAME = 1, "machorewrite.toml"
IMAGE_CAPS = ("size", "fixups", "without_page_in", "dirty_pages", "initializers", "load_methods", "weak_lookups",
              "startup_pages")  # fmt: skip


@record
class Config:
    binary: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)
    by_image: dict[str, dict[str, Any]] = field(default_factory=dict)
    per_image: Collection[str] = ()
    """The keys that each image has its own value for."""
    budget: dict[str, int] = field(default_factory=dict)
    """Caps on the totals of a launch, which `inspect` checks."""
    image_budgets: dict[str, dict[str, int]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, accepted: type) -> Self:
        keys = {name: option for name, option in declared(accepted).items() if option.config}
        per_image = [name for name, option in keys.items() if option.config == "image"]
        table = TomlTable.read(path, FORMAT)
        table.allow(("version", "binary", "image", "budget", *keys))
        by_image, budgets = {}, {}
        for name, inner in table.named("image").items():
            if "budget" in inner.entries:
                budgets[name] = _caps(inner, IMAGE_CAPS)
                del inner.entries["budget"]
                if not inner.entries:
                    continue  # A budget alone must not change what is rewritten.
            if misplaced := sorted(inner.entries.keys() & {"version", "binary", *keys} - {*per_image}):
                inner.refuse(f"{misplaced[0]} applies to the whole run. Move it above the first [image.…] line.")
            if rest := next((key for key, value in inner.entries.items() if isinstance(value, dict)), None):
                inner.refuse(f'a name with a dot needs quotes. Write [image."{shown(name)}.{shown(rest)}"].')
            inner.allow(per_image)
            by_image[name] = _options(inner, keys, path.parent)
        binary = _path(table, text, path.parent) if (text := table.get("binary", str)) else None
        budget = _caps(table, ("images", *IMAGE_CAPS))
        return cls(binary, _options(table, keys, path.parent), by_image, per_image, budget, budgets)

    @property
    def has_budget(self) -> bool:
        return bool(self.budget or self.image_budgets)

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


def _caps(outer: TomlTable, keys: Collection[str]) -> dict[str, int]:
    table = TomlTable(f"{outer.place}, budget", outer.get("budget", dict) or {})
    table.allow(keys)
    for key in table.entries:
        if (table.get(key, int) or 0) < 0:
            table.refuse(f"{key} cannot be negative. Give 0 or more.")
    return table.entries


def _path(table: TomlTable, text: str, folder: Path) -> Path:
    if not text or "\0" in text:
        table.refuse(f"{text!r} is not a path. Correct it, or leave the key out.")
    return folder / os.path.expanduser(text)
