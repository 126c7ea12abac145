"""The commands."""

import click

from .. import __version__, api
from ..passes import PASSES
from ..support import compiled
from . import inspect, order, rewrite, timeline, translate, verify
from .display import complain
from .surroundings import in_xcode


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if not in_xcode():
                raise
            complain("error", error.format_message())
            ctx.exit(error.exit_code)


def _show_version(ctx: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked and not ctx.resilient_parsing:
        click.echo(f"machorewrite, version {__version__}\n{compiled.status()}")
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--version", is_flag=True, is_eager=True, expose_value=False, callback=_show_version,
              help="Show the version and exit.")  # fmt: skip
def commands() -> None:
    """Make a linked Mach-O binary launch faster, with no source, relink or Mac.

    \b
    Example:
      machorewrite apply App --to chained --order app.order -o App.fast
    """


@click.command
def header() -> None:
    """Print the C header that registers tasks and runs stages.

    \b
    Example:
      machorewrite header > machorewrite.h
    """
    click.echo(api.header(), nl=False)


_REWRITING = [rewrite.apply, rewrite.instrument, rewrite.lazy, rewrite.rebind, rewrite.sign]
_READING = [header, inspect.command, order.command, timeline.command, translate.command, verify.command]
# A later command takes the place of an earlier one with its name.
for command in [*map(rewrite.command_for, PASSES), *_REWRITING, *_READING]:
    command.short_help = (command.help or "").partition("\n")[0]  # click would cut it short.
    commands.add_command(command)
