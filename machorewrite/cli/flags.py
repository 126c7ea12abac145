"""The options that commands share. Each is named after the API's keyword, so commands pass them straight on."""

from collections.abc import Callable
from typing import Any, TypeAlias

import click

from ..options import DEFAULT_FAULT_COST

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]
PATH = click.Path(readable=False)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


binary = click.argument("binary", type=PATH, required=False)
choosing = together(
    click.option("--arch", "archs", multiple=True, metavar="ARCH", help="Work on this slice only. Repeatable."),
    click.option(
        "--image", "images", multiple=True, metavar="NAME", help="Work on this binary of a bundle. Repeatable."
    ),
)
display = together(
    click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document."),
    click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors."),
    click.option("-v", "--verbose", is_flag=True, help="List everything that the summary only counts."),
)
dsym = click.option("--dsym", type=PATH, metavar="DSYM", help="The binary's dSYM, or a folder of them.")
maps = click.option("--map", "maps", type=PATH, multiple=True, metavar="LINKMAP",
                    help="Take names from a link map. Repeat it for each slice.")  # fmt: skip
strict = click.option("--strict", is_flag=True, help="Treat warnings as errors.")
caution = together(click.option("--dry-run", is_flag=True, help="Do everything but write."), strict)
output = together(
    click.option("-o", "--output", type=PATH, help="Write here, and leave BINARY as it is."),
    choosing,
    dsym,
    click.option("--dsym-output", type=PATH, metavar="DSYM", help="Write the dSYM here, and leave --dsym as it is."),
    click.option("--address-map", type=PATH, metavar="FILE", help="Save where the code went, for `translate`."),
    click.option("--verify", is_flag=True, help="Compare the result with the original, and write only if it passes."),
    caution,
    display,
)
rewriting = together(
    click.option("--no-sign", "sign", flag_value=False, default=True, help="Leave the result unsigned."), output
)
signing = together(
    click.option("--identifier", metavar="ID", help="The signature's identifier. By default the old one is kept."),
    click.option("--entitlements", type=PATH, metavar="PLIST", help="Entitlements to use in place of the old ones."),
)
naming = together(
    click.option("--from", "library", metavar="INSTALL_NAME", help="The library to import the functions from."),
    click.option("--uuid", metavar="UUID", help="The build that 0x addresses belong to."),
    maps,
)
injecting = together(
    click.option("--task", "tasks", multiple=True, metavar="SYMBOL", help="A function or 0x address. Repeatable."),
    click.option("--tasks", "task_file", type=PATH, metavar="FILE.toml", help="A file of tasks."),
    click.option("--defer", multiple=True, metavar="SYMBOL", help="A static initializer to make a task. Repeatable."),
    click.option("--stage", metavar="NAME", help="The stage that the tasks belong to."),
    click.option("--run-stage", "run_stages", multiple=True, metavar="NAME", help="Run this stage before main."),
    click.option("--layout", metavar="NAME", help="pointer, staged, beehive, beehive-service, gaia, or your own."),
    click.option("--section", metavar="SEG,SECT", help="Where the records go, if not where the layout puts them."),
    naming,
)


pin = click.option("--pin", type=PATH, metavar="FILE", help="Functions that must stay put, listed as in an order file.")
reporting = together(
    click.option("--html", type=PATH, metavar="FILE", help="Write a page that shows the code before and after."),
    click.option("--max-pages", type=click.IntRange(0), metavar="N", help="Fail if startup code is on more pages."),
    click.option("--fault-cost", type=click.FloatRange(0, 1000), default=DEFAULT_FAULT_COST, show_default=True,
                 metavar="MS", help="The time to assume for one page fault, in estimates."),
)  # fmt: skip


def converting(required: bool) -> Decorator:
    return together(
        click.option("--to", type=click.Choice(["chained", "opcodes"]), required=required, help="The fixup form."),
        click.option("--min-os", metavar="VERSION|keep", help="The minimum OS to declare."),
    )


def reordering(required: bool) -> Decorator:
    return together(
        click.option("--order", type=PATH, metavar="FILE", required=required, help="An order file, as ld64 reads."),
        pin,
        reporting,
        click.option("--min-match", type=click.FloatRange(0, 100), default=0, metavar="PERCENT",
                     help="Fail if fewer of the order file's lines match."),
    )  # fmt: skip
