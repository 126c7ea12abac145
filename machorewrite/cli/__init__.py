"""The command line: one module per command, and the only code that prints."""

import click

from .. import __version__
from . import apply, convert, header, inject, inspect, instrument, order, rebind, reorder, sign, translate, verify
from .display import complain
from .surroundings import in_xcode
from .tuning import tune_process


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if not in_xcode():
                raise
            complain("error", error.format_message())
            ctx.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="machorewrite")
def main() -> None:
    """Make a linked Mach-O binary launch faster, with no source, no relink and no Mac.

    \b
    Example:
      machorewrite apply App --to chained --order app.order -o App.fast
    """
    tune_process()


for _module in (apply, convert, header, inject, inspect, instrument, order, rebind, reorder, sign, translate, verify):
    main.add_command(_module.command)
