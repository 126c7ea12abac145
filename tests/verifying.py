"""What `verify` has against one binary, or against a rewrite."""

from pathlib import Path

import machorewrite


def faults(*paths: Path, **options: object) -> list[str]:
    return [fault for item in machorewrite.verify(*paths, **options)["checked"] for fault in item["faults"]]


def report(*paths: Path) -> str:
    """The faults of a check that must fail."""
    result = machorewrite.verify(*paths)
    assert not result["passed"]
    return "\n".join(fault for item in result["checked"] for fault in item["faults"])
