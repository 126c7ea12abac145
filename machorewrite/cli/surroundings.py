"""Fills in what a command leaves out, from `machorewrite.toml` or from Xcode's build settings."""

import os
from pathlib import Path
from typing import Any

import click

from ..inputs.config import DEFAULT_NAME, Config
from ..passes import PASSES, ApplyOptions


def in_xcode() -> bool:
    return bool(_setting("TARGET_BUILD_DIR", "EXECUTABLE_PATH"))


def completed(options: dict[str, Any]) -> dict[str, Any]:
    """Only what the user typed, so that a flag's default does not override the config."""
    context = click.get_current_context()
    typed = {k: v for k, v in options.items() if context.get_parameter_source(k) != click.core.ParameterSource.DEFAULT}
    typed |= {"binary": options["binary"]}
    nearby = [
        path for folder in (".", os.environ.get("SRCROOT")) if folder and (path := Path(folder, DEFAULT_NAME)).is_file()
    ]
    # A command that names both a binary and its own passes is about something else.
    is_self_contained = typed["binary"] and any(name in typed for kind in PASSES for name in kind.asked_by)
    if "config" in options and "config" not in typed and nearby and not is_self_contained:
        typed["config"] = nearby[0]
    if typed["binary"]:
        return typed
    config = (
        Config.read(Path(found), ApplyOptions) if (found := typed.get("config") or next(iter(nearby), None)) else None
    )
    has_images = typed.get("images") or (config and config.by_image and "config" in options)
    settings: dict[str, Any] = {**config.options, **typed} if config and "config" in options else typed
    dsym = config and config.options.get("dsym")
    if config and config.options.get("verify") and "verify" in options:
        typed["verify"] = True
    if config and config.binary:
        typed["binary"] = config.binary
    elif in_xcode():
        typed["binary"] = _setting("TARGET_BUILD_DIR", "WRAPPER_NAME" if has_images else "EXECUTABLE_PATH")
        dsym = dsym or (None if has_images and typed.get("images") else _xcode_dsym())
    if not typed["binary"]:
        raise click.UsageError(f"Give BINARY, or name it in {DEFAULT_NAME}.")
    # When the binary stays as it is, so must a dSYM that the user did not name.
    is_for_a_copy = settings.get("output") and not settings.get("dsym_output")
    return {"dsym": dsym} | typed if dsym and not is_for_a_copy else typed


def _xcode_dsym() -> Path | None:
    """The settings name one even in builds that make none."""
    path = _setting("DWARF_DSYM_FOLDER_PATH", "DWARF_DSYM_FILE_NAME")
    return path if path and path.exists() and os.environ.get("DEBUG_INFORMATION_FORMAT") != "dwarf" else None


def _setting(folder: str, name: str) -> Path | None:
    return Path(os.environ[folder], os.environ[name]) if os.environ.get(folder) and os.environ.get(name) else None
