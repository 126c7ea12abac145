from typing import Any

import click

from .. import api
from . import flags
from .display import run_rewrite


@click.command("instrument")
@flags.binary
@flags.rewriting
def command(**options: Any) -> None:
    """Make a binary record the first call of each function, for `order`.

    Each run writes a trace in $MACHOREWRITE_TRACE, or else in $TMPDIR.

    \b
    Example:
      machorewrite instrument App -o App.traced
    """
    run_rewrite(api.instrument, options)
