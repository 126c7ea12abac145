"""What `resolve-weak` reports."""

from typing import TypedDict

from ...support import counted, some
from ..declaration import Lines


class LeftLookup(TypedDict):
    name: str
    code: str
    reason: str


class ResolveWeakResult(TypedDict):
    lookups_before: int
    lookups_after: int
    slots: int
    left: list[LeftLookup]
    libraries_seen: list[str]
    libraries_unseen: list[str]
    """Those that it links and that were not at hand, the system's included."""
    saved_by_dyld: bool
    """Whether the system keeps the answers from one launch to the next."""


def summary(result: ResolveWeakResult, verbose: bool) -> Lines:
    before, after = result["lookups_before"], result["lookups_after"]
    yield "weak", f"{before:,} -> {counted(after, 'lookup')}; {counted(result['slots'], 'pointer')} rebased"
    groups: dict[str, list[str]] = {}
    for left in result["left"]:
        groups.setdefault(left["reason"], []).append(left["name"])
    for reason, names in groups.items():
        yield "weak", f"{len(names):,} left, as {reason}" + (":" if verbose else " (-v lists them)")
        yield from (("weak", f"  {name}") for name in names if verbose)
    if before == after:
        return
    if unseen := result["libraries_unseen"]:
        yield "weak", f"not seen: {some(unseen, len(unseen) if verbose else 3)}"
    if result["saved_by_dyld"]:
        yield "weak", "devices save dyld's answers, so this helps only launches with none saved, as after an update"
    else:
        yield "weak", "macOS and simulators search at every launch"
