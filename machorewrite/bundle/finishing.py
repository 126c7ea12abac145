"""Replaces ad-hoc signatures with a real identity: the codesign commands to print, and running them."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..inputs.options import Guessed
from ..support import RewriteError, shell_word, shown
from .contents import Code

_KEPT = "--preserve-metadata=identifier,entitlements,flags,runtime"
# Older releases of codesign reject these words, so only code that has constraints gets them.
_CONSTRAINTS = ",launch-constraints,library-constraints"


def finishing_commands(output: Path, is_archive: bool, inside_out: Sequence[Code]) -> list[str]:
    root = output.with_name(output.name + ".unzipped") if is_archive else output
    commands = [
        f'codesign --force --sign "$IDENTITY" {_kept(code.has_constraints)} {shell_word(str(root / code.signed_path))}'
        for code in inside_out
    ]
    if is_archive:
        archive, folder = shell_word(str(output)), shell_word(str(root))
        return [f"ditto -x -k {archive} {folder}", *commands, f"ditto -c -k --norsrc {folder} {archive}"]
    return commands


class Codesign:
    def __init__(self, identity: str) -> None:
        if not identity:
            raise RewriteError("--codesign is empty. Give an identity, or leave it out.")
        self._identity = identity
        self.paths: dict[Path, bool] = {}
        """Inside out, each with whether its signature has launch constraints."""

    @property
    def is_xcodes(self) -> bool:
        """Xcode signs its own product later, and not what is embedded in it."""
        return isinstance(self._identity, Guessed)

    def run(self) -> None:
        if not shutil.which("codesign"):
            raise RewriteError("codesign is not on the PATH. Sign on a Mac, or leave out --codesign.")
        for path, has_constraints in self.paths.items():
            command = ["codesign", "--force", "--sign", self._identity, *self._build_flags(), _kept(has_constraints),
                       "--generate-entitlement-der", str(path.absolute())]  # fmt: skip
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                said = shown(" ".join(done.stderr.split())) or f"status {done.returncode}"
                raise RewriteError(f"codesign failed on {shown(str(path))}: {said}. Check the identity.")

    def _build_flags(self) -> list[str]:
        """As Xcode signs an embedded copy."""
        if not self.is_xcodes:
            return []
        try:
            flags = shlex.split(os.environ.get("OTHER_CODE_SIGN_FLAGS", ""))
        except ValueError as error:
            raise RewriteError("OTHER_CODE_SIGN_FLAGS has an unmatched quote. Correct it.") from error
        return flags + ["--timestamp=none"] * (os.environ.get("DEPLOYMENT_POSTPROCESSING") != "YES")


def _kept(has_constraints: bool) -> str:
    return _KEPT + _CONSTRAINTS * has_constraints
