"""Makes an order file: from traces, from lists of functions, or by a static estimate."""

from collections.abc import Sequence
from pathlib import Path

from ..image.identity import is_instrumented, uuid_of
from ..image.model import Image
from ..inputs.options import StrPath
from ..macho import fat
from ..passes.pipeline import choose_slices, is_supported, refuse_warnings
from ..profile.estimate import estimate
from ..profile.recordings import Recordings, merged, until
from ..profile.writing import SliceOrder, order_text
from ..results import JSON_VERSION, OrderResult
from ..support import RewriteError, located, shown
from ..support.storage import staging
from ..symbols.names import Names, Original
from .binaries import Binaries, read_binaries
from .options import OrderOptions
from .paths import check_paths


def make_order(binary: StrPath, traces: Sequence[StrPath], output: StrPath, options: OrderOptions) -> OrderResult:
    if traces and options.get("roots"):
        raise RewriteError("--root is for the static estimate, which traces replace. Leave out one or the other.")
    with read_binaries(Path(binary), options) as binaries:
        return _make_order(binary, binaries, traces, output, options)


def _make_order(
    binary: StrPath, binaries: Binaries, traces: Sequence[StrPath], output: StrPath, options: OrderOptions
) -> OrderResult:
    if (count := len(binaries.files)) > 1:
        raise RewriteError(f"an order file is for one binary, and this has {count}. Choose one with --image.")
    [(name, file)] = binaries.files.items()
    with located(shown(name)):
        slices = fat.read_slices(file)
        chosen = choose_slices(slices, tuple(options.get("archs", ())))
        images = [image for piece in chosen if is_supported(piece) and (image := Image(piece.data)).form]
        if not images:
            raise RewriteError("it has only 32-bit code or classic relocations, which cannot be ordered. "
                               "Build it for arm64 or x86_64, and a newer OS.")  # fmt: skip
        if any(map(is_instrumented, images)):
            raise RewriteError("it is instrumented. Give the binary that it was made from.")
        # A trace of a slice that was not chosen is passed over, not refused.
        builds = [uuid_of(Image(piece.data)) for piece in slices if is_supported(piece)]
        recordings = Recordings.read([Path(path) for path in traces], builds)
    check_paths({**options, "output": output}, OrderOptions, [binary, *recordings.paths, *binaries.dsyms.paths])
    orders, warnings = [], list[str]()
    for image in images:
        names = Names(image, binaries.maps[name], binaries.dsyms.slices)
        original = Original(names, uuid_of(image), [each.arch for each in images])
        with located(f"{shown(name)} ({image.arch})"):
            runs = recordings.runs(image, original) if traces else [estimate(image, original, options.get("roots", ()))]
            if runs and (last := options.get("until")):
                runs = until(image, original, runs, last)
            if runs:
                orders.append(SliceOrder.of(name, image, original.names, merged(runs), len(runs) if traces else 0))
        warnings += [f"{shown(name)} ({image.arch}): {warning}" for warning in image.warnings]
    if not orders:
        raise RewriteError(f"{shown(name)}: none of the traces has a function of its "
                           f"{' or '.join(image.arch for image in images)} code. Record it running.")  # fmt: skip
    if not traces:
        warnings.append("there is no trace, so this order is a static estimate. Use `instrument` for a measured one.")
    if options.get("strict"):
        refuse_warnings(warnings)
    if not options.get("dry_run"):
        with staging() as stage:
            stage.write(Path(output), [order_text(name, orders, is_fat=len(slices) > 1)])
    return {
        "version": JSON_VERSION, "input": str(binary), "output": str(output), "dry_run": options.get("dry_run", False),
        "estimated": not traces, "files": [str(output)], "slices": [order.result for order in orders],
        "warnings": warnings,
    }  # fmt: skip
