"""Names and numbers as people read them."""

import shlex
from collections.abc import Sequence


def shown(name: bytes | str) -> str:
    """A name from a binary, with anything that could steer a terminal spelled out."""
    text = name if isinstance(name, str) else name.decode(errors="backslashreplace")
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shell_word(text: str) -> str:
    """A path or name as one argument of a command that the user will paste."""
    text = f"./{text}" if text.startswith("-") and not text.startswith("-[") else text
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in text.encode(errors="surrogateescape")) + "'"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(names: Sequence[str], limit: int = 3) -> str:
    """The first few names of a list that may be long."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
