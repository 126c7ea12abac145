"""What `convert` reports."""

from typing import TypedDict

from ...support import counted, shown
from ..declaration import Lines


class FixupCost(TypedDict):
    form: str
    table_bytes: int
    dirty_pages: int


class SegmentLinking(TypedDict):
    segment: str
    page_in_linking: bool
    reason: str


class ConvertResult(TypedDict):
    converted: int
    rebases: int
    binds: int
    pointer_format: str | None
    minimum_os: str | None
    before: FixupCost
    after: FixupCost
    segments: list[SegmentLinking]


def summary(result: ConvertResult, verbose: bool) -> Lines:
    before, after = result["before"], result["after"]
    if before["form"] == after["form"]:
        yield "fixups", f"already {after['form']}"
    else:
        kinds = f"{counted(result['rebases'], 'rebase')}, {counted(result['binds'], 'bind')}"
        yield "fixups", f"{result['converted']:,} converted from {before['form']} to {after['form']} ({kinds})"
        tables = f"tables {before['table_bytes']:,} -> {after['table_bytes']:,} bytes"
        yield "fixups", f"{tables}; pages dirtied at launch {before['dirty_pages']:,} -> {after['dirty_pages']:,}"
    if verbose and result["pointer_format"]:
        yield "fixups", f"pointer format {result['pointer_format']}, for {result['minimum_os']}"
    for segment in result["segments"] if after["form"] == "chained" else ():
        verdict = "linked at page-in" if segment["page_in_linking"] else f"linked by dyld: {segment['reason']}"
        yield "fixups", f"{shown(segment['segment'])}: {verdict}"
