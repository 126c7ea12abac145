from typing import Any

import click

from .. import api
from . import flags
from .display import run_rewrite


@click.command("rebind")
@flags.binary
@click.argument("pairs", nargs=-1, required=True, metavar="OLD=NEW...")
@flags.naming
@flags.rewriting
def command(**options: Any) -> None:
    """Point an import at a function in the binary, or at one from another library.

    \b
    Example:
      machorewrite rebind App _NSLog=_quiet_log
    """
    run_rewrite(api.rebind, options)
