"""`instrument`: makes a binary record the first call of each function, or the time of what runs before `main`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from ...inputs.options import Option, RewriteOptions
from ..declaration import Pass, Work
from .result import InstrumentResult, summary


class InstrumentOptions(RewriteOptions, total=False):
    blocks: Annotated[bool, Option("Record each arm64 block that runs, for `reorder` to copy.", excludes="time")]
    time: Annotated[bool, Option("Time each +load, initializer and startup task, for `timeline`.", excludes="blocks")]
    task_sections: Annotated[
        Sequence[str],
        Option("Also time the tasks in this section of your own.", "SEG,SECT", "--task-section", needs=("time",)),
    ]


@dataclass(frozen=True)
class Instrument(Pass):
    """Make a binary record its first calls, or its launch times.

    Each run writes a trace, for `order` or with --time for `timeline`, in $MACHOREWRITE_TRACE, or else in $TMPDIR.

    \b
    Example:
      machorewrite instrument App -o App.traced
      machorewrite instrument App --blocks -o App.traced
      machorewrite instrument App.app --all-images --time -o Timed.app
    """

    name, options, asked_by, activity = "instrument", InstrumentOptions, ("time", "blocks"), "Instrumenting"
    suits_any_image = True
    summary = staticmethod(summary)
    time: bool = False
    task_sections: tuple[tuple[str, str], ...] = ()
    blocks: bool = False

    @classmethod
    def is_asked(cls, options: InstrumentOptions) -> bool:
        return bool(options.get("time") or options.get("blocks"))

    @classmethod
    def of(cls, binary: Path, options: InstrumentOptions) -> Self:
        from ...inputs.layouts import parse_section

        sections = tuple(map(parse_section, options.get("task_sections", ())))
        return cls(bool(options.get("time")), sections, bool(options.get("blocks")))

    def run(self, work: Work) -> InstrumentResult:
        if self.time:
            from .timing import time_launch

            return time_launch(work.image, work.job.name, self.task_sections)
        from .tracing import instrument

        return instrument(work.image, work.job.name, self.blocks)
