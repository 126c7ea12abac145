from collections.abc import Iterator
from typing import Any

import click

from .. import api
from ..operations.options import TimelineOptions
from ..results import TimedFunction, TimelineResult
from ..support import counted, shown
from . import flags
from .display import running
from .surroundings import xcode_dsym_folder

_FUNCTIONS_SHOWN = 15
_KINDS = {"load": "+load", "initializer": "initializer", "task": "task"}


@click.command("timeline")
@click.argument("binary", type=flags.PATH)
@click.argument("traces", nargs=-1, required=True, type=flags.PATH, metavar="TRACE...")
@flags.of(TimelineOptions, first=["chrome", "html"])
def command(**options: Any) -> None:
    """Rank what runs before main by the time that it took.

    BINARY is the binary or bundle that `instrument --time` was given. A TRACE may be a folder of them.

    \b
    Example:
      machorewrite timeline App traces/* --html launch.html
      machorewrite timeline App.app traces/ --chrome launch.json
    """
    options["dsym"] = [*options["dsym"], *xcode_dsym_folder()]
    with running(options) as display:
        result = api.timeline(**options)
    display.show(result, _summary(result, display.verbose))


def _summary(result: TimelineResult, verbose: bool) -> Iterator[str]:
    functions, runs = result["functions"], len(result["launches"])
    yield f"{counted(len(functions), 'function')} timed in {counted(runs, 'run')}. Times are medians."
    for main in result["mains"]:
        program = f"{shown(main['image'])} ({main['arch']})"
        yield f"{program} reaches main {_time(main['median_us'])} after the first timed call."
    has_several_archs = len({function["arch"] for function in functions}) > 1
    for function in functions if verbose else functions[:_FUNCTIONS_SHOWN]:
        place = shown(function["image"]) + f" ({function['arch']})" * has_several_archs
        facts = ", ".join(_facts(function, place, runs))
        yield f"{_time(function['median_us']):>12}  {click.style(function['name'], bold=True)}  {facts}"
        if function["defer"]:
            yield f"{'':>12}    {function['defer']}"
    if not verbose and (rest := functions[_FUNCTIONS_SHOWN:]):
        total = sum(function["self_us"] or 0 for function in rest)
        yield f"{_time(total):>12}  in {len(rest):,} more. Give -v to list them."
    if any(function["symbol"].startswith("0x") for function in functions):
        yield "For more names, give --map or --dsym."
    if written := [shown(path) for path in (result["chrome"], result["html"]) if path]:
        yield f"Wrote {' and '.join(written)}."


def _facts(function: TimedFunction, place: str, runs: int) -> Iterator[str]:
    yield f"{_KINDS[function['kind']]} in {place}"
    if function["stage"] is not None:
        yield f"at stage {function['stage']}"
    if function["self_us"] != function["median_us"]:
        yield f"{_time(function['self_us'])} of it its own"
    if function["calls"] != function["runs"] or function["runs"] != runs:
        yield f"{counted(function['calls'], 'call')} in {counted(function['runs'], 'run')}"


def _time(microseconds: float | None) -> str:
    return "no return" if microseconds is None else f"{microseconds / 1000:,.3f} ms"
