"""Make a linked Mach-O binary launch faster. The names in `__all__` are the public API; every submodule is private."""

from .api import (
    apply,
    check_signature,
    convert,
    header,
    inject,
    inspect,
    instrument,
    order,
    rebind,
    reorder,
    sign,
    translate,
    verify,
)
from .errors import RewriteError
from .results import CheckResult, InspectResult, OrderResult, RewriteResult, TranslateResult, VerifyResult

__version__ = "0.1.0"
__all__ = [
    "CheckResult",
    "InspectResult",
    "OrderResult",
    "RewriteError",
    "RewriteResult",
    "TranslateResult",
    "VerifyResult",
    "apply",
    "check_signature",
    "convert",
    "header",
    "inject",
    "inspect",
    "instrument",
    "order",
    "rebind",
    "reorder",
    "sign",
    "translate",
    "verify",
]
