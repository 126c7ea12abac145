from typing import Any

import click

from .. import api
from . import flags
from .display import run_rewrite


@click.command("inject")
@flags.binary
@flags.injecting
@flags.maps
@flags.rewriting
def command(**options: Any) -> None:
    """Register startup tasks in a data section.

    \b
    Example:
      machorewrite inject App --task _warm_caches
    """
    if not options["tasks"]:
        raise click.UsageError("Give at least one --task.")
    run_rewrite(api.inject, options)
