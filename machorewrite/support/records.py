"""Frozen dataclasses that are quick to define. Every run defines dozens, and `dataclass` compiles six methods each."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(kind: type[Class]) -> type[Class]:
    """Like `dataclass(frozen=True)`, but it is mypy that refuses an assignment."""
    kind.__doc__ = kind.__doc__ or kind.__name__  # Or `dataclass` works one out.
    for name, method in (("__eq__", _equal), ("__hash__", _hash), ("__repr__", _text)):
        if name not in vars(kind):
            setattr(kind, name, method)
    return dataclass(kind, eq=False, repr=False)


def _compared(self: Any) -> tuple[object, ...]:
    return tuple(getattr(self, each.name) for each in fields(self) if each.compare)


def _equal(self: Any, other: object) -> Any:
    return _compared(self) == _compared(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(_compared(self))


def _text(self: Any) -> str:
    values = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(values)})"
