"""The codesign commands that replace ad-hoc signatures with a real identity."""

from collections.abc import Sequence
from pathlib import Path

from ..support import shell_word
from .contents import Code

_CODESIGN = 'codesign --force --sign "$IDENTITY" --preserve-metadata=identifier,entitlements,flags,runtime'
# Older releases of codesign reject these words, so only code that has constraints gets them.
_CONSTRAINTS = ",launch-constraints,library-constraints"


def finishing_commands(output: Path, is_archive: bool, inside_out: Sequence[Code]) -> list[str]:
    root = output.with_name(output.name + ".unzipped") if is_archive else output
    commands = [
        f"{_CODESIGN}{_CONSTRAINTS if code.has_constraints else ''} {shell_word(str(root / code.signed_path))}"
        for code in inside_out
    ]
    if is_archive:
        archive, folder = shell_word(str(output)), shell_word(str(root))
        return [f"ditto -x -k {archive} {folder}", *commands, f"ditto -c -k --norsrc {folder} {archive}"]
    return commands
