"""The public operations. Each returns what `--json` prints, or raises RewriteError and changes no file.

NumPy is imported on first use, so that `--help` stays quick.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Unpack

from .inputs.arguments import (
    ADDRESS,
    ADDRESSES,
    PATH,
    PATHS,
    SWITCH,
    TEXT,
    TEXTS,
    checked,
    checked_options,
    refusing,
    required,
)
from .inputs.options import RewriteOptions, StrPath
from .operations.options import InspectOptions, OrderOptions, TimelineOptions
from .passes import ApplyOptions, Instrument
from .passes.convert import ConvertOptions
from .passes.inject import InjectOptions
from .passes.instrument import InstrumentOptions
from .passes.rebind import RebindOptions
from .passes.reorder import ReorderOptions
from .passes.sign import SignOptions
from .results import (
    CheckResult,
    InspectResult,
    OrderResult,
    RewriteResult,
    TimelineResult,
    TranslateResult,
    VerifyResult,
)
from .support import RewriteError

__all__ = ["CheckResult", "InspectResult", "OrderResult", "RewriteError", "RewriteResult", "TimelineResult",
           "TranslateResult", "VerifyResult", "apply", "check_signature", "convert", "header", "inject", "inspect",
           "instrument", "lazy", "order", "rebind", "reorder", "resolve_weak", "sign", "timeline", "translate",
           "verify"]  # fmt: skip


@refusing
def apply(binary: StrPath | None = None, **options: Unpack[ApplyOptions]) -> RewriteResult:
    """Runs any of the passes in one read and one write: convert, rebind, resolve_weak, inject, lazy, reorder, sign.

    Options given here override those of a `config` file, which may also name the binary.
    """
    from .operations.rewrite import rewrite

    return rewrite(checked("binary", binary, PATH), checked_options(options, ApplyOptions))


@refusing
def convert(binary: StrPath, to: Literal["chained", "opcodes"], **options: Unpack[ConvertOptions]) -> RewriteResult:
    """Converts between opcode dyld info and chained fixups."""
    return apply(binary, to=required("to", to, TEXT), **checked_options(options, ConvertOptions))


@refusing
def reorder(binary: StrPath, order: StrPath, **options: Unpack[ReorderOptions]) -> RewriteResult:
    """Moves the functions that an order file lists, so that they share as few pages as possible."""
    return apply(binary, order=required("order", order, PATH), **checked_options(options, ReorderOptions))


@refusing
def inject(binary: StrPath, tasks: str | Sequence[str] = (), **options: Unpack[InjectOptions]) -> RewriteResult:
    """Registers functions as startup tasks in a data section."""
    return apply(binary, tasks=tasks, **checked_options(options, InjectOptions))


@refusing
def rebind(binary: StrPath, pairs: str | Sequence[str], **options: Unpack[RebindOptions]) -> RewriteResult:
    """Points imports at other functions. Each pair is `OLD=NEW`."""
    return apply(binary, rebind=checked("pairs", pairs, TEXTS), **checked_options(options, RebindOptions))


@refusing
def resolve_weak(binary: StrPath, **options: Unpack[RewriteOptions]) -> RewriteResult:
    """Turns an executable's lookups of its own weak definitions into rebases."""
    return apply(binary, resolve_weak=True, **checked_options(options, RewriteOptions))


@refusing
def lazy(binary: StrPath, libraries: str | Sequence[str], **options: Unpack[RewriteOptions]) -> RewriteResult:
    """Loads libraries on their first use. Each is named by its install name, file name or framework's name."""
    if not (names := checked("libraries", libraries, TEXTS)):
        raise RewriteError("no library is named. Give at least one.")
    return apply(binary, lazy=names, **checked_options(options, RewriteOptions))


@refusing
def instrument(binary: StrPath, **options: Unpack[InstrumentOptions]) -> RewriteResult:
    """Makes a binary write a trace: of each function's first call, or with `time`, of what runs before `main`."""
    from .operations.rewrite import rewrite

    return rewrite(checked("binary", binary, PATH), checked_options(options, InstrumentOptions), Instrument)


@refusing
def order(
    binary: StrPath, traces: StrPath | Sequence[StrPath] = (), *, output: StrPath, **options: Unpack[OrderOptions]
) -> OrderResult:
    """Writes an order file from traces or lists of functions, or with none from a static estimate."""
    from .operations.order import make_order

    given = checked_options(options, OrderOptions)
    return make_order(
        required("binary", binary, PATH), checked("traces", traces, PATHS), required("--output", output, PATH), given
    )


@refusing
def timeline(
    binary: StrPath, traces: StrPath | Sequence[StrPath], **options: Unpack[TimelineOptions]
) -> TimelineResult:
    """Ranks what ran before `main` by its median time, from the traces of `instrument` with `time`."""
    from .operations.timeline import make_timeline

    given = checked_options(options, TimelineOptions)
    return make_timeline(required("binary", binary, PATH), checked("traces", traces, PATHS), given)


@refusing
def inspect(binary: StrPath, **options: Unpack[InspectOptions]) -> InspectResult:
    """Tells the launch in dyld's order. Going over `max_pages` or a budget is a result, not an exception."""
    from .operations.inspect import inspect_binary

    return inspect_binary(required("binary", binary, PATH), checked_options(options, InspectOptions))


@refusing
def translate(
    address_map: StrPath,
    addresses: int | str | Sequence[int | str],
    *,
    to: Literal["original", "rewritten"] = "original",
    arch: str | None = None,
    image: str | None = None,
    load_address: int | str | None = None,
) -> TranslateResult:
    """Turns addresses on one side of a saved address map into those on the other."""
    from .operations.address_map import Choice, translate_addresses

    return translate_addresses(
        Path(required("address_map", address_map, PATH)),
        checked("addresses", addresses, ADDRESSES),
        required("to", to, TEXT),
        Choice(checked("arch", arch, TEXT), checked("image", image, TEXT)),
        checked("load_address", load_address, ADDRESS),
    )


def header() -> str:
    """The C header that registers tasks and runs stages."""
    from .runtime import resource

    return resource("machorewrite.h")


@refusing
def sign(binary: StrPath, **options: Unpack[SignOptions]) -> RewriteResult:
    """Signs ad hoc."""
    return apply(binary, **checked_options(options, SignOptions))


@refusing
def check_signature(binary: StrPath, *, archs: Sequence[str] = (), images: Sequence[str] = ()) -> CheckResult:
    """Validates the hashes of any signature, and the seals of a bundle. A wrong hash is a result, not an exception."""
    from .operations.check_signature import check_signatures

    return check_signatures(
        required("binary", binary, PATH), checked("archs", archs, TEXTS), checked("images", images, TEXTS)
    )


@refusing
def verify(
    binary: StrPath,
    rewritten: StrPath | None = None,
    /,
    *,
    archs: Sequence[str] = (),
    images: Sequence[str] = (),
    expect: Sequence[str] = (),
    strict: bool = False,
    dsym: StrPath | Sequence[StrPath] = (),
) -> VerifyResult:
    """Checks a file against the loader's rules, or a rewritten one against `binary` too. A fault is a result."""
    from .operations.verify import verify_files

    paths = required("binary", binary, PATH), checked("rewritten", rewritten, PATH)
    original, result = (None, paths[0]) if rewritten is None else paths
    return verify_files(
        original,
        result,
        checked("archs", archs, TEXTS),
        checked("images", images, TEXTS),
        checked("expect", expect, TEXTS),
        checked("strict", strict, SWITCH),
        dsyms=checked("--dsym", dsym, PATHS),
    )
