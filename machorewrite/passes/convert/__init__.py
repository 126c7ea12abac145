"""`convert`: between opcode dyld info and chained fixups."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from ...inputs.options import Option, RewriteOptions
from ...support import RewriteError
from ..declaration import Pass, Work
from .result import ConvertResult, summary

if TYPE_CHECKING:
    from ...image.policy import MinimumOS
    from .info_plists import InfoPlist


class ConvertOptions(RewriteOptions, total=False):
    min_os: Annotated[str | None, Option("The minimum OS to declare.", "VERSION|keep", config="run", needs=("to",))]


class ConvertRequest(ConvertOptions, total=False):
    to: Annotated[Literal["chained", "opcodes"] | None, Option("The fixup form.", config="run")]


@dataclass(frozen=True)
class Convert(Pass):
    """Convert between opcode dyld info and chained fixups.

    \b
    Example:
      machorewrite convert libfoo.dylib --to chained
    """

    name, options, asked_by, activity, edits_code = "convert", ConvertRequest, ("to",), "Converting", False
    summary = staticmethod(summary)
    to: Literal["chained", "opcodes"]
    min_os: "MinimumOS"
    may_raise_min_os: bool = True
    is_min_os_assured: bool = False
    """Whether the bundle around the image already needs a system with chains."""
    plists: "tuple[InfoPlist, ...]" = ()
    """Those that state its minimum OS, and that the run does not edit."""

    @classmethod
    def of(cls, binary: Path, options: ConvertRequest) -> Self:
        from ...image.policy import Version
        from .info_plists import plists_around

        if (to := options["to"]) not in ("chained", "opcodes"):
            raise RewriteError(f"{to!r} is not a fixup form. Choose chained or opcodes.")
        text = options.get("min_os")
        min_os: MinimumOS = None if text is None else "keep" if text == "keep" else Version.parse(text)
        return cls(to, min_os, plists=plists_around(binary))

    def run(self, work: Work) -> Callable[[], ConvertResult]:
        from .conversion import convert, describe

        before = convert(work.image, self.to, self.min_os, self.may_raise_min_os, self.is_min_os_assured, self.plists)
        return lambda: describe(work.image, before)
