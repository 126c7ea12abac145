"""What `sign` is asked, and what it reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from ..declaration import Lines


@dataclass(frozen=True)
class SignRequest:
    file_name: str
    identifier: str | None = None
    entitlements: dict[str, object] | None = None
    bundle_identifier: str | None = None
    bundle_files: Mapping[int, bytes] = field(default_factory=dict)
    """The Info.plist and resource seal of the bundle that this is the executable of."""
    with_sha1: bool = False
    """Whether any slice of the file targets a system that lacks SHA-256."""
    follows_rewrite: bool = False
    """Whether the run is for other passes, and signs only because they would leave a stale signature."""

    @property
    def is_wanted(self) -> bool:
        """Whether the signature is itself what the user asked for."""
        return not self.follows_rewrite or bool(self.identifier) or self.entitlements is not None


class SignResult(TypedDict):
    identifier: str
    hashes: list[str]
    entitlements: bool
    hardened_runtime: bool
    linker_signed: bool


def summary(result: SignResult, verbose: bool) -> Lines:
    extras = {"entitlements": result["entitlements"], "hardened runtime": result["hardened_runtime"]}
    kept = [name for name, present in extras.items() if present]
    yield "signed", f"ad hoc as {result['identifier']}" + (f", with {' and '.join(kept)}" if kept else "")
