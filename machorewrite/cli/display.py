"""Prints results, warnings and refusals, and sets the exit status."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import click

from ..errors import RewriteError
from ..results import JSON_VERSION, Checked, RewriteResult
from ..text import shown
from .progress_bar import progress_bar
from .summary import summary
from .surroundings import completed, in_xcode
from .tuning import warm_heap

_FAULTS_SHOWN = 5
_HEAP_TO_REORDER = 5
"""In multiples of the file's size. Other jobs are over too soon to gain from a warm heap."""


@dataclass(frozen=True)
class Display:
    as_json: bool
    quiet: bool
    verbose: bool

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        return cls(options.pop("as_json"), options.pop("quiet"), options.pop("verbose"))

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with progress_bar(wanted=not self.quiet):
                yield
        except (RewriteError, OSError, MemoryError) as error:
            message = str(error)
            if not isinstance(error, RewriteError):
                message = f"{shown(message) or 'out of memory'}. Check the paths, and the free memory and disk space."
            if self.as_json:
                click.echo(json.dumps({"version": JSON_VERSION, "error": message}, indent=2))
            complain("error", message)
            sys.exit(1)

    def show(self, result: Mapping[str, Any], lines: Iterable[str]) -> None:
        if self.as_json:
            click.echo(json.dumps(result, indent=2))
        elif not self.quiet:
            for line in lines:
                click.echo(line)
        for warning in result.get("warnings", ()):
            complain("warning", warning)

    def show_faults(self, item: Checked) -> None:
        faults = item["faults"] if self.verbose else item["faults"][:_FAULTS_SHOWN]
        for fault in faults:
            complain("error", f"{place_of(item)}: {fault}")
        if hidden := len(item["faults"]) - len(faults):
            complain("error", f"{place_of(item)}: and {hidden:,} more. Give -v to list them.")


def place_of(item: Checked) -> str:
    return f"{shown(item['path'])} ({item['part']})"


def complain(kind: str, message: str) -> None:
    """Xcode lists lines that start this way, and shows no more of a message than that line."""
    message = " ".join(map(str.strip, message.splitlines())) if in_xcode() else message
    label = click.style(f"{kind}:", fg="red" if kind == "error" else "yellow", bold=True)
    click.echo(f"{label} {message}", err=True)


def run_rewrite(operation: Callable[..., RewriteResult], options: dict[str, Any]) -> None:
    display = Display.taken_from(options)
    with display.running():
        options = completed(options)
        if options.get("order") and os.path.isfile(options["binary"]):
            warm_heap(_HEAP_TO_REORDER * os.path.getsize(options["binary"]))
        result = operation(**options)
    display.show(result, summary(result, display.verbose))
