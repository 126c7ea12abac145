import sys
from typing import Any

import click

from .. import api
from . import flags
from .display import running


@click.command("translate")
@click.argument("address_map", type=flags.PATH, metavar="MAP")
@click.argument("addresses", nargs=-1, metavar="[ADDRESS]...")
@click.option("--to", type=click.Choice(["original", "rewritten"]), default="original", show_default=True,
              help="The side to translate to.")  # fmt: skip
@click.option("--load-address", metavar="ADDRESS", help="Where the image was loaded, for addresses with a slide.")
@click.option("--arch", metavar="ARCH", help="The slice, if the map has several.")
@click.option("--image", metavar="NAME", help="The binary, if the map has several.")
@flags.display
def command(addresses: tuple[str, ...], **options: Any) -> None:
    """Turn a rewritten binary's addresses into the original's, or back.

    Prints one a line, or ? for padding and added code. With no ADDRESS, reads them from standard input.

    \b
    Example:
      machorewrite translate App.map.json 0x100003f80 --to original
    """
    words = addresses or sys.stdin.buffer.read().decode("utf-8-sig", "replace").replace(",", " ").split()
    with running(options) as display:
        result = api.translate(addresses=words, **options)
    display.show(result, ("?" if row["translated"] is None else hex(row["translated"]) for row in result["addresses"]))
