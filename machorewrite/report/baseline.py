"""What changed since an earlier report, by name."""

import json
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..inputs.files import read_text
from ..results import JSON_VERSION, Change, Comparison, CostChange, Costs, InspectedSlice, InspectResult
from ..support import RewriteError, shown
from .costs import IMAGES, costs_of, total_of

NAMED: dict[str, Callable[[InspectedSlice], list[str]]] = {
    "+load": lambda piece: [entry["name"] for entry in [*piece["class_loads"], *piece["category_loads"]]],
    "initializer": lambda piece: [entry["name"] for entry in piece["initializers"]],
    "library": lambda piece: [library["name"] for library in piece["libraries"]],
    "task": lambda piece: [entry["name"] for entry in piece["tasks"]],
}
"""The lists that are compared name by name."""
_ORDER_FIGURES = ("already_applied", "lines", "matched", "matched_by_content", "pages_before", "pages_after")


@dataclass(frozen=True)
class _Image:
    costs: Costs
    names: dict[str, Counter[str]]
    order: dict[str, int]
    order_refused: bool

    @classmethod
    def of(cls, piece: InspectedSlice | None) -> Self:
        if not piece:
            return cls(costs_of(None), {}, {}, False)
        order: Mapping[str, Any] = piece.get("order", {})
        figures = {key: int(order.get(key, 0)) for key in _ORDER_FIGURES if order}
        costs = {key: None if value is None else int(value) for key, value in costs_of(piece).items()}
        names = {kind: Counter(map(shown, listed(piece))) for kind, listed in NAMED.items()}
        return cls(costs, names, figures, "order_refused" in piece)


@dataclass(frozen=True)
class Snapshot:
    """One launch, with only what is compared. The main executable is first."""

    arch: str
    images: dict[str, _Image]
    is_bundle: bool

    @property
    def main(self) -> str:
        return next(iter(self.images))


def snapshots(result: InspectResult) -> list[Snapshot]:
    pieces = {(each["path"], each["arch"]): each for each in [*result["slices"], *result.get("other_slices", [])]}
    if "launches" not in result:  # 0.1.0 told only of the slices that it was asked for.
        return [
            Snapshot(arch, {path: _Image.of(each) for (path, own), each in pieces.items() if own == arch}, False)
            for arch in dict.fromkeys(arch for _, arch in pieces)
        ]
    return [
        Snapshot(
            launch["arch"],
            {each["path"]: _Image.of(pieces.get((each["path"], each["arch"]))) for each in launch["images"]},
            launch["is_bundle"],
        )
        for launch in result["launches"]
    ]


def is_saved_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".json" or file.read(256).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def read_report(path: Path) -> list[Snapshot]:
    text = read_text(path)
    try:
        saved = json.loads(text)
        if saved["version"] > JSON_VERSION:
            raise RewriteError(f"{shown(path.name)} is from a later release. Upgrade machorewrite.")
        found = snapshots(saved)
        if not all(each.images and all(isinstance(name, str) for name in (each.arch, *each.images)) for each in found):
            raise TypeError
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise RewriteError(f"{shown(path.name)} is not a report. Save one with `inspect --json`.") from error
    return found


def compare(old: list[Snapshot], new: list[Snapshot]) -> Iterator[Comparison]:
    """For each launch whose architecture the baseline has."""
    for now in new:
        if fitting := [each for each in old if each.arch == now.arch]:
            yield _compare(next((each for each in fitting if now.main in each.images), fitting[0]), now)


