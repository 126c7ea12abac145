"""The options of the operations that only read a binary."""

from collections.abc import Sequence
from typing import Annotated

from ..inputs.options import ChoosingOptions, DryRun, Dsym, MapOptions, Option, StrPath
from ..passes.reorder import ReportOptions


class OrderOptions(ChoosingOptions, MapOptions, total=False):
    until: Annotated[str | None, Option("The function whose first call ends the launch.", "SYMBOL")]
    roots: Annotated[Sequence[str], Option("Another start for the estimate.", "SYMBOL", "--root")]
    dsym: Dsym
    dry_run: DryRun


class InspectOptions(ChoosingOptions, MapOptions, ReportOptions, total=False):
    order: Annotated[StrPath | None, Option("Count the pages of this order, or a folder of them.", "FILE|FOLDER")]
    copy: Annotated[bool, Option("Count them as after `reorder --copy`.", needs=("order",))]
    traces: Annotated[
        Sequence[StrPath], Option("Tell from this trace, or folder, which libraries launch uses.", "TRACE", "--trace")
    ]
    baseline: Annotated[StrPath | None, Option("Compare with this binary, bundle or saved --json.", "OLD")]
    config: Annotated[StrPath | None, Option("Check this file's budget. [default: machorewrite.toml]", "FILE.toml")]
    dsym: Dsym


class TimelineOptions(ChoosingOptions, MapOptions, total=False):
    chrome: Annotated[StrPath | None, Option("Write trace events, for Perfetto.", "FILE")]
    html: Annotated[StrPath | None, Option("Write a waterfall.", "FILE")]
    dsym: Dsym
