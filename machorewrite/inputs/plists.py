"""Property lists: entitlements and Info.plist."""

import plistlib
from pathlib import Path
from typing import Any

from ..support import RewriteError, shown
from .files import read_bytes

LARGEST_PLIST = 64 << 20


def read_plist(path: Path) -> dict[str, Any]:
    return parse_plist(read_bytes(path, LARGEST_PLIST), shown(str(path)))


def parse_plist(data: bytes, source: str) -> dict[str, Any]:
    try:
        value = (
            plistlib.loads(data) if data.startswith(b"bplist") else plistlib.loads(data.lstrip(), fmt=plistlib.FMT_XML)
        )
    except Exception as error:  # plistlib lets expat's errors and many of its own escape.
        raise RewriteError(
            f"{source} is not a valid property list ({shown(str(error))}). Check it with plutil."
        ) from error
    if not isinstance(value, dict):
        raise RewriteError(f"{source} must hold a dictionary. Put its keys inside <dict>.")
    return value
