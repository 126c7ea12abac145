"""`resolve-weak`: stops dyld searching for the weak definitions that an executable has itself."""

from dataclasses import dataclass
from typing import Annotated

from ...inputs.options import Option, RewriteOptions
from ..declaration import Pass, Work
from .result import ResolveWeakResult, summary


class ResolveWeakRequest(RewriteOptions, total=False):
    resolve_weak: Annotated[bool, Option("Turn lookups of an executable's own weak definitions into rebases.")]


@dataclass(frozen=True)
class ResolveWeak(Pass):
    """Stop dyld searching for an executable's own weak definitions.

    \b
    Example:
      machorewrite resolve-weak App.app
    """

    name, options, asked_by = "resolve_weak", ResolveWeakRequest, ("resolve_weak",)
    summary = staticmethod(summary)

    def run(self, work: Work) -> ResolveWeakResult:
        from .lookups import resolve_weak

        return resolve_weak(work.image, work.neighbours)
