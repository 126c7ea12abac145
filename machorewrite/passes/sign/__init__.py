"""`sign`: signs ad hoc. Every rewrite that changes a slice ends with it, unless told not to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from ...inputs.options import Option, OutputOptions, StrPath
from ...support import RewriteError
from ..declaration import Pass, Work
from .result import SignRequest, SignResult, summary


class SignOptions(OutputOptions, total=False):
    identifier: Annotated[str | None, Option("The signature's identifier. By default the old one is kept.", "ID")]
    entitlements: Annotated[StrPath | None, Option("Entitlements to use in place of the old ones.", "PLIST")]


@dataclass(frozen=True)
class Sign(SignRequest, Pass):
    """Sign ad hoc, or check a signature.

    \b
    Examples:
      machorewrite sign App.app --entitlements app.entitlements
      machorewrite sign App.app --check
    """

    name, options, asked_by = "sign", SignOptions, ("identifier", "entitlements")
    edits_code = needs_fixups = False
    summary = staticmethod(summary)

    @classmethod
    def is_asked(cls, options: Any) -> bool:
        if not options.get("sign", True) and any(map(options.get, cls.asked_by)):
            raise RewriteError("an identifier or entitlements need a signature. Leave out --no-sign.")
        return options.get("sign", True)

    @classmethod
    def of(cls, binary: Path, options: SignOptions) -> Self:
        from ...inputs.plists import read_plist

        path = options.get("entitlements")
        return cls(binary.name, options.get("identifier"), None if path is None else read_plist(Path(path)))

    def applies_to(self, work: Work) -> bool:
        return self.is_wanted or work.image.is_changed

    def run(self, work: Work) -> SignResult:
        from .contents import prepare_signature

        work.signing, result = prepare_signature(work.image, self)
        return result
