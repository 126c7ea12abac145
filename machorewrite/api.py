"""The public operations. Each returns what `--json` prints, or raises RewriteError and changes no file.

NumPy is imported on first use, so that `--help` stays quick.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, Unpack, cast

from .options import (
    ApplyOptions,
    ConvertOptions,
    InjectOptions,
    InspectOptions,
    OrderOptions,
    RebindOptions,
    ReorderOptions,
    RewriteOptions,
    SignOptions,
    StrPath,
)
from .results import CheckResult, InspectResult, OrderResult, RewriteResult, TranslateResult, VerifyResult


def apply(binary: StrPath | None = None, **options: Unpack[ApplyOptions]) -> RewriteResult:
    """Runs any of the passes in one read and one write: convert, rebind, inject, reorder, then sign.

    Options given here override those of a `config` file, which may also name the binary.
    """
    from .rewrite import rewrite

    _check_keywords(options, ApplyOptions)
    return rewrite(binary, options)


def convert(binary: StrPath, to: Literal["chained", "opcodes"], **options: Unpack[ConvertOptions]) -> RewriteResult:
    """Converts between opcode dyld info and chained fixups."""
    _check_keywords(options, ConvertOptions)
    return apply(binary, to=to, **options)


def reorder(binary: StrPath, order: StrPath, **options: Unpack[ReorderOptions]) -> RewriteResult:
    """Moves the functions that an order file lists, so that they share as few pages as possible."""
    _check_keywords(options, ReorderOptions)
    return apply(binary, order=order, **options)


def inject(binary: StrPath, tasks: Sequence[str] = (), **options: Unpack[InjectOptions]) -> RewriteResult:
    """Registers functions as startup tasks in a data section."""
    _check_keywords(options, InjectOptions)
    return apply(binary, tasks=tasks, **options)


def rebind(binary: StrPath, pairs: Sequence[str], **options: Unpack[RebindOptions]) -> RewriteResult:
    """Points imports at other functions. Each pair is `OLD=NEW`."""
    _check_keywords(options, RebindOptions)
    return apply(binary, rebind=pairs, **options)


def instrument(binary: StrPath, **options: Unpack[RewriteOptions]) -> RewriteResult:
    """Makes a binary record the first call of each function in a trace file."""
    from .rewrite import rewrite

    _check_keywords(options, RewriteOptions)
    return rewrite(binary, cast(ApplyOptions, options), instrument=True)


def order(
    binary: StrPath, traces: Sequence[StrPath] = (), *, output: StrPath, **options: Unpack[OrderOptions]
) -> OrderResult:
    """Writes an order file from traces or lists of functions, or with none from a static estimate."""
    from .ordering import make_order

    _check_keywords(options, OrderOptions)
    return make_order(binary, traces, output, options)


def inspect(binary: StrPath, **options: Unpack[InspectOptions]) -> InspectResult:
    """Tells the launch in dyld's order. Going over `max_pages` is a result, not an exception."""
    from .inspection import inspect_binary

    _check_keywords(options, InspectOptions)
    return inspect_binary(binary, options)


def translate(
    address_map: StrPath,
    addresses: Sequence[int | str],
    *,
    to: Literal["original", "rewritten"] = "original",
    arch: str | None = None,
    image: str | None = None,
    load_address: int | str | None = None,
) -> TranslateResult:
    """Turns addresses on one side of a saved address map into those on the other."""
    from .address_map import Choice, translate_addresses

    return translate_addresses(Path(address_map), addresses, to, Choice(arch, image), load_address)


def header() -> str:
    """The C header that registers tasks and runs stages."""
    from .runtime import resource

    return resource("machorewrite.h")


def sign(binary: StrPath, **options: Unpack[SignOptions]) -> RewriteResult:
    """Signs ad hoc."""
    _check_keywords(options, SignOptions)
    return apply(binary, **options)


def check_signature(binary: StrPath, *, archs: Sequence[str] = (), images: Sequence[str] = ()) -> CheckResult:
    """Validates the hashes of any signature, and the seals of a bundle. A wrong hash is a result, not an exception."""
    from .signature_check import check_signatures

    return check_signatures(binary, archs, images)


def verify(
    binary: StrPath,
    rewritten: StrPath | None = None,
    /,
    *,
    archs: Sequence[str] = (),
    images: Sequence[str] = (),
    expect: Sequence[str] = (),
    strict: bool = False,
) -> VerifyResult:
    """Checks a file against the loader's rules, or a rewritten one against `binary` too. A fault is a result."""
    from . import verification

    if any(isinstance(value, str) for value in (archs, images, expect)):
        raise TypeError("archs, images and expect each take a list, not a single value")
    original, checked = (None, binary) if rewritten is None else (binary, rewritten)
    return verification.verify(original, checked, archs, images, expect, strict)


def _check_keywords(options: Mapping[str, object], accepted: type) -> None:
    for name, value in options.items():
        if name not in accepted.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if (
            isinstance(value, str | PathLike)
            and getattr(accepted.__annotations__[name], "__origin__", None) is Sequence
        ):
            raise TypeError(f"{name} takes a list, not a single value")
