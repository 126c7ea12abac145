"""Plumbing that knows nothing of Mach-O: columns, errors, text, the second core, and safe file replacement.

It imports no other layer.
"""

from .compiled import prefer_compiled
from .errors import MalformedError, RewriteError, SelfCheckError, check_reuse, located, reading
from .text import counted, shell_word, shown, some

__all__ = ["MalformedError", "RewriteError", "SelfCheckError", "check_reuse", "counted", "located", "reading",
           "shell_word", "shown", "some"]  # fmt: skip

prefer_compiled()
