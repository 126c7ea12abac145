"""`machorewrite-ld`. Every link of a build comes through here, so it imports nothing that passing through can spare."""

import gc
import os
import sys

from ..linker import process
from ..linker.arguments import CONFIG_FLAG, Arguments, may_name_config


def main() -> None:
    try:
        status = _link(sys.argv[1:])
    except process.LinkerError as error:
        _complain("error", str(error))
        status = 1
    except process.Stopped as stop:
        status = -stop.number
    except KeyboardInterrupt:
        status = -process.INTERRUPT
    if status < 0:
        process.die_of(-status)
    sys.exit(status)


def _link(given: list[str]) -> int:
    linker = process.find_linker(sys.argv[0])
    if not may_name_config(given):
        process.become(linker, given)
    if (arguments := Arguments(given)).config == "":
        _complain("error", f"{CONFIG_FLAG} needs a file. Write -Xlinker {CONFIG_FLAG} -Xlinker FILE.toml.")
        return 2
    if (arguments.config is None or arguments.makes_no_image) and not arguments.needs_scratch:
        process.become(linker, arguments.for_linker(""))
    from ..linker.wrapping import link_and_rewrite
    from ..support import RewriteError

    # As in `machorewrite` itself.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)
    try:
        status, warnings = link_and_rewrite(linker, arguments)
    except RewriteError as error:
        _complain("error", str(error))
        return 1
    except (OSError, MemoryError) as error:
        _complain("error", f"{str(error) or 'out of memory'}. Check the paths, and the free memory and disk space.")
        return 1
    for warning in warnings:
        _complain("warning", warning)
    return status


def _complain(kind: str, message: str) -> None:
    """One line, as Xcode shows no more. A log that has been closed does not undo a finished link."""
    line = f"{kind}: {' '.join(map(str.strip, message.splitlines()))}\n"
    try:
        os.write(2, line.encode(errors="backslashreplace"))
    except OSError:
        return
