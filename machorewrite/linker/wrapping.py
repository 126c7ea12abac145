"""A link that names a config. Its output is rewritten, or it is gone: a build must never take it for finished."""

import os
from contextlib import suppress

from . import process
from .arguments import Arguments, is_own_file


def link_and_rewrite(linker: str, arguments: Arguments) -> tuple[int, list[str]]:
    """The linker's status, or minus the signal that ended it, and the rewrite's warnings."""
    from tempfile import TemporaryDirectory  # Slow to import.

    process.raise_on_signals()
    before = _stamp(arguments.output)
    is_linked = False
    try:
        with TemporaryDirectory(prefix="machorewrite-ld-") as scratch:
            status = process.run(linker, arguments.for_linker(scratch))
            # With nothing to link, -v only prints the version, and an a.out that lies there is someone else's.
            is_query = arguments.prints_version and _stamp(arguments.output) == before
            is_discarded = os.path.exists(arguments.output) and not is_own_file(arguments.output)
            if status or arguments.makes_no_image or is_query or is_discarded:
                return status, []
            is_linked = True
            from .rewriting import rewrite_output

            return 0, rewrite_output(arguments, scratch)
    except BaseException:
        if is_linked or _stamp(arguments.output) != before:
            for path in (arguments.output, arguments.link_map):
                if path and is_own_file(path):
                    with suppress(OSError):
                        os.unlink(path)
        raise


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        return (found := os.stat(path)).st_ino, found.st_ctime_ns
    return None
