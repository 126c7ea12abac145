"""Finds the slices of files and bundles, and hands their bytes to the checker."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..bundle.contents import Contents
from ..checker.check import check_slice
from ..checker.findings import Expectations, Findings
from ..checker.readers.container import Slice, read_slices
from ..inputs.files import read_bytes
from ..inputs.options import StrPath
from ..results import JSON_VERSION, Verified, VerifyResult
from ..support import RewriteError, located, shown
from .binaries import open_binaries

_Images = dict[str, Callable[[], bytes]]
_WHOLE_FILE = "file"


def verify_files(
    original: StrPath | None,
    rewritten: StrPath,
    archs: Sequence[str],
    images: Sequence[str],
    expect: Sequence[str],
    strict: bool,
    dsyms: Sequence[StrPath] = (),
) -> VerifyResult:
    if expect and original is None:
        raise RewriteError("--expect describes a difference between two files. Give the original too.")
    expected, checked = Expectations(expect), []
    with ExitStack() as stack:
        after, is_bundle = _images(stack, Path(rewritten), images)
        before, was_bundle = _images(stack, Path(original), images) if original is not None else ({}, is_bundle)
        if was_bundle != is_bundle:
            raise RewriteError("one is a bundle and the other a single binary. Give two of a kind.")
        for name, read in after.items():
            old_name = name if is_bundle else next(iter(before), "")
            if before and old_name not in before:
                checked.append(Findings(["the original has no such image"]).result(name, _WHOLE_FILE))
                continue
            old = _slices(old_name, before[old_name], archs) if before else None
            checked += _check_image(name, old, _slices(name, read, archs), expected)
        gone = [name for name in before if is_bundle and name not in after]
        checked += [Findings(["the image is gone"]).result(name, _WHOLE_FILE) for name in gone]
    if dsyms:
        _check_dsyms(Path(rewritten), images, dsyms, checked)
    if missing := [arch for arch in archs if all(item["part"] != arch for item in checked)]:
        raise RewriteError(f"{shown(str(rewritten))} has no {shown(missing[0])} slice. Leave that --arch out.")
    warnings = [f"{shown(item['path'])} ({item['part']}): {text}" for item in checked for text in item["warnings"]]
    warnings += [f"--expect {shown(text)} matches no difference. Check it, or leave it out." for text in expected.unmet]
    return {
        "version": JSON_VERSION,
        "input": str(rewritten),
        "original": None if original is None else str(original),
        "passed": not any(item["faults"] for item in checked) and not (strict and warnings),
        "checked": checked,
        "warnings": warnings,
    }


def _check_dsyms(path: Path, names: Sequence[str], sources: Sequence[StrPath], checked: list[Verified]) -> None:
    """The main executable, or each named image, needs a dSYM, and each --dsym needs an image."""
    from ..dsym.collection import builds_of, open_dsyms

    with open_binaries(path, names, or_all=False) as (tree, chosen), open_dsyms(sources) as dsyms:
        everything = {str(c.binary): tree.read(c.binary) for c in Contents.of(tree).inside_out} if tree else {}
        everything = everything or {path.name: read_bytes(path)}
        wanted = {name: builds_of(everything[name]) for name in [str(code.binary) for code in chosen] or everything}
        for item in checked:
            if item["part"] in (builds := wanted.get(item["path"], {})):
                try:
                    dsyms.slices.require(builds[item["part"]], item["part"])
                except RewriteError as error:
                    item["faults"].append(str(error))
        if not any(item["faults"] for item in checked):
            checked += [Findings([text]).result(path.name, "dSYM") for text in dsyms.strays(everything.values())]


def _images(stack: ExitStack, path: Path, names: Sequence[str]) -> tuple[_Images, bool]:
    tree, chosen = stack.enter_context(open_binaries(path, names, or_all=True))
    if tree:
        return {str(code.binary): partial(tree.read, code.binary) for code in chosen}, True
    return {path.name: partial(read_bytes, path)}, False


def _slices(name: str, read: Callable[[], bytes], archs: Sequence[str]) -> dict[str, Slice]:
    data = read()
    with located(shown(name)):
        slices = read_slices(data)
        if len({piece.arch for piece in slices}) < len(slices):
            raise RewriteError("two of its slices have one architecture. Split it with lipo, and check each.")
    return {piece.arch: piece for piece in slices if not archs or piece.arch in archs}


def _check_image(
    name: str, before: dict[str, Slice] | None, after: dict[str, Slice], expected: Expectations
) -> Iterator[Verified]:
    for arch in {**after, **(before or {})}:
        if before is not None and (arch in before) != (arch in after):
            yield Findings(["only one of the files has this slice"]).result(name, arch)
            continue
        with located(f"{shown(name)} ({arch})"):
            findings = check_slice(before[arch] if before else None, after[arch], expected)
        yield findings.result(name, arch)
