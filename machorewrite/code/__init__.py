"""The vocabulary of code, with no CPU and no policy: functions, references, and the scan for relative pointers.

It may import `image` and every layer below.
"""

from .functions import Functions, has_starts, is_stubs
from .references import NO_PARTNER, References, Role, Uses

__all__ = ["NO_PARTNER", "Functions", "References", "Role", "Uses", "has_starts", "is_stubs"]
