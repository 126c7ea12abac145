"""Carries out the plan for one slice, or refuses it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...analysis.library_uses import Blocker, LibraryUses
from ...image.model import Image
from ...image.policy import can_delay_init
from ...support import RewriteError, counted, shown, some
from .result import LazyLibrary

_REASONS_SHOWN, _SYMBOLS_SHOWN = 8, 5


@dataclass(frozen=True)
class Link:
    """What one slice is to do about one library."""

    install_name: bytes
    is_function: Callable[[bytes], bool | None] = lambda name: None
    settled: str = ""
    """The outcome, if there is nothing to edit."""
    leaving: list[str] = field(default_factory=list)


class Obstacle(NamedTuple):
    library: str
    """The install name."""
    image: str
    """The path of the image that cannot wait. Empty if the message names it already."""
    blocker: Blocker


def uses_by_name(image: Image, links: Sequence[Link]) -> dict[bytes, list[LibraryUses]]:
    """A name may have several load commands."""
    from ...analysis.library_uses import uses_of

    by_name = {link.install_name: link for link in links if not link.settled}
    chosen = {ordinal: by_name[name] for ordinal, name in enumerate(image.libraries, 1) if name in by_name}
    uses = uses_of(image, list(chosen), lambda ordinal, name: chosen[ordinal].is_function(name)) if chosen else {}
    return {name: [uses[ordinal] for ordinal in chosen if chosen[ordinal] is link] for name, link in by_name.items()}


def obstacles_in(path: str, uses: dict[bytes, list[LibraryUses]]) -> list[Obstacle]:
    return [Obstacle(shown(name), path, it) for name, each in uses.items() for use in each for it in use.blockers]


def postpone(image: Image, links: Sequence[Link]) -> list[LazyLibrary]:
    uses = uses_by_name(image, links)
    refuse(obstacles_in("", uses))
    results: list[LazyLibrary] = []
    delayed, added = set[int](), set(image.libraries) - set(Image(image.source).libraries)
    for link in links:
        own, outcome = uses.get(link.install_name, []), link.settled
        if outcome == "already" and link.install_name in added:
            raise RewriteError(f"this run is what links {shown(link.install_name)}. Make it lazy in a second run.")
        count = sum(len(use.imports) for use in own)
        if not outcome:
            outcome = "dropped" if not count else "delayed" if can_delay_init(image, link.install_name) else "lazy"
        delayed |= {use.ordinal for use in own if outcome == "delayed"}
        results.append({"name": shown(link.install_name), "outcome": outcome, "imports": count,
                        "leaving": link.leaving})  # fmt: skip
    if uses:
        from ...edit.lazy import make_lazy

        make_lazy(image, [use for each in uses.values() for use in each], delayed)
    return results


def refuse(obstacles: Iterable[Obstacle]) -> None:
    """One reason for each kind of obstacle, and the symbols of the others of its kind."""
    groups: dict[tuple[str, str, str], list[Blocker]] = {}
    for library, image, blocker in dict.fromkeys(obstacles):
        groups.setdefault((library, image, blocker.code), []).append(blocker)
    if not groups:
        return
    libraries = list(dict.fromkeys(library.rpartition("/")[2] for library, _, _ in groups))
    lines = []
    for (library, image, _), (first, *rest) in list(groups.items())[:_REASONS_SHOWN]:
        place = ", in ".join(filter(None, [library.rpartition("/")[2] * (len(libraries) > 1), shown(image)]))
        lines.append(f"{place}: {first.reason}" if place else first.reason)
        if others := list(dict.fromkeys(shown(each.symbol) for each in rest if each.symbol not in (b"", first.symbol))):
            lines.append(f"  Likewise {some(others, _SYMBOLS_SHOWN)}.")
    if hidden := sum(map(len, list(groups.values())[_REASONS_SHOWN:])):
        lines.append(f"and {counted(hidden, 'other obstacle')}, which `inspect --json` lists.")
    listing = "".join(f"\n  {line}" for line in lines)
    raise RewriteError(f"{some(libraries)} cannot be lazy:{listing}\n"
                       f"Remove the causes, or leave {'it' if len(libraries) == 1 else 'them'} out.")  # fmt: skip