def _compare(old: Snapshot, new: Snapshot) -> Comparison:
    pairs = _pairs(old, new)
    # A side that tells of single binaries says nothing of the other images.
    is_whole = old.is_bundle == new.is_bundle and (new.is_bundle or len(old.images) == 1)
    added = [path for path in new.images if is_whole and path not in pairs]
    removed = [path for path in old.images if is_whole and path not in pairs.values()]
    changes = [_change(path, "image", "added", shown(path)) for path in added]
    changes += [_change(path, "image", "removed", shown(path)) for path in removed]
    costs: list[CostChange] = []
    for path, now in new.images.items():
        if path in pairs:
            before = old.images[pairs[path]]
            changes += [*_named_changes(path, before.names, now.names), *_order_changes(path, before, now)]
            costs += _cost_changes(path, before.costs, now.costs)
        elif is_whole:
            changes += _named_changes(path, {"+load": Counter(), "initializer": Counter()}, now.names)
    if is_whole and max(len(old.images), len(new.images)) > 1:
        totals = [total_of([image.costs for image in each.images.values()]) for each in (old, new)]
        for path, earlier in pairs.items():
            # A figure that only one side knows would pass for growth.
            for key, value in new.images[path].costs.items():
                if (value is None) != (old.images[earlier].costs[key] is None):
                    totals[0][key] = None
        costs += _cost_changes(None, *totals)
    return {"main": new.main, "arch": new.arch, "is_whole": is_whole, "changes": changes, "costs": costs}


def _pairs(old: Snapshot, new: Snapshot) -> dict[str, str]:
    """New path to old. An app, its .ipa and its archive have the same images at different depths."""
    keys: list[Callable[[str, Snapshot], object]] = [
        lambda path, side: path,
        lambda path, side: posixpath.relpath(f"/{path}", posixpath.dirname(f"/{side.main}")),
        lambda path, side: posixpath.basename(path),
        lambda path, side: path == side.main or path,
    ]
    pairs: dict[str, str] = {}
    for key in keys:
        free = {key(path, old): path for path in old.images if path not in pairs.values()}
        for path in new.images:
            if path not in pairs and key(path, new) in free:
                pairs[path] = free.pop(key(path, new))
    return pairs


def _change(image: str, kind: str, change: str, name: str, count: int = 1) -> Change:
    return {"image": image, "kind": kind, "change": change, "name": name, "count": count}


def _named_changes(path: str, old: dict[str, Counter[str]], new: dict[str, Counter[str]]) -> Iterator[Change]:
    for kind in (kind for kind in new if kind in old):
        added, removed = new[kind] - old[kind], old[kind] - new[kind]
        if (added[""] and removed) or (removed[""] and added):
            # One side is stripped, so only the count can be compared.
            growth = added.total() - removed.total()
            added, removed = +Counter({"": growth}), +Counter({"": -growth})
        for change, names in (("added", added), ("removed", removed)):
            yield from (_change(path, kind, change, name, count) for name, count in names.items())


def _order_changes(path: str, old: _Image, new: _Image) -> Iterator[Change]:
    before, now = old.order, new.order
    if new.order_refused and not old.order_refused:
        yield _change(path, "order", "stale", "it can no longer be applied")
    if not (before and now):
        return
    signs = []
    # Lines that give addresses stop matching once the order is applied, which is not its going stale.
    is_newly_applied = now["already_applied"] and not before["already_applied"]
    if not is_newly_applied and now["matched"] * before["lines"] < before["matched"] * now["lines"]:
        signs.append(f"{now['matched']:,} of {now['lines']:,} lines match, "
                     f"down from {before['matched']:,} of {before['lines']:,}")  # fmt: skip
    if now["already_applied"] == before["already_applied"] and now["matched_by_content"] > before["matched_by_content"]:
        signs.append(f"{now['matched_by_content']:,} match only by content, up from {before['matched_by_content']:,}")
    if signs:
        signs.append(f"pages after a reorder {before['pages_after']:,} -> {now['pages_after']:,}")
        yield _change(path, "order", "stale", "; ".join(signs))
    elif now["pages_before"] - now["pages_after"] > 0 >= before["pages_before"] - before["pages_after"]:
        yield _change(path, "order", "unapplied", f"pages {before['pages_before']:,} -> {now['pages_before']:,}")


def _cost_changes(path: str | None, old: Costs, new: Costs) -> Iterator[CostChange]:
    for key in sorted(new, key=lambda key: key != IMAGES):
        if (before := old[key]) is not None and (after := new[key]) is not None and before != after:
            yield {"image": path, "key": key, "before": before, "after": after}
