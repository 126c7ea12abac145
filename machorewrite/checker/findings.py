"""What a check has to say, and what the user told it to expect."""

import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, SupportsInt, cast

from ..results import Unproved, Verified
from ..support import RewriteError, shown
from .readers import Binary, Column

_MOST_OF_A_KIND = 50


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    unproved: list[Unproved] = field(default_factory=list)
    compared: bool = False
    skipped: bool = False

    def result(self, path: str, part: str) -> Verified:
        self.unproved.sort(key=lambda item: item["address"])
        first = {"path": path, "part": part, "skipped": self.skipped, "compared": self.compared}
        return cast(Verified, first | asdict(self))

    def fail_each(self, items: Column | list[Any], describe: Callable[[Any], str]) -> None:
        self.faults += map(describe, items[:_MOST_OF_A_KIND])
        if len(items) > _MOST_OF_A_KIND:
            self.faults.append(f"{len(items) - _MOST_OF_A_KIND:,} more faults are like the last")

    def count(self, what: str, number: SupportsInt) -> None:
        self.counts[what] = self.counts.get(what, 0) + int(number)


class Expectations:
    def __init__(self, declared: Iterable[str]) -> None:
        self.rebinds: dict[str, tuple[str, str]] = {}
        self.deferred: dict[str, str] = {}
        self.unmet: dict[str, None] = {}
        for text in declared:
            kind, body = m.groups() if (m := re.fullmatch("(rebind|defer):(.*)", text, re.DOTALL)) else ("", text)
            old, equals, new = body.partition("=")
            if kind == "rebind" or (equals and not kind):
                self.rebinds[text] = old, new
                is_complete = bool(old and new)
            else:
                self.deferred[text] = body
                is_complete = bool(body)
            if not is_complete:
                raise RewriteError(
                    f"cannot read --expect '{shown(text)}'. Give OLD=NEW for a rebind, or name what was deferred."
                )
            self.unmet[text] = None

    def meet(self, text: str) -> None:
        self.unmet.pop(text, None)


def spellings(name: str) -> tuple[bytes, bytes]:
    """As given, and with the underscore that C adds."""
    encoded = name.encode(errors="surrogateescape")
    return encoded, b"_" + encoded


def addresses_named(binary: Binary, name: str) -> set[int]:
    if re.fullmatch("0[xX][0-9a-fA-F]{1,14}", name):
        return {int(name, 16)}
    exact, from_c = spellings(name)
    return binary.addresses_of(exact) or binary.addresses_of(from_c)
