"""Address maps: JSON that says where each range of an image went. docs/symbolication.md has the fields."""

import json
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ..image.copies import Copies
from ..inputs.files import read_text
from ..passes.pipeline import Moved
from ..results import JSON_VERSION, TranslateResult
from ..support import RewriteError, shown, some

FORMAT, _KIND = 2, "machorewrite address map"
_WITHOUT_COPIES = 1
"""The format of a map that an older release can still read whole."""


def address_map_text(moves: Sequence[Moved]) -> bytes:
    images = []
    for moved in moves:
        move, end = moved.composed_map, moved.old_end
        pieces = zip(move.start.tolist(), move.kept_end.tolist(), move.distance.tolist())
        images.append({
            "path": moved.path, "arch": moved.image.arch, "base": moved.image.base,
            "original_uuid": moved.old_uuid and str(moved.old_uuid).upper(), "rewritten_uuid": moved.new_uuid,
            "ranges": [[low, min(high, end) - low, low + by] for low, high, by in pieces if low < min(high, end)],
            "branches": sorted([entry, branch] for branch, entry in move.branches.items()),
            **(_copied(move.copies) if move.copies else {}),
        })  # fmt: skip
    version = FORMAT if any("copies" in image for image in images) else _WITHOUT_COPIES
    return json.dumps({"format": _KIND, "version": version, "images": images}, separators=(",", ":")).encode() + b"\n"


def _copied(copies: Copies) -> dict[str, Any]:
    rows = np.column_stack([copies.old, copies.size, copies.new])
    return {"copies": rows[~copies.is_added].tolist(), "added": rows[copies.is_added].tolist()}


@dataclass(frozen=True)
class Choice:
    arch: str | None
    image: str | None


class _Range(NamedTuple):
    start: int
    size: int
    target: int
    is_one_place: bool = False


def translate_addresses(path: Path, addresses: Sequence[int | str], to: Literal["original", "rewritten"],
                        choice: Choice, load_address: int | str | None) -> TranslateResult:  # fmt: skip
    if to not in ("original", "rewritten"):
        raise RewriteError(f"{to!r} is not a side. Choose original or rewritten.")
    numbers, loaded = list(map(_number, addresses)), None if load_address is None else _number(load_address)
    try:
        image = _image_in(json.loads(read_text(path)), choice, shown(path.name))
        slide = 0 if loaded is None else loaded - int(image["base"])
        ranges = _ranges_back(image) if to == "original" else _ranges(image)
        found: TranslateResult = {"version": JSON_VERSION, "path": str(image["path"]), "arch": str(image["arch"]),
                                  "to": to, "addresses": []}  # fmt: skip
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
        raise RewriteError(
            f"{shown(path.name)} is not a whole address map. Give the file that --address-map wrote."
        ) from error
    ranges.sort()
    for number in numbers:
        row = bisect_right(ranges, number - slide, key=lambda entry: entry.start) - 1
        translated = None
        if row >= 0 and (offset := number - slide - ranges[row].start) < ranges[row].size:
            translated = slide + ranges[row].target + (0 if ranges[row].is_one_place else offset)
        found["addresses"].append({"address": number, "translated": translated})
    return found


def _ranges(image: Any) -> list[_Range]:
    return [_Range(int(old), int(size), int(new)) for old, size, new in image["ranges"]]


def _ranges_back(image: Any) -> list[_Range]:
    """An entry thunk stands for its function's old entry, and code that was added to a copy for one place."""
    one_place = [*([entry, 1, branch] for entry, branch in image["branches"]), *image.get("added", ())]
    kinds = ([*image["ranges"], *image.get("copies", ())], False), (one_place, True)
    return [
        _Range(int(new), int(size), int(old), is_one_place) for rows, is_one_place in kinds for old, size, new in rows
    ]


def _image_in(document: Any, choice: Choice, source: str) -> Any:
    if document["format"] != _KIND:
        raise ValueError(_KIND)
    if document["version"] > FORMAT:
        raise RewriteError(f"{source} is a newer format than {FORMAT}. Upgrade machorewrite.")
    everything = document["images"]
    images = [
        i
        for i in everything
        if choice.arch in (None, i["arch"]) and choice.image in (None, i["path"], Path(i["path"]).name)
    ]
    if not everything:
        raise RewriteError(f"{source} records no move, so addresses are the same on both sides. Use them as they are.")
    if len(images) != 1:
        choices = some([shown(f"{i['path']} ({i['arch']})") for i in everything], 8)
        raise RewriteError(f"{source} has {choices}. Choose one with --arch or --image.")
    return images[0]


def _number(value: int | str) -> int:
    """Text is hexadecimal, as in a crash report, with or without its 0x."""
    if isinstance(value, str) and not re.fullmatch(r"(0[xX])?[0-9a-fA-F]{1,16}", value.strip()):
        raise RewriteError(f"{shown(value[:40])} is not an address. Write it like 0x100003f80.")
    return int(value, 16) if isinstance(value, str) else value
