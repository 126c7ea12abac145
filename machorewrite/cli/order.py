from collections.abc import Iterator
from typing import Any

import click

from .. import api
from ..operations.options import OrderOptions
from ..results import OrderResult
from ..support import counted, shown, some
from . import flags
from .display import running
from .surroundings import xcode_dsym_folder


@click.command("order")
@click.argument("binary", type=flags.PATH)
@click.argument("traces", nargs=-1, type=flags.PATH, metavar="[TRACE]...")
@click.option(
    "-o",
    "--output",
    type=flags.PATH,
    required=True,
    metavar="FILE|FOLDER",
    help="The order file, or a folder with one for each image.",
)
@flags.of(OrderOptions)
def command(**options: Any) -> None:
    """Make an order file from traces, or estimate one.

    A trace may also be a list of names or addresses.

    \b
    Example:
      machorewrite order App traces/*.trace -o app.order
      machorewrite order App.app traces/ --all-images -o orders/
    """
    options["dsym"] = [*options["dsym"], *xcode_dsym_folder()]
    with running(options) as display:
        result = api.order(**options)
    display.show(result, _summary(result))


def _summary(result: OrderResult) -> Iterator[str]:
    is_folder = result["files"] != [result["output"]]
    for piece in result["slices"]:
        place = f"{shown(piece['image'])} ({piece['arch']})" if is_folder else piece["arch"]
        origin = "estimated statically" if result["estimated"] else f"from {counted(piece['traces'], 'trace')}"
        unnamed = f", {piece['unnamed']:,} by address" if piece["unnamed"] else ""
        yield f"{place}: {counted(piece['functions'], 'function')} {origin}{unnamed}"
        yield f"  on {counted(piece['pages_now'], 'page')} of 16 KiB now (fewest possible {piece['pages_fewest']:,})"
        if blocks := piece.get("blocks"):
            size, pages = counted(blocks["bytes"], "byte"), counted(blocks["pages"], "page")
            yield f"  the blocks that ran have {size}, and would fill {pages}"
    if any(piece["unnamed"] for piece in result["slices"]):
        yield "Later builds match those by content. For names, give --map or --dsym, or an unstripped binary."
    files = some(list(map(shown, result["files"])))
    yield f"{'Dry run: would write' if result['dry_run'] else 'Wrote'} {files}."
