"""Stands in for Cython's pure Python mode where a module runs uncompiled, so that Cython need not be installed.

The build turns `from ..support import cython` into `import cython`. Add what else of Cython you need here.
Its users need `from __future__ import annotations`, and mypy's `valid-type` off if they name a buffer's type.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., object])

compiled = False

# To mypy, `uchar` and `uchar[::1]` are one type.
bint: Any = None
uchar: Any = None
schar: Any = None
short: Any = None
ushort: Any = None
int: Any = None
uint: Any = None
longlong: Any = None
ulonglong: Any = None
Py_ssize_t: Any = None
void: Any = None


def _unchanged(function: _Function) -> _Function:
    return function


class _NoGil(nullcontext[None]):
    """Both a decorator and a context."""

    def __call__(self, function: _Function) -> _Function:
        return function


cfunc = ccall = cclass = final = inline = _unchanged
nogil = _NoGil()


def exceptval(value: object = None, *, check: bool = True) -> Callable[[_Function], _Function]:
    return _unchanged


def cast(kind: object, value: Any) -> Any:
    """Unlike C's, it does not wrap: mask the value first."""
    return value


def declare(kind: object, value: Any = None, *, visibility: str = "private") -> Any:
    return value


def typedef(kind: object) -> Any:
    return kind
