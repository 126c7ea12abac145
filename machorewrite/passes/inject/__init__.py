"""`inject`: registers startup tasks, runs their stages, and defers initializers and `+load` methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from ...inputs.options import Option, StrPath
from ..declaration import Pass, Work
from ..rebind import RebindOptions
from .result import InjectResult, summary

if TYPE_CHECKING:
    from .request import Injection

_ASKING = ("tasks", "task_file", "defer", "run_stages")


class InjectOptions(RebindOptions, total=False):
    task_file: Annotated[StrPath | None, Option("A file of tasks.", "FILE.toml", "--tasks")]
    defer: Annotated[Sequence[str], Option("A static initializer, or '+[Class load]', to make a task.", "NAME")]
    run_stages: Annotated[Sequence[str], Option("Run this stage before main.", "NAME", "--run-stage")]
    stage: Annotated[str | None, Option("The stage that the tasks belong to.", "NAME", needs=_ASKING)]
    layout: Annotated[
        str | None, Option("pointer, staged, beehive, beehive-service, gaia, or your own.", "NAME", needs=_ASKING)
    ]
    section: Annotated[
        str | None, Option("Where the records go, if not where the layout puts them.", "SEG,SECT", needs=_ASKING)
    ]


class InjectRequest(InjectOptions, total=False):
    tasks: Annotated[Sequence[str], Option("A function or 0x address.", "SYMBOL", "--task")]


@dataclass(frozen=True)
class Inject(Pass):
    """Register startup tasks in a data section.

    \b
    Examples:
      machorewrite inject App --task _warm_caches
      machorewrite inject App --defer '+[Analytics load]' --stage idle
    """

    name, options, asked_by = "inject", InjectRequest, _ASKING
    summary = staticmethod(summary)
    injection: "Injection"

    @classmethod
    def of(cls, binary: Path, options: InjectRequest) -> Self:
        from .request import injection_for

        return cls(injection_for(options))

    def run(self, work: Work) -> InjectResult:
        from .tasks import inject

        work.tasks_digest = self.injection.digest
        return inject(work.image, work.original, self.injection)
