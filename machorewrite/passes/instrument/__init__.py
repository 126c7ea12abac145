"""`instrument`: makes a binary record the first call of each function."""

from ...inputs.options import RewriteOptions
from ..declaration import Pass, Work
from .result import InstrumentResult, summary


class Instrument(Pass):
    """Make a binary record the first call of each function.

    Each run writes a trace, for `order`, in $MACHOREWRITE_TRACE, or else in $TMPDIR.

    \b
    Example:
      machorewrite instrument App -o App.traced
      machorewrite instrument App.app --all-images -o Traced.app
    """

    name, options, activity = "instrument", RewriteOptions, "Instrumenting"
    suits_any_image = True
    summary = staticmethod(summary)

    def run(self, work: Work) -> InstrumentResult:
        from .tracing import instrument

        return instrument(work.image, work.job.name)
