"""All that a run reads and writes, compared before any work is done."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..inputs.config import DEFAULT_NAME
from ..inputs.options import Guessed, StrPath, declared
from ..support import RewriteError, shown

_OUTPUTS = {
    "output": "-o",
    "dsym_output": "--dsym-output",
    "html": "--html",
    "chrome": "--chrome",
    "address_map": "--address-map",
}


def dsym_sources(options: Mapping[str, Any], binary: Path | None) -> list[StrPath]:
    """Each --dsym, and the dSYMs of an .xcarchive that `binary` lies inside."""
    parents = binary.resolve().parents if binary else ()
    archives = [Guessed(folder / "dSYMs") for folder in parents if folder.suffix == ".xcarchive"]
    return [*options.get("dsym", ()), *archives]


def check_paths(
    options: Mapping[str, Any],
    accepted: type,
    inputs: Iterable[StrPath],
    in_place: Mapping[str, StrPath | None] | None = None,
    tables: Iterable[Mapping[str, Any]] = (),
) -> None:
    """`inputs` adds to the files that the options and the config's `tables` name.

    `in_place` gives, for an output, the one input that it may be, which is then rewritten where it lies.
    """
    read = [*map(Path, inputs), *(path for each in (options, *tables) for path in named_inputs(each, accepted))]
    written: dict[str, Path] = {}
    for name, flag in _OUTPUTS.items():
        if (text := options.get(name)) is None:
            continue
        if not os.fspath(text):
            raise RewriteError(f"{flag} is empty. Give a path, or leave it out.")
        output, own = Path(text), (in_place or {}).get(name)
        if own is None or not (_holds(output, Path(own)) and _holds(Path(own), output)):
            # The command line may have taken the binary from the config, and then has not passed it on.
            for path in [*read, *[output] * (output.name == DEFAULT_NAME and output.exists())]:
                if _holds(path, output) or _holds(output, path):
                    raise RewriteError(f"{flag} {shown(str(output))} would change the input {shown(str(path))}. "
                                       "Choose another name.")  # fmt: skip
            for other, path in written.items():
                if _holds(path, output) or _holds(output, path):
                    raise RewriteError(f"{other} and {flag} overlap at {shown(str(output))}. "
                                       "Give each a name of its own.")  # fmt: skip
            written[flag] = output


def named_inputs(options: Mapping[str, Any], accepted: type) -> Iterator[Path]:
    """A --dsym may be a folder that holds much else, so callers list the dSYMs that were found."""
    for name, option in declared(accepted).items():
        if option.kind is Path and name not in (*_OUTPUTS, "dsym") and (value := options.get(name)):
            yield from map(Path, value if option.is_list else [value])


def _holds(outer: Path, inner: Path) -> bool:
    """Or is. Apple's file systems ignore case and Unicode form, so whatever exists is compared by identity."""
    outer, inner = Path(os.path.realpath(outer)), Path(os.path.realpath(inner))
    if not os.path.exists(outer):
        return inner.is_relative_to(outer)
    return any(os.path.exists(path) and path.samefile(outer) for path in (inner, *inner.parents))
