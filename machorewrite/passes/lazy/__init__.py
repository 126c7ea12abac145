"""`lazy`: loads a library on its first use. Which images give up which links is planned in `bundle/lazy/`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from ...inputs.options import Option, RewriteOptions
from ..declaration import Pass, Work
from .result import LazyLibrary, summary

if TYPE_CHECKING:
    from .links import Link


class LazyRequest(RewriteOptions, total=False):
    lazy: Annotated[Sequence[str], Option("Load this library on its first use.", "LIBRARY")]


@dataclass(frozen=True)
class Lazy(Pass):
    """Load libraries on their first use, and not at launch.

    A library is named by its install name, its file name or its framework's name.

    \b
    Example:
      machorewrite lazy App.app Kit Maps
    """

    name, options, asked_by, activity = "lazy", LazyRequest, ("lazy",), "Finding the uses in"
    summary = staticmethod(summary)
    names: tuple[str, ...] = ()
    links: "Mapping[str, list[Link]]" = field(default_factory=dict)
    """By architecture, once the names are planned."""

    @classmethod
    def of(cls, binary: Path, options: LazyRequest) -> Self:
        return cls(tuple(options["lazy"]))

    def applies_to(self, work: Work) -> bool:
        return bool(self.links.get(work.image.arch))

    def run(self, work: Work) -> list[LazyLibrary]:
        from .links import postpone

        return postpone(work.image, self.links[work.image.arch])
