"""Chooses what a config asks of the one image that is being linked."""

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from ..bundle.tree import composed
from ..inputs.config import Config
from ..inputs.options import declared
from ..inputs.order_folder import SUFFIX, OrderFolder
from ..passes import ApplyOptions
from ..support import RewriteError, shown

# The link itself decides these. They are no mistake, since `apply` may read the same file.
_DECIDED = ("output", "dsym", "dsym_output", "maps", "sign", "codesign", "all_images")
UNMET = {
    "html": "each architecture's link would replace the page. Use `machorewrite inspect --html`",
    "address_map": "no build has the original addresses. Leave it out",
    "identifier": "the linker's signature is kept. Give it to codesign",
    "entitlements": "the linker's signature is kept. Give them to codesign",
}
"""Keys that ask for something which a link does not give, with the reason."""
_BUNDLES = (".app", ".appex", ".bundle", ".framework", ".plugin", ".xctest", ".xpc")


def settings_for(config: Config, image_paths: Sequence[str]) -> dict[str, Any]:
    """A table takes the place of the top's keys for one image: a link cannot tell an app from its extensions."""
    paths = [PurePath(composed(path)) for path in image_paths]
    places = [*paths, *filter(None, map(_bundle_of, paths))]
    names = {name: PurePath(composed(name)) for name in config.by_image}
    tables = [name for name, wanted in names.items() if _ends(wanted, places) or _is_stem(wanted, paths)]
    tables = tables or [name for name, wanted in names.items() if _may_become(wanted, paths)]
    if len(tables) > 1:
        raise RewriteError(f"[image.{shown(tables[0])}] and [image.{shown(tables[1])}] both name "
                           f"{shown(paths[0].name)}. Make them one, or give this link its own config.")  # fmt: skip
    options = config.for_image(tables[0], {}, is_main=False, is_chosen=False) if tables else config.options
    return {key: value for key, value in options.items() if key not in _DECIDED}


def take_from_folders(options: dict[str, Any], image_paths: Sequence[str]) -> list[str]:
    """Puts the image's own order and pins in the place of folders. Returns the warnings.

    One config may serve every target, and not each of them runs at launch.
    """
    for key in ("pin", "order"):
        if (path := options.get(key)) and path.is_dir():
            folder = OrderFolder.read(path)
            files = [file for image in image_paths if (file := folder.for_binary(Path(image)))]
            options[key] = max(files, key=lambda file: len(file.name), default=None)
            if key == "order" and not files:
                for needy in (name for name, option in declared(ApplyOptions).items() if key in option.needs):
                    options.pop(needy, None)
                name = shown(PurePath(image_paths[-1]).name)
                return [f"{shown(str(path))} has no order for {name}, so it is not reordered. Add {name}{SUFFIX}."]
    return []


def _bundle_of(path: PurePath) -> PurePath | None:
    """The bundle that it is the executable of, if the path shows one."""
    return next((folder for folder in path.parents[:3] if folder.suffix and folder.stem == path.name), None)


def _ends(wanted: PurePath, paths: Sequence[PurePath]) -> bool:
    return any(path.parts[-len(wanted.parts) :] == wanted.parts for path in paths)


def _is_stem(wanted: PurePath, paths: Sequence[PurePath]) -> bool:
    return any(str(wanted) == path.stem for path in paths)


def _may_become(wanted: PurePath, paths: Sequence[PurePath]) -> bool:
    """A table may name folders that the image is put in only after the link, such as `Frameworks/Kit.framework`."""
    bundles = {bundle.name for bundle in map(_bundle_of, paths) if bundle}
    bundles = bundles or {path.name + suffix for path in paths for suffix in _BUNDLES}
    return wanted.name in {*bundles, *(path.name for path in paths)}
