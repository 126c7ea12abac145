"""The installed command as a build runs it, and the examples in the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"


def example(page: str, language: str) -> str:
    """The first fenced block in this language."""
    found = re.search(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language} block"
    return found[1]


def shell(script: str, folder: Path, status: int = 0, **settings: str) -> subprocess.CompletedProcess[str]:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    finished = subprocess.run(["bash", "-ec", script], cwd=folder, env={**os.environ, "PATH": path, **settings},
                              capture_output=True, text=True, check=False)  # fmt: skip
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished
