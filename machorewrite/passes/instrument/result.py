"""What `instrument` reports."""

from typing import TypedDict

from ...support import counted
from ..declaration import Lines


class InstrumentResult(TypedDict):
    already_applied: bool
    functions: int
    hooked: int
    skipped: dict[str, int]


def summary(result: InstrumentResult, verbose: bool) -> Lines:
    hooked = f"{result['hooked']:,} of {counted(result['functions'], 'function')} record their first call"
    yield "hooks", "already instrumented" if result["already_applied"] else hooked
    yield from (("hooks", f"{count:,} skipped, as {reason}") for reason, count in result["skipped"].items())
