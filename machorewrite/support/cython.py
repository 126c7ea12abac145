"""Stands in for Cython's pure Python mode where a module runs uncompiled, so that Cython need not be installed.

The build drops each import of this module, and gives the C types in `hatch_build.py` the names of those below. Add what
else of Cython you need here. Its users need `from __future__ import annotations`.
"""

import builtins
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., object])

compiled = False

Int: TypeAlias = builtins.int
"""64 bits."""
Cells: TypeAlias = memoryview
"""A column of those. NumPy's own items are slow to reach, and wrap around."""
FixedCells: TypeAlias = memoryview
"""One that is only read."""
Flags: TypeAlias = bytearray
Bytes: TypeAlias = bytes | bytearray | memoryview
bint: TypeAlias = bool

# To mypy, `uchar` and `uchar[::1]` are one type. A module that names these needs its `valid-type` off.
uchar: Any = None
schar: Any = None
short: Any = None
ushort: Any = None
int: Any = None
longlong: Any = None
Py_ssize_t: Any = None


def _unchanged(function: _Function) -> _Function:
    return function


class _NoGil(nullcontext[None]):
    """Both a decorator and a context."""

    def __call__(self, function: _Function) -> _Function:
        return function


cfunc = ccall = cclass = final = inline = _unchanged
nogil = _NoGil()


def cast(kind: object, value: Any) -> Any:
    """Unlike C's, it does not wrap: mask the value first."""
    return value


def declare(kind: object, value: Any = None, *, visibility: str = "private") -> Any:
    return value
