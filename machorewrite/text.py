"""Names and numbers as people read them."""

from collections.abc import Sequence


def shown(name: bytes | str) -> str:
    """A name from a binary, with anything that could steer a terminal spelled out."""
    text = name if isinstance(name, str) else name.decode(errors="backslashreplace")
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(names: Sequence[str], limit: int = 3) -> str:
    """The first few names of a list that may be long."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
