"""Prints results, warnings and refusals, and sets the exit status."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TextIO

import click

from ..results import JSON_VERSION, Checked, RewriteResult
from ..support import RewriteError, shown
from ..support.records import record
from .progress_bar import progress_bar
from .summary import summary
from .surroundings import completed, in_xcode

_FAULTS_SHOWN = 5


@record
class Display:
    as_json: bool
    quiet: bool
    verbose: bool

    def show(self, result: Mapping[str, Any], lines: Iterable[str]) -> None:
        if self.as_json:
            _echo(json.dumps(result, indent=2))
        elif not self.quiet:
            for line in lines:
                _echo(line)
        for warning in result.get("warnings", ()):
            complain("warning", warning)

    def show_faults(self, item: Checked) -> None:
        faults = item["faults"] if self.verbose else item["faults"][:_FAULTS_SHOWN]
        for fault in faults:
            complain("error", f"{place_of(item)}: {fault}")
        if hidden := len(item["faults"]) - len(faults):
            complain("error", f"{place_of(item)}: and {hidden:,} more. Give -v to list them.")


@contextmanager
def running(options: dict[str, Any]) -> Iterator[Display]:
    """Takes the display's own flags out of `options`."""
    display = Display(options.pop("as_json"), options.pop("quiet"), options.pop("verbose"))
    try:
        with progress_bar(wanted=not display.quiet):
            yield display
    except (RewriteError, OSError, MemoryError) as error:
        message = str(error)
        if not isinstance(error, RewriteError):
            message = f"{shown(message) or 'out of memory'}. Check the paths, and the free memory and disk space."
        if display.as_json:
            _echo(json.dumps({"version": JSON_VERSION, "error": message}, indent=2))
        complain("error", message)
        sys.exit(1)


def place_of(item: Checked) -> str:
    return f"{shown(item['path'])} ({item['part']})"


def complain(kind: str, message: str) -> None:
    """Xcode lists lines that start this way, and shows no more of a message than that line."""
    message = " ".join(map(str.strip, message.splitlines())) if in_xcode() else message
    label = click.style(f"{kind}:", fg="red" if kind == "error" else "yellow", bold=True)
    _echo(f"{label} {message}", err=True)


def run_rewrite(operation: Callable[..., RewriteResult], options: dict[str, Any]) -> None:
    with running(options) as display:
        result = operation(**completed(options))
    try:
        display.show(result, summary(result, display.verbose))
    except OSError:  # Status 1 would say that the input is untouched.
        _silence(sys.stdout, sys.stderr)


def _echo(text: str, err: bool = False) -> None:
    """A reader that has left, as `head` does, changes no status."""
    try:
        click.echo(text, err=err)
    except BrokenPipeError:
        _silence(sys.stderr if err else sys.stdout)


def _silence(*streams: TextIO) -> None:
    """Python flushes them again at exit."""
    for stream in streams:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
