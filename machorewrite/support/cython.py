"""Stands in for Cython's pure Python mode where a module runs uncompiled, so that Cython need not be installed.

The build turns `from ..support import cython` into `import cython`. Add what else of Cython you need here.
Its users need `from __future__ import annotations`, and mypy's `valid-type` off if they name a buffer's type.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., object])

compiled = False

# To mypy, `uchar` and `uchar[::1]` are one type.
bint: TypeAlias = Any
uchar: TypeAlias = Any
schar: TypeAlias = Any
short: TypeAlias = Any
ushort: TypeAlias = Any
int: TypeAlias = Any
uint: TypeAlias = Any
longlong: TypeAlias = Any
ulonglong: TypeAlias = Any
Py_ssize_t: TypeAlias = Any
void: TypeAlias = None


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
