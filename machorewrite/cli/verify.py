import sys
from collections.abc import Iterator
from typing import Any

import click

from .. import api
from ..inputs.options import ChoosingOptions
from ..results import VerifyResult
from ..support import shown
from . import flags
from .display import complain, place_of, running
from .summary import unproved

_CHANGES_SHOWN = 12


@click.command("verify")
@click.argument("files", type=flags.PATH, nargs=-1, required=True, metavar="[ORIGINAL] REWRITTEN")
@click.option("--expect", multiple=True, metavar="CHANGE",
              help="A rebind (OLD=NEW), or what was deferred (a name or 0x address). Repeatable.")  # fmt: skip
@click.option("--dsym", multiple=True, type=flags.PATH, metavar="DSYM",
              help="Check that this dSYM is REWRITTEN's. Repeatable.")  # fmt: skip
@flags.of(ChoosingOptions)
def command(files: tuple[str, ...], **options: Any) -> None:
    """Check a binary against the loader's rules and its original.

    \b
    Examples:
      machorewrite verify App
      machorewrite verify App App.fast --expect _malloc=_my_malloc
    """
    if len(files) > 2:
        raise click.UsageError("Give one file, or the original and then the rewritten one.")
    if options["expect"] and len(files) == 1:
        raise click.UsageError("--expect describes a difference between two files. Give the original too.")
    del options["all_images"]  # It checks them all unless some are named.
    with running(options) as display:
        result = api.verify(*files, **options)
    display.show(result, _summary(result, display.verbose))
    for item in result["checked"]:
        display.show_faults(item)
    if any(item["faults"] for item in result["checked"]):
        complain("error", f"{shown(files[-1])} failed the check. Do not ship it: build or rewrite it again.")
    elif not result["passed"]:
        complain("error", "--strict makes these warnings fail. Deal with them, or leave it out.")
    sys.exit(0 if result["passed"] else 1)


def _summary(result: VerifyResult, verbose: bool) -> Iterator[str]:
    for item in result["checked"]:
        if item["faults"]:
            continue
        if item["skipped"]:
            yield f"{place_of(item)}: skipped, as only arm64 and x86_64 are checked"
        elif not item["compared"]:
            yield f"{place_of(item)}: follows the loader's rules"
        elif not item["counts"]:
            yield f"{place_of(item)}: unchanged, and follows the loader's rules"
        else:
            yield f"{place_of(item)}: matches the original, and follows the loader's rules"
            yield "  compared " + ", ".join(f"{what} {count:,}" for what, count in item["counts"].items() if count)
            changes = item["changes"] if verbose else item["changes"][:_CHANGES_SHOWN]
            yield from (f"  {change}" for change in changes)
            if hidden := len(item["changes"]) - len(changes):
                yield f"  and {hidden:,} more. Give -v to list them."
            yield from (f"  {line}" for line in unproved(item["unproved"], verbose))
