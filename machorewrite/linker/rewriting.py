"""Rewrites what the linker wrote, and brings the linker's other outputs into line with it."""

import json
import os
from pathlib import Path
from typing import Any

from .. import api
from ..image.debug_file import STALE_DSYM
from ..image.model import Image
from ..image.signing import find_signature
from ..inputs.config import Config
from ..inputs.files import name_bytes, read_bytes
from ..inputs.options import Guessed, check_values
from ..macho import fat
from ..operations.paths import named_inputs
from ..passes import PASSES, ApplyOptions
from ..passes.pipeline import refuse_warnings
from ..results import RewriteResult
from ..support import RewriteError, located, shown
from ..support.storage import staging
from .arguments import Arguments, is_own_file
from .link_map import Sections, followed
from .settings import UNMET, settings_for, take_from_folders

_INPUT_RECORD = b"\x10"


def rewrite_output(arguments: Arguments, scratch: str) -> list[str]:
    """Returns the warnings. After an error the caller must remove the output."""
    config, output = Path(arguments.config or ""), Path(arguments.output)
    options = settings_for(Config.read(config, ApplyOptions), arguments.image_paths)
    warnings = [
        f"{shown(config.name)}: {key} is ignored in a link, as {reason}."
        for key, reason in UNMET.items()
        if options.pop(key, None)
    ]
    # A folder is an input too, so that a file that is added to it brings a new link.
    inputs = [config, *named_inputs(options, ApplyOptions)]
    warnings += take_from_folders(options, arguments.image_paths)
    if options.get("lazy"):  # One config may serve every target, and not each of them links the library.
        options["lazy"] = list(map(Guessed, options["lazy"]))
    is_strict, archs = options.pop("strict", False), options.pop("archs", None)
    arch, is_signed = _arch_and_signing(output)
    # Each architecture has its own link, so one that is not chosen is no mistake.
    if not archs or arch in archs:
        warnings += _rewrite(output, options | {"sign": is_signed}, _written(arguments.link_map), Path(scratch))
    if is_strict:
        refuse_warnings(warnings)
    if dependencies := _written(arguments.dependency_info):
        inputs += named_inputs(options, ApplyOptions)
        records = [_INPUT_RECORD + os.fsencode(path.absolute()) + b"\0" for path in inputs]
        _replace(dependencies, read_bytes(dependencies) + b"".join(dict.fromkeys(records)))
    return warnings


def _rewrite(output: Path, options: dict[str, Any], link_map: Path | None, scratch: Path) -> list[str]:
    if not any(kind.is_asked(options | {"sign": False}) for kind in PASSES):
        check_values(options, ApplyOptions)
        return []
    warnings: list[str] = []
    if link_map:
        moves = options["address_map"] = scratch / "moves.json"
        result = _apply_with_names(output, options, link_map, warnings)
        if result["changed"]:
            ranges = next((image["ranges"] for image in json.loads(moves.read_bytes())["images"]), None)
            _replace(link_map, followed(read_bytes(link_map), ranges, _sections(output)))
    else:
        result = api.apply(output, **options)
    # dsymutil has yet to run.
    return warnings + [warning for warning in result["warnings"] if STALE_DSYM not in warning]


def _apply_with_names(output: Path, options: dict[str, Any], link_map: Path, warnings: list[str]) -> RewriteResult:
    """Nobody asked for the map to be read, so one that is not understood must not fail the link."""
    try:
        return api.apply(output, maps=[link_map], **options)
    except RewriteError as error:
        if shown(link_map.name) not in str(error):
            raise
    result = api.apply(output, **options)
    warnings.append(f"{shown(link_map.name)} was not understood, so names came from the symbol table alone.")
    return result


def _arch_and_signing(output: Path) -> tuple[str, bool]:
    with located(shown(output.name)):
        piece = fat.read_slices(memoryview(read_bytes(output)))[0]
        return piece.arch, bool(find_signature(piece.data)[0])


def _sections(output: Path) -> Sections:
    image = Image(memoryview(read_bytes(output)))
    return {(name_bytes(each.segname), name_bytes(each.sectname)): (each.addr, each.size) for each in image.sections}


def _written(path: str | None) -> Path | None:
    return Path(path) if path and is_own_file(path) else None


def _replace(path: Path, content: bytes) -> None:
    with staging() as stage:
        stage.write(path, [content])
