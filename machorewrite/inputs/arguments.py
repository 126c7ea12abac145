"""Checks what a caller of the API passes against the options' declarations, so that no operation has to."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from ..support import RewriteError, shown
from .options import Option, declared

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

PATH, PATHS = Option("", kind=Path), Option("", kind=Path, is_list=True)
TEXT, TEXTS = Option(""), Option("", is_list=True)
SWITCH = Option("", kind=bool)
ADDRESS, ADDRESSES = Option("", kind=object), Option("", kind=object, is_list=True)
_WANTED = {Path: "a path", str: "a string", bool: "True or False", int: "a whole number", float: "a number",
           object: "an address, as a whole number or a string"}  # fmt: skip


def checked_options(given: Mapping[str, object], options: type) -> Any:
    """An unknown keyword is a mistake in the calling code, not in its input, so it is a TypeError."""
    known = declared(options)
    for name in (name for name in given if name not in known):
        raise TypeError(f"unexpected keyword argument {name!r}")
    # A fraction has a default in the place of None.
    present = {name: value for name, value in given.items() if value is not None or known[name].kind is not float}
    return {name: checked(name, value, known[name]) for name, value in present.items()}


def checked(name: str, value: object, option: Option) -> Any:
    """A list comes back as a tuple, in which a lone value is the one item. None means that nothing was given."""
    if not option.is_list:
        return None if value is None and option.kind is not bool else required(name, value, option)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray | Mapping | os.PathLike):
        return tuple(required(name, item, option) for item in value)
    return () if value is None else (required(name, value, option),)


def required(name: str, value: object, option: Option) -> Any:
    kind = option.kind
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and kind in (str, Path, object):
        return _text(name, value, option)
    if kind is bool and (value is None or isinstance(value, Integral)):
        return bool(value)
    is_number = isinstance(value, Real if kind is float else Integral) and not isinstance(value, bool)
    if is_number and isinstance(value, Real) and kind in (int, float, object):
        return _number(name, int(value) if isinstance(value, Integral) else float(value), option)
    found = "None" if value is None else type(value).__name__
    raise RewriteError(f"{name} cannot be {found}. Give {_WANTED[kind]}.")


def _text(name: str, value: str, option: Option) -> str:
    if option.choices and value not in option.choices:
        raise RewriteError(f"{name} cannot be {value[:40]!r}. Choose {' or '.join(option.choices)}.")
    if option.kind is Path and not value:
        raise RewriteError(f"the path for {option.flag or name} is empty. Give one, or check the variable it is from.")
    try:
        is_usable = b"\0" not in (os.fsencode(value) if option.kind is Path else value.encode(errors="surrogateescape"))
    except UnicodeError:
        is_usable = False
    if not is_usable:
        raise RewriteError(f"{name} holds a NUL or a broken character: {value[:80]!a}. Remove it.")
    return value


def _number(name: str, value: float, option: Option) -> float:
    most = (1 << 64) - 1 if option.most is None else option.most
    if not 0 <= value <= most:
        # Python refuses to print a very long integer.
        found = "that large" if abs(value) >= 1 << 128 else value
        raise RewriteError(f"{option.flag or name} cannot be {found}. Give a number from 0 to {most:,}.")
    return value


def refusing(operation: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Turns the file system's errors into the library's own, wherever a path is first touched."""

    @wraps(operation)
    def wrapper(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        try:
            return operation(*arguments, **keywords)
        except (OSError, RuntimeError) as error:
            # Before Python 3.13, Path.resolve hides a loop of links behind a RuntimeError.
            cause = error if isinstance(error, OSError) else error.__context__
            if not isinstance(cause, OSError):
                raise
            place = shown(str(cause.filename)) if cause.filename else "a file"
            raise RewriteError(f"cannot use {place}: {cause.strerror or cause}. Check the path.") from error

    return wrapper
