"""Turns declared options into flags. Each is named after the API's keyword, so commands pass them straight on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import click

from ..inputs.options import Option, RewriteOptions, contradiction, declared

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]
PATH = click.Path(readable=False)


def together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


binary = click.argument("binary", type=PATH, required=False)
display = together(
    click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document."),
    click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors."),
    click.option("-v", "--verbose", is_flag=True, help="List everything that the summary only counts."),
)


def of(options: type, first: Sequence[str] = (), required: Collection[str] = ()) -> Decorator:
    """Those that every rewrite has come last, and then the flags for the display."""
    known = declared(options)
    names = sorted(dict.fromkeys([*first, *known]), key=lambda name: name in declared(RewriteOptions))
    return together(*(_flag(name, known, name in required) for name in names), display)


def _flag(name: str, known: Mapping[str, Option], required: bool) -> Decorator:
    option = known[name]

    def alone(context: click.Context, _: click.Parameter, value: object) -> object:
        """Click takes flags as they were typed, so it is the later of the two that objects."""
        if value and context.params.get(option.excludes):
            raise click.UsageError(contradiction(option, known))
        return value

    if option.kind is bool:
        is_negative = option.flag.startswith("--no-")
        return click.option(option.flag, name, is_flag=True, flag_value=not is_negative, default=is_negative,
                            help=option.help, callback=alone)  # fmt: skip
    kinds = {Path: PATH, int: click.IntRange(0), float: click.FloatRange(0, option.most), str: click.STRING}
    return click.option(
        *["-o"] * (name == "output"), option.flag, name, metavar=option.metavar, multiple=option.is_list,
        type=click.Choice(option.choices) if option.choices else kinds[option.kind], required=required,
        help=option.help + " Repeatable." * option.is_list, callback=alone,
    )  # fmt: skip
