"""The tutorial's commands, taken from the page, print what it shows."""

import re
from pathlib import Path

from harness.commands import DOCS, shell

BETWEEN = "--- next command ---"


def steps() -> list[tuple[str, str]]:
    """Each command in a `console` block, and the output shown under it."""
    blocks = re.findall(r"^```console\n(.*?)^```", (DOCS / "tutorial.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks), re.MULTILINE)


def pattern(shown: str) -> str:
    """A line of `...` stands for any lines."""
    return "".join(r"(?:.*\n)+" if line == "..." else re.escape(line + "\n") for line in shown.splitlines())


def test_the_tutorial_prints_what_it_shows_and_ends_on_fewer_pages(tmp_path: Path) -> None:
    for name in ("corpus", "tests"):
        (tmp_path / name).symlink_to(DOCS.parent / name)
    commands, shown = zip(*steps())
    script = f"\necho '{BETWEEN}'\n".join(commands)
    printed = shell(f"exec 2>&1\n{script}", tmp_path).stdout.split(BETWEEN + "\n")
    for command, expected, output in zip(commands, shown, printed, strict=True):
        assert re.fullmatch(pattern(expected), output), f"$ {command}\n{output}"

    runs = dict(zip(commands, printed))
    (before, pages_before), (after, pages_after) = (
        runs[f"emulate {name}"].split("pages of code touched:") for name in ("App", "App.fast")
    )
    assert after == before
    assert int(pages_after) < int(pages_before)
