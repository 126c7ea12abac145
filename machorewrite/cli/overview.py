"""The list of commands, and the page that `machorewrite --help` shows."""

HELP_FLAGS = ["-h", "--help"]
COMMANDS = {
    "apply": "Convert, inject, reorder and sign in one run.",
    "convert": "Convert between opcode dyld info and chained fixups.",
    "header": "Print the C header that registers tasks and runs stages.",
    "inject": "Register startup tasks in a data section.",
    "inspect": "Show what happens at launch, and what could be improved.",
    "instrument": "Make a binary record the first call of each function.",
    "order": "Make an order file from traces, or estimate one.",
    "rebind": "Point an import at another function.",
    "reorder": "Move the listed functions onto as few pages as possible.",
    "sign": "Sign ad hoc, or check a signature.",
    "translate": "Turn a rewritten binary's addresses into the original's.",
    "verify": "Check a binary against the loader's rules and its original.",
}
"""Each is the `command` of the module with that name."""

_HEAD = """\
Usage: machorewrite [OPTIONS] COMMAND [ARGS]...

  Make a linked Mach-O binary launch faster, with no source, relink or Mac.

  Example:
    machorewrite apply App --to chained --order app.order -o App.fast

Options:
  --version   Show the version and exit.
  -h, --help  Show this message and exit.

Commands:"""


def overview() -> str:
    return "\n".join([_HEAD, *(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())])
