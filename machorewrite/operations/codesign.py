"""Chooses what `--codesign` signs: each image that was rewritten, and the bundles around it."""

from collections.abc import Sequence
from pathlib import Path

from ..bundle.contents import Contents
from ..bundle.finishing import Codesign
from ..bundle.tree import Archive, Tree
from ..image.signing import has_constraints
from ..results import RewriteResult
from ..support import RewriteError, shown
from ..support.columns import Buffer

_HOSTS = (".app", ".appex")


def choose_in_bundle(signer: Codesign, tree: Tree, contents: Contents, result: RewriteResult) -> None:
    if isinstance(tree, Archive):
        if signer.is_xcodes:
            return
        raise RewriteError("codesign cannot sign inside an archive. Unzip it, or leave out --codesign and run the "
                           "commands that are printed.")  # fmt: skip
    output = Path(result["output"])
    for code in contents.inside_out:
        is_wanted = not signer.is_xcodes or code not in contents.outermost or _is_embedded(output)
        if is_wanted and any(name.is_relative_to(code.path) for name in tree.edits):
            signer.paths[output / code.signed_path] = has_constraints(memoryview(tree.read(code.binary)))
            _settle(str(code.binary), result)
    if signer.paths:
        result["codesign"] = []


def choose_binary(signer: Codesign, name: str, pieces: Sequence[Buffer], result: RewriteResult) -> None:
    output = Path(result["output"])
    if result["changed"] and (not signer.is_xcodes or _is_embedded(output)):
        is_framework = output.absolute().parent.name == f"{output.name}.framework"
        signer.paths[output.parent if is_framework else output] = has_constraints(memoryview(b"".join(pieces)))
        _settle(name, result)


def _is_embedded(path: Path) -> bool:
    parents = path.resolve().parents
    return any(p.name == "Frameworks" for p in parents) and any(p.suffix in _HOSTS for p in parents)


def _settle(name: str, result: RewriteResult) -> None:
    """It gets a certificate's signature again, so the warning that it lost one no longer holds."""
    result["warnings"] = [
        text for text in result["warnings"] if not (f"{shown(name)} (" in text and "certificate's signature" in text)
    ]
