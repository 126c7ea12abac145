"""Chooses the command, and loads no other."""

from importlib import import_module

import click

from .. import __version__
from .display import complain
from .overview import COMMANDS, HELP_FLAGS, overview
from .surroundings import in_xcode
from .tuning import tune_process


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command = import_module(f".{cmd_name}", __package__).command
        command.short_help = COMMANDS[cmd_name]
        return command

    def get_help(self, ctx: click.Context) -> str:
        return overview()

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if not in_xcode():
                raise
            complain("error", error.format_message())
            ctx.exit(error.exit_code)


@click.group(
    cls=_Commands,
    commands=[click.Command(name) for name in COMMANDS],  # For suggestions after a typo.
    context_settings={"help_option_names": HELP_FLAGS, "max_content_width": 100},
)
@click.version_option(__version__, prog_name="machorewrite")
def commands() -> None:
    tune_process()
