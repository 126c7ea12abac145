"""Prints results, warnings and refusals, and sets the exit status."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import click

from ..errors import RewriteError
from ..results import JSON_VERSION, RewriteResult
from .summary import summary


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
            yield
        except RewriteError as error:
            if self.as_json:
                click.echo(json.dumps({"version": JSON_VERSION, "error": str(error)}, indent=2))
            complain("error", str(error))
            sys.exit(1)

    def show(self, result: Mapping[str, Any], lines: Iterable[str]) -> None:
        if self.as_json:
            click.echo(json.dumps(result, indent=2))
        elif not self.quiet:
            click.echo("\n".join(lines))
        for warning in result.get("warnings", ()):
            complain("warning", warning)


def complain(kind: str, message: str) -> None:
    """Xcode lists lines that start this way."""
    label = click.style(f"{kind}:", fg="red" if kind == "error" else "yellow", bold=True)
    click.echo(f"{label} {message}", err=True)


def run_rewrite(operation: Callable[..., RewriteResult], options: dict[str, Any]) -> None:
    display = Display.taken_from(options)
    with display.running():
        result = operation(**options)
    display.show(result, summary(result, display.verbose))
