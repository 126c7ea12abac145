from typing import Any

import click

from .. import api
from . import flags
from .display import run_rewrite


@click.command("reorder")
@flags.binary
@flags.reordering(required=True)
@flags.maps
@flags.rewriting
def command(**options: Any) -> None:
    """Move the functions that an order file lists onto as few pages as possible.

    \b
    Example:
      machorewrite reorder App --order app.order
    """
    run_rewrite(api.reorder, options)
