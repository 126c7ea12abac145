"""Fills in what a command leaves out, from `machorewrite.toml` or from Xcode's build settings."""

import os
from pathlib import Path
from typing import Any

import click

from ..inputs.config import DEFAULT_NAME, Config
from ..inputs.options import Guessed
from ..passes import PASSES, ApplyOptions


def in_xcode() -> bool:
    return bool(_setting("TARGET_BUILD_DIR", "EXECUTABLE_PATH"))


def is_binary(first: str, is_alone: bool) -> bool:
    """Whether the first argument of `lazy` is BINARY. A source folder often has the name of its framework."""
    if not in_xcode() and not os.path.isfile(DEFAULT_NAME):
        return True
    is_bundle = os.path.isdir(first) and Path(first).suffix
    return not is_alone and not first.startswith("@") and bool(os.path.isfile(first) or is_bundle)


def completed(options: dict[str, Any], only_reads: bool = False) -> dict[str, Any]:
    """Only what the user typed, so that a flag's default does not override the config."""
    context = click.get_current_context()
    typed = {k: v for k, v in options.items() if context.get_parameter_source(k) != click.core.ParameterSource.DEFAULT}
    typed |= {"binary": options["binary"]}
    nearby = [
        path for folder in (".", os.environ.get("SRCROOT")) if folder and (path := Path(folder, DEFAULT_NAME)).is_file()
    ]
    # A command that names both a binary and its own passes is about something else.
    is_self_contained = typed["binary"] and any(name in typed for kind in PASSES for name in kind.asked_by)
    may_find = "config" in options and "config" not in typed and nearby
    # No flag of `inspect` switches a budget off, and a config without one is not about it.
    if may_find and (Config.read(nearby[0], ApplyOptions).has_budget if only_reads else not is_self_contained):
        typed["config"] = nearby[0]
    config = Config()
    # Only `apply` takes its options from a config. Other commands may take the binary from one.
    if found := typed.get("config") or (not typed["binary"] and next(iter(nearby), None)):
        config = Config.read(Path(found), ApplyOptions)
    own = config if "config" in options and not only_reads else Config()
    settings: dict[str, Any] = {**own.options, **typed}
    dsyms = list(typed.get("dsym") or config.options.get("dsym", ()))
    # When the binary stays as it is, so must a dSYM that the user did not name.
    if settings.get("output") and not settings.get("dsym_output") and not settings.get("dsym"):
        dsyms = []
    if config.options.get("verify") and "verify" in options:
        typed["verify"] = True
    typed["binary"] = typed["binary"] or config.binary
    if not typed["binary"] and in_xcode():
        is_lazy = settings.get("lazy") or context.command.name == "lazy"
        is_for_all = is_lazy or settings.get("all_images") or os.path.isdir(settings.get("order") or "")
        has_images = typed.get("images") or own.by_image or is_for_all or (only_reads and config.has_budget)
        typed["binary"] = _setting("TARGET_BUILD_DIR", "WRAPPER_NAME" if has_images else "EXECUTABLE_PATH")
        if is_lazy and not typed["binary"]:  # A command-line tool has no bundle.
            typed["binary"] = _setting("TARGET_BUILD_DIR", "EXECUTABLE_PATH")
        if not (dsyms or typed.get("images")) and (settings.get("dsym_output") or not settings.get("output")):
            dsyms = _xcode_dsym()
    if not typed["binary"]:
        raise click.UsageError(f"Give BINARY, or name it in {DEFAULT_NAME}.")
    if in_xcode() and not settings.get("output"):
        dsyms += [] if settings.get("dsym_output") else xcode_dsym_folder()
        identity = os.environ.get("EXPANDED_CODE_SIGN_IDENTITY")
        if identity and "codesign" in options and "codesign" not in settings and settings.get("sign", True):
            typed["codesign"] = Guessed(identity)
    return typed | {"dsym": dsyms} if dsyms and "dsym" in options else typed


def xcode_dsym_folder() -> list[Guessed]:
    return [Guessed(folder)] if in_xcode() and (folder := os.environ.get("DWARF_DSYM_FOLDER_PATH")) else []


def _xcode_dsym() -> list[Path]:
    """The settings name one even in builds that make none."""
    path = _setting("DWARF_DSYM_FOLDER_PATH", "DWARF_DSYM_FILE_NAME")
    return [path] if path and path.exists() and os.environ.get("DEBUG_INFORMATION_FORMAT") != "dwarf" else []


def _setting(folder: str, name: str) -> Path | None:
    return Path(os.environ[folder], os.environ[name]) if os.environ.get(folder) and os.environ.get(name) else None
