from typing import Any

import click

from .. import api
from . import flags
from .display import run_rewrite


@click.command("apply")
@flags.binary
@click.option(
    "--config", type=flags.PATH, metavar="FILE.toml", help="Take options from here. [default: machorewrite.toml]"
)
@flags.converting(required=False)
@flags.reordering(required=False)
@flags.injecting
@flags.signing
@click.option("--rebind", multiple=True, metavar="OLD=NEW", help="Point an import elsewhere. Repeatable.")
@flags.rewriting
def command(**options: Any) -> None:
    """Convert, inject, reorder and sign in one run.

    \b
    Example:
      machorewrite apply App --to chained --order app.order --task _warm_caches
    """
    run_rewrite(api.apply, options)
