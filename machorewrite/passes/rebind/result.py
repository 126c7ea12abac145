"""What `rebind` reports."""

from typing import TypedDict

from ...support import counted
from ..declaration import Lines


class Rebound(TypedDict):
    old: str
    new: str
    slots: int


def summary(result: list[Rebound], verbose: bool) -> Lines:
    return (("rebound", f"{each['old']} -> {each['new']}: {counted(each['slots'], 'slot')}") for each in result)
