"""What the library is doing now. It only records that; the command line looks here if a run takes a while."""

from typing import NamedTuple


class Step(NamedTuple):
    text: str
    done: int
    total: int | None


current = Step("Starting", 0, None)


def report(text: str, done: int = 0, total: int | None = None) -> None:
    global current
    current = Step(text, done, total)
