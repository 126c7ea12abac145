import os
from functools import partial
from typing import Any

import click

from .. import api
from . import flags
from .display import run_rewrite


@click.command("rebind")
@flags.binary
@click.argument("pairs", nargs=-1, metavar="OLD=NEW...")
@flags.naming
@flags.rewriting
def command(**options: Any) -> None:
    """Point an import at a function in the binary, or at one from another library.

    \b
    Example:
      machorewrite rebind App _NSLog=_quiet_log
    """
    if "=" in (first := options["binary"] or "") and not os.path.exists(first):
        options |= {"binary": None, "pairs": (first, *options["pairs"])}
    if not (pairs := options.pop("pairs")):
        raise click.UsageError("Give at least one OLD=NEW.")
    run_rewrite(partial(api.rebind, pairs=pairs), options)
