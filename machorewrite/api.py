"""The public operations. Each returns what `--json` prints, or raises RewriteError and changes no file.

NumPy is imported on first use, so that `--help` stays quick.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Unpack

from .inputs.options import RewriteOptions, StrPath, declared
from .operations.options import InspectOptions, OrderOptions
from .passes import ApplyOptions, Instrument
from .passes.convert import ConvertOptions
from .passes.inject import InjectOptions
from .passes.rebind import RebindOptions
from .passes.reorder import ReorderOptions
from .passes.sign import SignOptions
from .results import CheckResult, InspectResult, OrderResult, RewriteResult, TranslateResult, VerifyResult
from .support import RewriteError

__all__ = ["CheckResult", "InspectResult", "OrderResult", "RewriteError", "RewriteResult", "TranslateResult",
           "VerifyResult", "apply", "check_signature", "convert", "header", "inject", "inspect", "instrument", "order",
           "rebind", "reorder", "sign", "translate", "verify"]  # fmt: skip


def apply(binary: StrPath | None = None, **options: Unpack[ApplyOptions]) -> RewriteResult:
    """Runs any of the passes in one read and one write: convert, rebind, inject, reorder, then sign.

    Options given here override those of a `config` file, which may also name the binary.
    """
    from .operations.rewrite import rewrite

    return rewrite(binary, _checked(options, ApplyOptions))


def convert(binary: StrPath, to: Literal["chained", "opcodes"], **options: Unpack[ConvertOptions]) -> RewriteResult:
    """Converts between opcode dyld info and chained fixups."""
    return apply(binary, to=to, **_checked(options, ConvertOptions))


def reorder(binary: StrPath, order: StrPath, **options: Unpack[ReorderOptions]) -> RewriteResult:
    """Moves the functions that an order file lists, so that they share as few pages as possible."""
    return apply(binary, order=order, **_checked(options, ReorderOptions))


def inject(binary: StrPath, tasks: Sequence[str] = (), **options: Unpack[InjectOptions]) -> RewriteResult:
    """Registers functions as startup tasks in a data section."""
    return apply(binary, tasks=tasks, **_checked(options, InjectOptions))


def rebind(binary: StrPath, pairs: Sequence[str], **options: Unpack[RebindOptions]) -> RewriteResult:
    """Points imports at other functions. Each pair is `OLD=NEW`."""
    return apply(binary, rebind=pairs, **_checked(options, RebindOptions))


def instrument(binary: StrPath, **options: Unpack[RewriteOptions]) -> RewriteResult:
    """Makes a binary record the first call of each function in a trace file."""
    from .operations.rewrite import rewrite

    return rewrite(binary, _checked(options, RewriteOptions), Instrument)


def order(
    binary: StrPath, traces: Sequence[StrPath] = (), *, output: StrPath, **options: Unpack[OrderOptions]
) -> OrderResult:
    """Writes an order file from traces or lists of functions, or with none from a static estimate."""
    from .operations.order import make_order

    return make_order(binary, traces, output, _checked(options, OrderOptions))


def inspect(binary: StrPath, **options: Unpack[InspectOptions]) -> InspectResult:
    """Tells the launch in dyld's order. Going over `max_pages` is a result, not an exception."""
    from .operations.inspect import inspect_binary

    return inspect_binary(binary, _checked(options, InspectOptions))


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
    from .operations.address_map import Choice, translate_addresses

    return translate_addresses(Path(address_map), addresses, to, Choice(arch, image), load_address)


def header() -> str:
    """The C header that registers tasks and runs stages."""
    from .runtime import resource

    return resource("machorewrite.h")


def sign(binary: StrPath, **options: Unpack[SignOptions]) -> RewriteResult:
    """Signs ad hoc."""
    return apply(binary, **_checked(options, SignOptions))


def check_signature(binary: StrPath, *, archs: Sequence[str] = (), images: Sequence[str] = ()) -> CheckResult:
    """Validates the hashes of any signature, and the seals of a bundle. A wrong hash is a result, not an exception."""
    from .operations.check_signature import check_signatures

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
    from .operations.verify import verify_files

    if any(isinstance(value, str) for value in (archs, images, expect)):
        raise TypeError("archs, images and expect each take a list, not a single value")
    original, checked = (None, binary) if rewritten is None else (binary, rewritten)
    return verify_files(original, checked, archs, images, expect, strict)


def _checked(options: Mapping[str, object], accepted: type) -> Any:
    for name, value in options.items():
        if name not in accepted.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if isinstance(value, str | PathLike) and declared(accepted)[name].is_list:
            raise TypeError(f"{name} takes a list, not a single value")
    return options
