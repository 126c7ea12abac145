"""Makes order files: from traces, from lists of functions, or by a static estimate."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from uuid import UUID

from ..image.identity import is_instrumented, uuid_of
from ..image.model import Image
from ..inputs.options import StrPath
from ..inputs.order_folder import SUFFIX, OrderFolder, file_names, orders_in
from ..macho import fat
from ..passes.pipeline import choose_slices, is_supported, refuse_warnings
from ..profile.estimate import Estimate, follow_imports
from ..profile.recordings import Recordings, until
from ..profile.runs import Run
from ..profile.subjects import Subject, having
from ..profile.writing import SliceOrder, order_text
from ..results import JSON_VERSION, OrderResult
from ..support import MalformedError, RewriteError, located, progress, shown, some
from ..support.storage import staging
from ..symbols.names import Names, Original
from .binaries import Binaries, read_binaries
from .image_orders import stray_warning
from .options import OrderOptions
from .paths import check_paths

_Runs = dict[Subject, list[Run]]


def make_order(binary: StrPath, traces: Sequence[StrPath], output: StrPath, options: OrderOptions) -> OrderResult:
    if traces and options.get("roots"):
        raise RewriteError("--root is for the static estimate, which traces replace. Leave out one or the other.")
    with read_binaries(Path(binary), options) as binaries:
        return _make_order(binary, binaries, traces, output, options)


def _make_order(
    binary: StrPath, binaries: Binaries, traces: Sequence[StrPath], output: StrPath, options: OrderOptions
) -> OrderResult:
    is_folder = _is_folder(output, len(binaries.files), options)
    places = (
        _places_in(Path(output), Path(binary), binaries) if is_folder else dict.fromkeys(binaries.files, Path(output))
    )
    images = _Images(binaries, options)
    with located(shown(next(iter(places)) if len(places) == 1 else Path(binary).resolve().name)):
        recordings = Recordings.read([Path(path) for path in traces], images.builds)
    if recordings.lists and len(places) > 1:
        raise RewriteError(f"{recordings.lists[0].source} is a list, which does not say what image it is for. "
                           "Give it with one --image.")  # fmt: skip
    for place in places.values():
        check_paths({**options, "output": place}, OrderOptions, [binary, *recordings.paths, *binaries.dsyms.paths])

    runs = _traced(images, recordings) if traces else _estimated(images, options.get("roots", ()))
    uncut = _cut(runs, last) if (last := options.get("until")) else []
    orders: dict[str, list[SliceOrder]] = {}
    for each, own in runs.items():
        with located(each.place):
            order = SliceOrder.of(each.path, each.image, each.original.names, own, is_traced=bool(traces))
        orders.setdefault(each.path, []).append(order)

    warnings = [f"{each.place}: {warning}" for each in images.subjects for warning in each.image.warnings]
    warnings += [*images.warnings(), *uncut]
    if is_folder:
        warnings += _leftovers(Path(output), binaries, places, written=list(orders))
    if not traces:
        warnings.append("there is no trace, so this order is a static estimate. Use `instrument` for a measured one.")
    if options.get("strict"):
        refuse_warnings(warnings)
    if not options.get("dry_run"):
        with staging() as stage:
            if is_folder:
                stage.make_folders(Path(output), top=Path(output))
            for name, own_orders in orders.items():
                stage.write(places[name], [order_text(name, own_orders, is_fat=name in images.fat)])
    return {
        "version": JSON_VERSION, "input": str(binary), "output": str(output), "dry_run": options.get("dry_run", False),
        "estimated": not traces, "files": [str(places[name] if is_folder else output) for name in orders],
        "slices": [order.result for own_orders in orders.values() for order in own_orders], "warnings": warnings,
    }  # fmt: skip


class _Images:
    """The slices to order. With --all-images, an image that can have no order is left out, with the reason."""

    def __init__(self, binaries: Binaries, options: OrderOptions) -> None:
        self.subjects: list[Subject] = []
        self.builds: list[UUID | None] = []
        self.fat: set[str] = set()
        self._is_lenient = options.get("all_images") and len(binaries.files) > 1
        self._left_out: dict[str, str] = {}
        # The app comes first, so that its launch leads in the orders of its frameworks.
        self._names = sorted(binaries.files, key=lambda name: name not in binaries.mains)
        for name in self._names:
            with self._leaving_out(name), located(shown(name)):
                self._add(name, binaries, tuple(options.get("archs", ())))
        self._refuse_if_none()
        for each in self.subjects:
            if is_instrumented(each.image):
                raise RewriteError(f"{shown(each.path)}: it is instrumented. Give the binary that it was made from.")

    def _add(self, name: str, binaries: Binaries, archs: tuple[str, ...]) -> None:
        slices = fat.read_slices(binaries.files[name])
        # A trace of a slice that was not chosen is passed over, not refused.
        self.builds += [uuid_of(Image(piece.data)) for piece in slices if is_supported(piece)]
        if self._is_lenient:
            archs = tuple(piece.arch for piece in slices if piece.arch in archs) or archs
        chosen = choose_slices(slices, archs)
        images = [image for piece in chosen if is_supported(piece) and (image := Image(piece.data)).form]
        if not images:
            raise RewriteError("it has only 32-bit code or classic relocations, which cannot be ordered. "
                               "Build it for arm64 or x86_64, and a newer OS.")  # fmt: skip
        self.fat |= {name} if len(slices) > 1 else set()
        # A dSYM of the app alone need not cover its frameworks.
        is_optional = self._is_lenient and name not in binaries.mains
        debug_files = replace(binaries.dsyms.slices, is_required=False) if is_optional else binaries.dsyms.slices
        for image in images:
            names = Names(image, binaries.maps[name], debug_files)
            self.subjects.append(Subject(name, image, Original(names, uuid_of(image), [each.arch for each in images])))

    @contextmanager
    def _leaving_out(self, name: str) -> Iterator[None]:
        try:
            yield
        except RewriteError as error:
            if not self._is_lenient or isinstance(error, MalformedError):
                raise
            self._left_out.setdefault(name, str(error))

    @contextmanager
    def trying(self, subject: Subject) -> Iterator[None]:
        with self._leaving_out(subject.path), located(subject.place):
            yield

    def with_runs(self, runs: _Runs, lack: str) -> _Runs:
        """`lack` is the message for an image that has none. It may mention its {archs}."""
        for name in self._names:
            own = [each for each in self.subjects if each.path == name]
            if not any(map(runs.get, own)):
                with self._leaving_out(name), located(shown(name)):
                    raise RewriteError(lack.format(archs=" or ".join(each.image.arch for each in own)))
        self._refuse_if_none()
        return {each: own for each, own in runs.items() if own and each.path not in self._left_out}

    def warnings(self) -> list[str]:
        return [f"made no order for {reason}" for reason in self._left_out.values()]

    def _refuse_if_none(self) -> None:
        if len(self._left_out) == len(self._names):
            raise RewriteError(self._left_out[self._names[0]])


def _traced(images: _Images, recordings: Recordings) -> _Runs:
    runs: _Runs = {}
    for each in images.subjects:
        with images.trying(each):
            runs[each] = recordings.runs(each.image, each.original)
    return images.with_runs(runs, "none of the traces has a function of its {archs} code. Record it running.")


def _estimated(images: _Images, roots: Sequence[str]) -> _Runs:
    owners = {root: having(images.subjects, root, "--root") for root in roots}
    estimates = {}
    for done, each in enumerate(images.subjects):
        progress.report(f"Estimating {shown(each.path)}", done, len(images.subjects))
        with located(each.place):
            own = each.functions_named([root for root in roots if each in owners[root]], "--root")
        with images.trying(each):
            estimates[each] = Estimate(each.image, own)
    follow_imports(list(estimates.values()))
    runs = {
        each: [Run.of_functions(reached)] for each, estimate in estimates.items() if len(reached := estimate.reached)
    }
    return images.with_runs(
        runs, "nothing in it runs at launch by itself. Give traces, or name what the app calls with --root."
    )


def _cut(runs: _Runs, last: str) -> list[str]:
    """Each image numbers its own calls, so a trace cannot tell when a function of another image ran."""
    owners = having(list(runs), last, "--until")
    for each in owners:
        with located(each.place):
            runs[each] = until(each.image, each.original, runs[each], last)
    if not (others := list(dict.fromkeys(shown(each.path) for each in runs if each not in owners))):
        return []
    return [f"--until cuts only the image that has {shown(last)}, so the runs of {some(others)} count whole. "
            "Stop the app as launch ends, or order each with --image and an --until of its own."]  # fmt: skip


def _is_folder(output: StrPath, count: int, options: OrderOptions) -> bool:
    path = Path(output)
    if path.is_dir():
        return True
    is_for_several = options.get("all_images") or (count > 1 and len(options.get("images", ())) > 1)
    if not path.exists() and (os.fspath(output).endswith(os.sep) or (is_for_several and path.suffix != SUFFIX)):
        return True
    if count > 1:
        raise RewriteError(f"an order file is for one binary, and this has {count}. Choose one with --image, "
                           "or give -o a folder, as in orders/.")  # fmt: skip
    return False


def _earlier(folder: Path) -> OrderFolder:
    return OrderFolder(folder, orders_in(folder) if folder.is_dir() else ())


def _places_in(folder: Path, binary: Path, binaries: Binaries) -> dict[str, Path]:
    """An image keeps the file that it has, since `reorder` could take that in the place of a new one."""
    earlier = _earlier(folder)
    if not binaries.in_bundle:
        return {name: earlier.for_binary(binary) or folder / (name + SUFFIX) for name in binaries.files}
    names, taken = file_names(binaries.in_bundle), earlier.by_image(binaries.in_bundle)
    takers = Counter(taken.values())
    own = {name: path for name, path in taken.items() if takers[path] == 1 and len(path.name) >= len(names[name])}
    return {name: own.get(name, folder / names[name]) for name in binaries.files}


def _leftovers(folder: Path, binaries: Binaries, places: dict[str, Path], written: list[str]) -> Iterator[str]:
    """Nothing is deleted: an order may be written by hand, or be the only record of a launch."""
    if binaries.in_bundle:
        yield from map(stray_warning, _earlier(folder).strays(binaries.in_bundle))
    for name, place in places.items():
        if name not in written and place.exists():
            yield f"{shown(str(place))} is from an earlier run, and `reorder` will use it. Delete it if it is stale."
