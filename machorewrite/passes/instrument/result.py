"""What `instrument` reports."""

from typing import NotRequired, TypedDict

from ...support import counted
from ..declaration import Lines


class TimedCounts(TypedDict):
    load_methods: int
    initializers: int
    tasks: int
    main: bool


class BlockCounts(TypedDict):
    hooked: int
    assumed: int
    """Blocks with no room for a hook. They count as run whenever their function does."""
    whole: dict[str, int]
    """The functions that record only their first call, by reason."""


class InstrumentResult(TypedDict):
    already_applied: bool
    functions: int
    hooked: int
    skipped: dict[str, int]
    timed: NotRequired[TimedCounts]
    """With `time`."""
    blocks: NotRequired[BlockCounts | None]
    """With `blocks`. None on x86_64, where functions are recorded instead."""


def summary(result: InstrumentResult, verbose: bool) -> Lines:
    if timed := result.get("timed"):
        counts = (
            (timed["load_methods"], "+load method"),
            (timed["initializers"], "initializer"),
            (timed["tasks"], "task"),
        )
        parts = [counted(*pair) for pair in counts if pair[0]] + ["the entry to main"] * timed["main"]
        yield "timed", ", ".join(parts) or "nothing, as it has no +load, initializer or task"
        return
    hooked = f"{result['hooked']:,} of {counted(result['functions'], 'function')} record their first call"
    yield "hooks", "already instrumented" if result["already_applied"] else hooked
    yield from (("hooks", f"{count:,} skipped, as {reason}") for reason, count in result["skipped"].items())
    if blocks := result.get("blocks"):
        assumed = f"; {blocks['assumed']:,} with no room for a hook count as run" * bool(blocks["assumed"])
        yield "blocks", f"{blocks['hooked']:,} record their first run{assumed}"
        for reason, count in blocks["whole"].items():
            yield "blocks", f"{counted(count, 'function')} recorded whole, as {reason}"
    elif "blocks" in result:
        yield "blocks", "are for arm64, so this slice records whole functions"
