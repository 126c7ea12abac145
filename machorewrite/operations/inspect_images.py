"""Reads the images that `inspect` tells of, each once, and follows the launch from one to the next."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..bundle.contents import Code, Contents, is_called
from ..bundle.lazy.jobs import scope_of_binary, scope_of_bundle
from ..bundle.lazy.plan import Scope
from ..bundle.loading import ALSO_LOADS, Links, finder, follow
from ..bundle.tree import Name, Tree
from ..dsym.collection import Dsyms, open_dsyms
from ..image.identity import is_instrumented, uuid_of
from ..image.model import Image
from ..inputs.config import Config
from ..inputs.files import read_bytes
from ..inputs.link_map import LinkMap
from ..inputs.order_file import OrderFile
from ..inputs.order_folder import OrderFolder
from ..macho import fat
from ..passes.pipeline import choose_slices, is_supported
from ..passes.reorder import DEFAULT_FAULT_COST
from ..passes.reorder.matches import Matches
from ..passes.reorder.reordering import reorder
from ..profile.recordings import Recordings
from ..report.costs import costs_of, total_of
from ..report.facts import facts_of
from ..report.libraries import launch_libraries
from ..report.page import slice_data
from ..report.suggestions import Arguments, lazy_steps, ranked, suggestions
from ..results import AppLaunch, InspectedSlice, LaunchImage
from ..support import RewriteError, located, progress, shown
from ..support.columns import Ints, joined
from ..symbols.maps import maps_by_image
from ..symbols.names import Names, Original
from .binaries import maps_in, open_binaries
from .paths import dsym_sources

_FOR_ONE_IMAGE = ("order", "pin", "maps", "copy")


@dataclass
class Inspection:
    source: Path
    options: Mapping[str, Any]
    config: Config
    tree: Tree | None
    chosen: list[str]
    """The images that were asked for. A fault in one of these is a refusal; in another it is reported."""
    dsyms: Dsyms
    is_baseline: bool
    slices: dict[tuple[str, str], InspectedSlice] = field(default_factory=dict)
    """By path and architecture, as are the next two."""
    links: dict[tuple[str, str], Links] = field(default_factory=dict)
    unreadable: dict[tuple[str, str], str] = field(default_factory=dict)
    pictures: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    orders_read: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.contents = Contents.of(self.tree) if self.tree else Contents([Code(Name(self.source.name))])
        self.paths = [str(code.binary) for code in self.contents.inside_out]
        self.mains = [str(code.binary) for code in self.contents.mains]
        self._startup: dict[tuple[str, str], Ints] = {}
        self._last_read: tuple[str, memoryview] | None = None
        maps = [LinkMap.read(Path(each)) for each in self.options.get("maps", ())]
        if not self.tree:
            self._file(self.source.name)
        with located(shown(self.source.resolve().name)):
            self.maps = (
                maps_in(self.tree, self.contents, maps)
                if self.tree
                else maps_by_image(maps, {self.source.name: lambda: self._file(self.source.name)})
            )

    def named(self, name: str) -> list[str]:
        """What an `[image.NAME]` table is for."""
        if not self.tree:
            return self.paths if is_called(Code(Name(self.source.absolute())), name) else []
        return [str(code.binary) for code in self.contents.inside_out if is_called(code, name)]

    def archs_of(self, path: str) -> list[str]:
        """Those that were asked for and can be read."""
        file, wanted = self._file(path), tuple(self.options.get("archs", ()))
        with located(shown(path)):
            pieces = choose_slices(fat.read_slices(file), wanted if path in self.chosen else ())
        for piece in pieces:
            if path in self.chosen and not is_supported(piece):
                warning = f"{shown(path)} ({piece.arch}): left out: only 64-bit arm64 and x86_64 slices are read."
                self.warnings += [warning] * (warning not in self.warnings)
        return [piece.arch for piece in pieces if is_supported(piece) and piece.arch in (wanted or [piece.arch])]

    def read(self, path: str, arch: str) -> InspectedSlice | None:
        """None if it has no such slice, or cannot be read."""
        if (path, arch) not in self.links:
            try:
                file = self._file(path)
                with located(f"{shown(path)} ({arch})"):
                    pieces = fat.read_slices(file)
                    if piece := next((each for each in pieces if each.arch == arch), None):
                        progress.report(f"Inspecting {shown(path)} ({arch})")
                        self.slices[path, arch] = self._inspect(path, piece, pieces)
            except RewriteError as error:
                if path in self.chosen:
                    raise
                self.unreadable[path, arch] = str(error)
                self.links.setdefault((path, arch), Links())
        return self.slices.get((path, arch))

    def launches(self) -> list[AppLaunch]:
        return [self._launch(main, arch) for main in self.mains for arch in self.archs_of(main)]

    def _launch(self, main: str, arch: str) -> AppLaunch:
        keys: dict[str, tuple[str, str]] = {}

        def links_of(path: str) -> Links | None:
            for own in (arch, ALSO_LOADS.get(arch, arch)):
                self.read(path, own)
                if (path, own) in self.links:
                    keys[path] = path, own
                    return self.links[path, own]
            return None

        loaded, missing = follow(finder(self.tree), main, links_of)
        images: list[LaunchImage] = [
            {"path": key[0], "arch": key[1], "costs": costs_of(self.slices.get(key)),
             "unreadable": self.unreadable.get(key)}
            for key in map(keys.__getitem__, loaded)
        ]  # fmt: skip
        (outer,) = (code for code in self.contents.mains if str(code.binary) == main)
        libraries = [] if self.is_baseline else launch_libraries(self._scope, main, arch, self._startup_of(keys))
        steps = lazy_steps(libraries, self.source, main, arch if len(self.archs_of(main)) > 1 else None)
        return {
            "arch": arch, "is_bundle": bool(self.tree), "images": images,
            "total": total_of([image["costs"] for image in images]),
            "not_loaded": [path for code in outer.inside_out() if (path := str(code.binary)) not in loaded],
            "missing": missing, "libraries": libraries,
            "next_steps": ranked([self.slices[keys[path]] for path in loaded if keys[path] in self.slices], steps),
        }  # fmt: skip

    @cached_property
    def _scope(self) -> Scope:
        if self.tree:
            return scope_of_bundle(self.tree, self.contents)
        return scope_of_binary(self.source, self._file(self.source.name), self.source.name)

    @cached_property
    def _recordings(self) -> Recordings:
        files = (fat.read_slices(self._file(path)) for path in self.paths)
        builds = [uuid_of(Image(piece.data)) for pieces in files for piece in pieces if is_supported(piece)]
        return Recordings.read([Path(path) for path in self.options["traces"]], builds)

    def _startup_of(self, keys: dict[str, tuple[str, str]]) -> dict[str, Ints]:
        return {path: self._startup[key] for path, key in keys.items() if key in self._startup}

    def _file(self, path: str) -> memoryview:
        """Only one is held at a time."""
        if not self._last_read or self._last_read[0] != path:
            self._last_read = path, memoryview(self.tree.read(Name(path)) if self.tree else read_bytes(self.source))
        return self._last_read[1]

    def _settings(self, path: str) -> dict[str, Any]:
        """The image's own order, pins, maps and mode: those of a flag, else of its table, else of the config's top."""
        top, typed = (
            {
                key: value
                for key, value in options.items()
                if is_own or key == "copy" or (key == "order" and Path(value).is_dir())
            }
            for options, is_own in (
                ({k: v for k, v in self.config.options.items() if k in _FOR_ONE_IMAGE}, path in self.mains),
                ({k: v for k, v in self.options.items() if k in _FOR_ONE_IMAGE and v}, path in self.chosen),
            )
        )
        tables = [table for name, table in self.config.by_image.items() if path in self.named(name)]
        settings = top | {k: v for table in tables for k, v in table.items() if k in _FOR_ONE_IMAGE} | typed
        if (order := settings.get("order")) and Path(order).is_dir():
            folder = OrderFolder.read(Path(order))
            settings["order"] = folder.by_image(self.paths).get(path) if self.tree else folder.for_binary(self.source)
        # Pins and maps hold one build's addresses.
        return {key: settings.get(key) for key in ("order", "copy")} if self.is_baseline else settings

    def _inspect(self, path: str, piece: fat.Slice, pieces: list[fat.Slice]) -> InspectedSlice:
        image, matches, settings = Image(piece.data), None, self._settings(path)
        self.links[path, piece.arch] = Links.of(image)
        maps = self.maps.get(path, ())
        if not self.options.get("maps") and (configured := settings.get("maps")):
            maps = maps_by_image([LinkMap.read(each) for each in configured], {path: lambda: self._file(path)})[path]
        names = Names(image, maps, self.dsyms.slices)
        facts = facts_of(path, image, names)
        if order := settings.get("order"):
            wanted = self.options.get("archs")
            archs = [each.arch for each in pieces if is_supported(each) and (not wanted or each.arch in wanted)]
            self.orders_read.append(Path(order))
            matches = self._try_order(facts, image, Original(names, uuid_of(image), archs), settings)
        runs = [matches.address] if matches and len(matches.address) else []
        if self.options.get("traces"):
            fresh, archs = Image(piece.data), [each.arch for each in pieces if is_supported(each)]
            # A list of functions does not say whose they are.
            own = self._recordings if path in self.chosen else replace(self._recordings, lists=[])
            original = Original(Names(fresh, maps, self.dsyms.slices), uuid_of(fresh), archs)
            runs += [run.functions for run in own.runs(fresh, original)]
        if runs:
            self._startup[path, piece.arch] = joined(runs)
        if self.options.get("html"):
            pictures = slice_data(path, image if matches else Image(piece.data), names, matches, facts.get("order"))
            self.pictures.append(pictures)
        # Apple's own libraries load, but no command rewrites them.
        if path in self.paths and not self.is_baseline:
            arch = piece.arch if len(pieces) > 1 else None
            arguments = Arguments.of(self.source, path, arch, {**self.options, "pin": None, "order": None, **settings})
            facts["suggestions"] = list(suggestions(facts, Image(piece.data), arguments))
        return facts

    def _try_order(
        self, facts: InspectedSlice, image: Image, original: Original, settings: Mapping[str, Any]
    ) -> Matches | None:
        try:
            order, pins = (OrderFile.read(Path(p)) if (p := settings.get(key)) else None for key in ("order", "pin"))
            assert order
            self.warnings += [warning for warning in order.warnings if warning not in self.warnings]
            if is_instrumented(image):
                raise RewriteError("it is instrumented. Inspect the binary that it was made from.")
            facts["order"], matches = reorder(image, original, order, pins, 0, bool(settings.get("copy")))
        except RewriteError as error:
            # One stale order among many must not hide the rest of the app, nor what a baseline would name.
            is_typed = settings["order"] == self.options.get("order")
            if is_typed and not (self.is_baseline or self.options.get("baseline")):
                raise
            facts["order_refused"] = str(error)
            return None
        saved = facts["order"]["pages_before"] - facts["order"]["pages_after"]
        facts["estimated_saving_ms"] = round(saved * self.options.get("fault_cost", DEFAULT_FAULT_COST), 3)
        return matches


@contextmanager
def inspecting(source: Path, options: Mapping[str, Any], config: Config, is_baseline: bool) -> Iterator[Inspection]:
    with (
        open_binaries(source, options.get("images", ()), or_all=bool(options.get("all_images"))) as (tree, chosen),
        open_dsyms(dsym_sources(options, source), tree) as dsyms,
    ):
        if options.get("all_images"):
            chosen.reverse()  # The main executable comes first.
        paths = [str(code.binary) for code in chosen] if tree else [source.name]
        yield Inspection(source, options, config, tree, paths, dsyms, is_baseline)
