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
    order: Annotated[StrPath | None, Option("Count the pages of this order file's functions.", "FILE")]
    dsym: Dsym
