"""The command line: one module per command, and the only code that prints."""

import sys

from .overview import HELP_FLAGS, overview


def main() -> None:
    # Loading click is most of what the overview would cost.
    if len(sys.argv) == 2 and sys.argv[1] in HELP_FLAGS:
        print(overview())
    else:
        from .group import commands
        from .tuning import exit_at_once

        try:
            commands(prog_name="machorewrite")
        except SystemExit as stop:
            exit_at_once(int(stop.code or 0))
