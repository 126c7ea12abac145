from typing import Any

import click

from .. import api
from . import flags
from .display import run_rewrite


@click.command("inject")
@flags.binary
@flags.injecting
@flags.rewriting
def command(**options: Any) -> None:
    """Register startup tasks in a data section.

    \b
    Example:
      machorewrite inject App --task _warm_caches
    """
    if not any(options[name] for name in ("tasks", "task_file", "defer", "run_stages")):
        raise click.UsageError("Give at least one --task, --tasks, --defer or --run-stage.")
    run_rewrite(api.inject, options)
