"""Turns a caller's options into a job: reads the files that they name, and refuses what cannot be meant."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .errors import RewriteError
from .image.policy import MinimumOS, Version
from .inputs.link_map import LinkMap
from .inputs.order_file import OrderFile
from .inputs.plists import read_plist
from .options import ApplyOptions, StrPath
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
    job = Job(
        name=shown(binary.name),
        archs=tuple(options.get("archs", ())),
        to=options.get("to"),
        min_os=_minimum_os(options.get("min_os")),
        order=OrderFile.read(Path(order)) if order is not None else None,
        pins=OrderFile.read(Path(pin)) if pin is not None else None,
        min_match=options.get("min_match", 0),
        max_pages=options.get("max_pages"),
        maps=tuple(LinkMap.read(Path(path)) for path in options.get("maps", ())),
        signing=_signing(binary, options),
    )
    injects, rebinds = any(map(options.get, _INJECTING)), options.get("rebind")
    if not injects and not rebinds:
        return job
    from .task_options import injection_for, rebinding_for  # It loads both passes.

    return replace(
        job,
        injection=injection_for(options) if injects else None,
        rebinding=rebinding_for(options) if rebinds else None,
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


def _signing(binary: Path, options: ApplyOptions) -> SignRequest | None:
    identifier, entitlements = options.get("identifier"), options.get("entitlements")
    if options.get("sign", True):
        return SignRequest(binary.name, identifier, None if entitlements is None else read_plist(Path(entitlements)))
    if identifier or entitlements:
        raise RewriteError("an identifier or entitlements need a signature. Leave out --no-sign.")
    return None
