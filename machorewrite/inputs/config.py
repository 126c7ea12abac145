"""`machorewrite.toml` (format 1). Its keys are the options of `apply`, and its paths count from its own folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

from ..options import ApplyOptions
from ..text import shown
from .toml_table import TomlTable

FORMAT, DEFAULT_NAME = 1, "machorewrite.toml"
_PER_IMAGE: dict[str, Any] = {
    "order": Path, "pin": Path, "min_match": float, "max_pages": int, "maps": [Path],
    "tasks": [str], "task_file": Path, "defer": [str], "stage": str, "run_stages": [str], "layout": str, "section": str,
    "rebind": [str], "library": str, "uuid": str, "identifier": str, "entitlements": Path,
}  # fmt: skip
_GENERAL: dict[str, Any] = {
    "output": Path, "to": str, "min_os": str, "archs": [str], "sign": bool, "strict": bool, "verify": bool,
    "dsym": Path, "dsym_output": Path, "address_map": Path, "html": Path, "fault_cost": float,
}  # fmt: skip


@dataclass(frozen=True)
class Config:
    binary: Path | None
    options: ApplyOptions
    by_image: dict[str, ApplyOptions]

    @classmethod
    def read(cls, path: Path) -> Self:
        table = TomlTable.read(path, FORMAT)
        table.allow(("version", "binary", "image", *_GENERAL, *_PER_IMAGE))
        by_image = {}
        for name, inner in table.named("image").items():
            if misplaced := sorted(inner.entries.keys() & {"version", "binary", *_GENERAL}):
                inner.refuse(f"{misplaced[0]} applies to the whole run. Move it above the first [image.…] line.")
            if rest := next((key for key, value in inner.entries.items() if isinstance(value, dict)), None):
                inner.refuse(f'a name with a dot needs quotes. Write [image."{shown(name)}.{shown(rest)}"].')
            inner.allow(_PER_IMAGE)
            by_image[name] = _options(inner, _PER_IMAGE, path.parent)
        binary = table.get("binary", str)
        return cls(
            _path(table, binary, path.parent) if binary else None,
            _options(table, _GENERAL | _PER_IMAGE, path.parent),
            by_image,
        )

    def for_image(self, name: str, given: ApplyOptions, is_main: bool, is_chosen: bool) -> ApplyOptions:
        """Passes at the top of the file are the main executable's, and those in `given` are the chosen images'."""
        return (
            (self.options if is_main else _general(self.options))
            | self.by_image[name]
            | (given if is_chosen else _general(given))
        )


def _general(options: ApplyOptions) -> ApplyOptions:
    return cast(ApplyOptions, {key: value for key, value in options.items() if key not in _PER_IMAGE})


def _options(table: TomlTable, kinds: dict[str, Any], folder: Path) -> ApplyOptions:
    options: dict[str, object] = {}
    for key in table.entries.keys() & kinds.keys():
        if isinstance(kind := kinds[key], list):
            options[key] = [_path(table, text, folder) if kind == [Path] else text for text in table.texts(key)]
        else:
            options[key] = _path(table, table.get(key, str) or "", folder) if kind is Path else table.get(key, kind)
    return cast(ApplyOptions, options)


def _path(table: TomlTable, text: str, folder: Path) -> Path:
    if not text or "\0" in text:
        table.refuse(f"{text!r} is not a path. Correct it, or leave the key out.")
    return folder / os.path.expanduser(text)
