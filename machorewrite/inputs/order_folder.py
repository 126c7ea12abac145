"""A folder of order files, one for each image.

`NAME.order` is for the image whose path ends in NAME, with `+` for each `/`: `Kit.order`, `App.framework+App.order`.
Of several such images it is for the least nested. An image that several files are for takes the longest name.
So the names hold for an app, its .ipa and its .xcarchive alike, and for a binary that is given alone.
"""

import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Self

from ..support import RewriteError, shown
from ..support.records import record

SUFFIX = ".order"


@record
class OrderFolder:
    path: Path
    files: tuple[Path, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        if not (files := orders_in(path)):
            raise RewriteError(f"{shown(str(path))} holds no {SUFFIX} file. Make them with `order --all-images`.")
        return cls(path, files)

    def by_image(self, images: Collection[str]) -> dict[str, Path]:
        """`images` are the paths of all the images of a bundle. Those that have no order are left out."""
        files, found = {_folded(file.name): file for file in self.files}, dict[str, Path]()
        for name, owners in sorted(_owners(images).items(), key=lambda item: len(item[0])):
            if name in files:
                found |= dict.fromkeys(owners, files[name])
        return {image: found[image] for image in images if image in found}

    def strays(self, images: Collection[str]) -> list[Path]:
        """The files that none of a bundle's images takes."""
        taken = set(self.by_image(images).values())
        return [file for file in self.files if file not in taken]

    def for_binary(self, binary: Path) -> Path | None:
        """For one that is given alone. The folders around it tell it from its namesakes."""
        paths = dict.fromkeys(map(str, (binary.resolve(), binary.absolute())))
        return next((file for path in paths for file in self.by_image([path]).values()), None)


def orders_in(folder: Path) -> tuple[Path, ...]:
    """A copy from a Mac can leave an AppleDouble file beside each."""
    return tuple(sorted(path for path in folder.iterdir() if path.suffix.lower() == SUFFIX and path.name[:2] != "._"))


def file_names(images: Collection[str]) -> dict[str, str]:
    """For each of the images of a bundle, the shortest name that is for it alone."""
    owners = _owners(images)
    return {
        image: next((name for name in _names(image) if owners[_folded(name)] == [image]), _names(image)[-1])
        for image in images
    }


def _owners(images: Iterable[str]) -> dict[str, list[str]]:
    owners: dict[str, list[str]] = {}
    for image in sorted(images, key=_depth):
        for name in _names(image):
            others = owners.setdefault(_folded(name), [])
            if not others or _depth(others[0]) == _depth(image):
                others.append(image)
    return owners


def _names(image: str) -> list[str]:
    parts = PurePosixPath(image).parts
    return ["+".join(parts[-count:]) + SUFFIX for count in range(1, len(parts) + 1)]


def _depth(image: str) -> int:
    return image.count("/")


def _folded(name: str) -> str:
    """Apple's file systems ignore case and Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()
