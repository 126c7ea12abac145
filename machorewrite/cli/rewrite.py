"""The commands that rewrite. A pass needs one of its own only if it takes more than its options."""

import os
import sys
from functools import partial
from typing import Any

import click

from .. import api
from ..inputs.options import RewriteOptions, declared
from ..passes import PASSES, ApplyOptions, Instrument, Lazy, Pass, Rebind, Sign
from ..passes.rebind import RebindOptions
from ..passes.sign import SignOptions
from . import flags
from .display import place_of, run_rewrite, running
from .surroundings import completed, is_binary


def command_for(kind: type[Pass]) -> click.Command:
    is_switch = kind.asked_by == (kind.name,)  # The command's name says all that its flag would.
    options, asking = (RewriteOptions, ()) if is_switch else (kind.options, kind.asked_by)

    @click.command(kind.name.replace("_", "-"), help=kind.__doc__)
    @flags.binary
    @flags.of(options, asking, required=asking if len(asking) == 1 else ())
    def command(**options: Any) -> None:
        if len(kind.asked_by) > 1 and not kind.is_asked(options):
            *others, last = (declared(kind.options)[name].flag for name in kind.asked_by)
            raise click.UsageError(f"Give at least one {', '.join(others)} or {last}.")
        run_rewrite(getattr(api, kind.name), options)

    return command


@click.command("apply")
@flags.binary
@flags.of(ApplyOptions, first=["config", *(name for kind in PASSES for name in kind.asked_by)])
def apply(**options: Any) -> None:
    """Convert, inject, reorder and sign in one run.

    \b
    Example:
      machorewrite apply App --to chained --order app.order --task _warm_caches
    """
    run_rewrite(api.apply, options)


@click.command("instrument", help=Instrument.__doc__)
@flags.binary
@flags.of(Instrument.options)
def instrument(**options: Any) -> None:
    run_rewrite(api.instrument, options)


@click.command("rebind", help=Rebind.__doc__)
@flags.binary
@click.argument("pairs", nargs=-1, metavar="OLD=NEW...")
@flags.of(RebindOptions)
def rebind(**options: Any) -> None:
    if "=" in (first := options["binary"] or "") and not os.path.exists(first):
        options |= {"binary": None, "pairs": (first, *options["pairs"])}
    if not (pairs := options.pop("pairs")):
        raise click.UsageError("Give at least one OLD=NEW.")
    run_rewrite(partial(api.rebind, pairs=pairs), options)


@click.command("lazy", help=Lazy.__doc__)
@flags.binary
@click.argument("libraries", nargs=-1, metavar="LIBRARY...")
@flags.of(RewriteOptions)
def lazy(**options: Any) -> None:
    libraries = options.pop("libraries")
    if (first := options["binary"]) and not is_binary(first, is_alone=not libraries):
        options["binary"], libraries = None, (first, *libraries)
    if not libraries:
        raise click.UsageError("Give at least one LIBRARY.")
    run_rewrite(partial(api.lazy, libraries=libraries), options)


@click.command("sign", help=Sign.__doc__)
@flags.binary
@click.option("--check", is_flag=True, help="Validate the hashes of the present signature, and change nothing.")
@flags.of(SignOptions)
def sign(check: bool, **options: Any) -> None:
    if not check:
        return run_rewrite(api.sign, options)
    if options["output"] or options["identifier"] or options["entitlements"] or options["verify"]:
        raise click.UsageError("--check writes nothing. Leave out -o, --identifier, --entitlements and --verify.")
    with running(options) as display:
        result = api.check_signature(completed(options)["binary"], archs=options["archs"], images=options["images"])
    display.show(result, (f"{place_of(item)}: hashes match" for item in result["checked"] if not item["faults"]))
    for item in result["checked"]:
        display.show_faults(item)
    sys.exit(0 if result["passed"] else 1)
