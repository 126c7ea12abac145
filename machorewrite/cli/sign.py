from typing import Any

import click

from .. import api
from . import flags
from .display import run_rewrite


@click.command("sign")
@flags.binary
@flags.signing
@flags.output
def command(**options: Any) -> None:
    """Sign ad hoc.

    \b
    Example:
      machorewrite sign App --entitlements app.entitlements
    """
    run_rewrite(api.sign, options)
