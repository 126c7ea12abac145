"""`rebind`: points an import at another function."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from ...inputs.options import MapOptions, Option, RewriteOptions
from ..declaration import Pass, Work
from .result import Rebound, summary

if TYPE_CHECKING:
    from .slots import Rebinding

_NAMING = ("tasks", "task_file", "defer", "run_stages", "rebind")


class RebindOptions(RewriteOptions, MapOptions, total=False):
    library: Annotated[
        str | None, Option("The library to import the functions from.", "INSTALL_NAME", "--from", needs=_NAMING)
    ]
    uuid: Annotated[str | None, Option("The build that 0x addresses belong to.", "UUID", needs=_NAMING)]


class RebindRequest(RebindOptions, total=False):
    rebind: Annotated[Sequence[str], Option("Point an import elsewhere.", "OLD=NEW")]


@dataclass(frozen=True)
class Rebind(Pass):
    """Point an import at another function, in the binary or in a library.

    \b
    Example:
      machorewrite rebind App _NSLog=_quiet_log
    """

    name, options, asked_by = "rebind", RebindRequest, ("rebind",)
    summary = staticmethod(summary)
    rebinding: "Rebinding"

    @classmethod
    def of(cls, binary: Path, options: RebindRequest) -> Self:
        from .slots import Rebinding

        return cls(Rebinding.parse(options["rebind"], options.get("library"), options.get("uuid")))

    def run(self, work: Work) -> list[Rebound]:
        from .slots import rebind

        return rebind(work.image, work.original, self.rebinding)
