"""Task files, as people write and save them."""

from pathlib import Path

import pytest

import machorewrite
from harness import LAUNCH, image_of, run, uuid_of
from machorewrite import RewriteError

TASKS = '# Démarrage\nversion = 1\n\n[[task]]\nsymbol = "task_one"\npriority = 2\n\n[[task]]\nsymbol = "task_two"\n'
OWN = '[layouts.own]\nsection = "__DATA,__own"\nfields = [{ name = "run", type = "function" }, %s]\n'


def inject(content: bytes, out: Path) -> list[str]:
    out.with_name("tasks.toml").write_bytes(content)
    machorewrite.inject(LAUNCH.path, task_file=out.with_name("tasks.toml"), output=out)
    return [line for line in run(LAUNCH, out).stdout.splitlines() if line.startswith("task")]


@pytest.mark.parametrize(
    "content",
    [TASKS.encode("utf-8-sig"), TASKS.replace("\n", "\r\n").encode(), TASKS.encode("cp1252"), TASKS.strip().encode()],
    ids=["byte-order mark", "CRLF", "Windows-1252", "no final newline"],
)
def test_lower_priorities_come_first_however_the_file_was_saved(content: bytes, out: Path) -> None:
    assert inject(content, out) == ["task two", "task one"]


def test_addresses_and_architectures(out: Path) -> None:
    address = image_of(LAUNCH.path).symbols["_task_one"]
    tasks = f'task = [{{ address = {address:#x} }}, {{ symbol = "task_two", arch = "x86_64" }}]'
    assert inject(f'uuid = "{uuid_of(LAUNCH.path)}"\n{tasks}'.encode(), out) == ["task one"]
    with pytest.raises(RewriteError, match="belong to build"):
        inject(f'uuid = "{"0" * 32}"\n{tasks}'.encode(), out)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no task"),
        ("[[task]\n", "not valid TOML"),
        ("version = 2", "Upgrade machorewrite"),
        ('[[tasks]]\nsymbol = "a"', "Did you mean task"),
        ('[[task]]\nsymbol = "a"\n[[task]]\nsymbl = "b"', "task 2: unknown key symbl. Did you mean symbol"),
        ('task = [{ symbol = "a", priority = "1" }]', "priority must be a whole number"),
        ('task = [{ symbol = "a", stage = 1 }]', "stage must be text"),
        ('task = [{ symbol = "a", address = 16 }]', "exactly one of"),
        ('task = [{ symbol = "a", layout = "gaia" }]', "needs a stage"),
        ('task = [{ symbol = "a", layout = "pointer", stage = "b" }]', "has no stage name"),
        ('task = [{ symbol = "a", layout = "gaya" }]', "Did you mean gaia"),
        ('task = [{ symbol = "task_one", section = "__DATA,__startup_data" }]', "own section"),
        ('task = [{ defer = "a" }]', "needs a stage"),
        ('task = [{ asm = " " }]', "asm is empty"),
        (OWN % '{ name = "n", type = "u8", value = 256 }', "does not fit in u8"),
        (OWN % '{ name = "n", type = "int" }', "a known type"),
        (OWN % '{ name = "section", type = "string" }', "Rename that field"),
    ],
)
def test_refusals(text: str, message: str, out: Path) -> None:
    with pytest.raises(RewriteError, match=message):
        inject(text.encode(), out)
    assert not out.exists()
