"""The keyword arguments of the API, in the groups that its functions share."""

from collections.abc import Sequence
from os import PathLike
from typing import Literal, TypeAlias, TypedDict

StrPath: TypeAlias = str | PathLike[str]
DEFAULT_FAULT_COST = 0.5
"""Milliseconds to read and validate one page of code. An assumption, not a measurement."""


class OutputOptions(TypedDict, total=False):
    output: StrPath | None
    archs: Sequence[str]
    images: Sequence[str]
    dsym: StrPath | None
    dsym_output: StrPath | None
    address_map: StrPath | None
    dry_run: bool
    strict: bool
    verify: bool


class RewriteOptions(OutputOptions, total=False):
    sign: bool


class SignOptions(OutputOptions, total=False):
    identifier: str | None
    entitlements: StrPath | None


class ConvertOptions(RewriteOptions, total=False):
    min_os: str | None


class NamingOptions(RewriteOptions, total=False):
    maps: Sequence[StrPath]


class ReportOptions(TypedDict, total=False):
    pin: StrPath | None
    html: StrPath | None
    max_pages: int | None
    fault_cost: float


class ReorderOptions(NamingOptions, ReportOptions, total=False):
    min_match: float


class RebindOptions(NamingOptions, total=False):
    library: str | None
    uuid: str | None


class InjectOptions(RebindOptions, total=False):
    stage: str | None
    section: str | None
    layout: str | None
    task_file: StrPath | None
    run_stages: Sequence[str]
    defer: Sequence[str]


class ApplyOptions(ConvertOptions, ReorderOptions, InjectOptions, SignOptions, total=False):
    to: Literal["chained", "opcodes"] | None
    order: StrPath | None
    config: StrPath | None
    tasks: Sequence[str]
    rebind: Sequence[str]


class ReadingOptions(TypedDict, total=False):
    archs: Sequence[str]
    images: Sequence[str]
    maps: Sequence[StrPath]
    dsym: StrPath | None
    strict: bool


class OrderOptions(ReadingOptions, total=False):
    until: str | None
    roots: Sequence[str]
    dry_run: bool


class InspectOptions(ReadingOptions, ReportOptions, total=False):
    order: StrPath | None
