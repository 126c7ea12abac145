import sys
from typing import Any

import click

from .. import api
from . import flags
from .display import Display, place_of, run_rewrite
from .surroundings import completed


@click.command("sign")
@flags.binary
@flags.signing
@click.option("--check", is_flag=True, help="Validate the hashes of the present signature, and change nothing.")
@flags.output
def command(check: bool, **options: Any) -> None:
    """Sign ad hoc, or check a signature.

    \b
    Examples:
      machorewrite sign App.app --entitlements app.entitlements
      machorewrite sign App.app --check
    """
    if not check:
        return run_rewrite(api.sign, options)
    if options["output"] or options["identifier"] or options["entitlements"] or options["verify"]:
        raise click.UsageError("--check writes nothing. Leave out -o, --identifier, --entitlements and --verify.")
    display = Display.taken_from(options)
    with display.running():
        result = api.check_signature(completed(options)["binary"], archs=options["archs"], images=options["images"])
    display.show(result, (f"{place_of(item)}: hashes match" for item in result["checked"] if not item["faults"]))
    for item in result["checked"]:
        display.show_faults(item)
    sys.exit(0 if result["passed"] else 1)
