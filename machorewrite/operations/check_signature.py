"""Validates the hashes in any signature, whoever made it. Certificates and requirements are not judged."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..bundle.contents import Code
from ..bundle.seal import seal_faults
from ..bundle.tree import Tree
from ..image.model import Image
from ..image.signing import embedded_info_plist, find_signature, signature_faults
from ..inputs.files import read_bytes
from ..inputs.options import StrPath
from ..macho import fat, signature
from ..macho.fat import Slice
from ..macho.signature import Slot
from ..passes.pipeline import choose_slices, is_supported
from ..results import JSON_VERSION, Checked, CheckResult
from ..support import MalformedError, RewriteError, located, progress, shown
from .binaries import open_binaries

_RESOURCES = "resources"


def check_signatures(binary: StrPath, archs: Sequence[str], images: Sequence[str]) -> CheckResult:
    path = Path(binary)
    checked: list[Checked] = []
    with open_binaries(path, images, or_all=True) as (tree, chosen), located(shown(path.resolve().name)):
        if tree:
            for done, code in enumerate(chosen):
                progress.report("Checking signatures", done, len(chosen))
                checked += _check_code(tree, code, archs)
            if all(item["part"] == _RESOURCES for item in checked):
                raise RewriteError("no image in it has the slices that --arch names. Leave --arch out.")
        else:
            slices = choose_slices(fat.read_slices(memoryview(read_bytes(path))), tuple(archs))
            checked = [{"path": path.name, "part": piece.arch, "faults": _faults(piece, {})} for piece in slices]
    passed = not any(item["faults"] for item in checked)
    return {"version": JSON_VERSION, "input": str(path), "passed": passed, "checked": checked}


def _check_code(tree: Tree, code: Code, archs: Sequence[str]) -> list[Checked]:
    files: dict[int, bytes] = {}
    checked: list[Checked] = []
    if bundle := code.bundle:
        has_seal = tree.is_file(bundle.seal)
        files = {
            Slot.INFO_PLIST: tree.read(bundle.info_plist),
            Slot.RESOURCES: tree.read(bundle.seal) if has_seal else b"",
        }
        faults = seal_faults(tree, code, bundle) if has_seal else ["the bundle has no resource seal"]
        checked.append({"path": str(code.binary), "part": _RESOURCES, "faults": faults})
    for piece in fat.read_slices(memoryview(tree.read(code.binary))):
        if not archs or piece.arch in archs:
            checked.append({"path": str(code.binary), "part": piece.arch, "faults": _faults(piece, files)})
    return checked


def _faults(piece: Slice, files: Mapping[int, bytes]) -> list[str]:
    try:
        table, offset = find_signature(piece.data)
        directories = signature.directory_blobs(signature.read_superblob(table)) if any(table[:4]) else []
        special = signature.read_directory(directories[0]).special if directories else {}
        if files and directories and Slot.RESOURCES not in special:
            return ["its signature does not cover the bundle's resources"]
        # Where there is a seal, the Info.plist that was hashed is the bundle's.
        if not files and Slot.INFO_PLIST in special and Slot.RESOURCES not in special:
            files = _embedded(piece)
        return signature_faults(signature.Pages(piece.data), table, offset, files)
    except MalformedError as error:
        return [str(error)]


def _embedded(piece: Slice) -> dict[int, bytes]:
    try:
        return embedded_info_plist(Image(piece.data)) if is_supported(piece) else {}
    except RewriteError:  # Encrypted or damaged. The page hashes still cover the section.
        return {}
