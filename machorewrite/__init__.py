"""Make a linked Mach-O binary launch faster. The names in `__all__` are the public API; every submodule is private."""

from .api import *  # noqa: F403
from .api import __all__

__version__ = "0.1.0"
