"""Runs one program and shows what it printed and how many pages of code it touched: `python -m loader PROGRAM`."""

import argparse
import sys
import textwrap
from pathlib import Path

from . import LoaderError, System, run


def main() -> int:
    parser = argparse.ArgumentParser(prog="loader", description="Run a small Mach-O program in an emulator.")
    parser.add_argument("--traces", metavar="FOLDER", type=Path, help="where an instrumented program writes its trace")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    try:
        if options.traces:
            options.traces.mkdir(parents=True, exist_ok=True)
        system = System(options.traces, {"MACHOREWRITE_TRACE": "/"}) if options.traces else None
        result = run(options.program, arguments=options.arguments, system=system)
    except (LoaderError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(textwrap.indent(result.stdout, "  | "), end="")
    print(f"  16 KiB pages of code touched: {len(result.pages)}")
    return result.status


if __name__ == "__main__":
    sys.exit(main())
