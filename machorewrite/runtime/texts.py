"""What an assembler is given: text that names no symbol and no address."""

import re
from typing import NamedTuple

from ..support import RewriteError, shown

STATEMENT = re.compile(r"((?:[ \t]*[\w.$]+:)*)([^\n;]*)")
"""Its labels, and the rest."""


class Text(NamedTuple):
    source: str
    is_att: bool
    snippet: str
    """What a message calls the snippet that it is part of."""

    def refusal(self, reason: str) -> RewriteError:
        return RewriteError(f"{self.snippet}: cannot assemble it: {shown(reason)}. Check it with llvm-mc.")
