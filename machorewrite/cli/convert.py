from typing import Any

import click

from .. import api
from . import flags
from .display import run_rewrite


@click.command("convert")
@flags.binary
@flags.converting(required=True)
@flags.rewriting
def command(**options: Any) -> None:
    """Convert between opcode dyld info and chained fixups.

    \b
    Example:
      machorewrite convert libfoo.dylib --to chained
    """
    run_rewrite(api.convert, options)
