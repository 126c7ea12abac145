"""Gives each image its own order and pins, where a run names a folder of them or one list for several images."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from ..bundle.contents import Code, Contents
from ..inputs.order_file import OrderFile
from ..inputs.order_folder import OrderFolder, file_names
from ..passes import Job
from ..passes.reorder import Reorder
from ..support import RewriteError, shown, some


def has_order_folder(job: Job) -> bool:
    return bool((reorder := job.get(Reorder)) and isinstance(reorder.order, OrderFolder))


def with_own_order(job: Job, binary: Path) -> Job:
    """For a binary that is given alone. The other files in a folder are for the rest of its app."""
    if not (reorder := job.get(Reorder)):
        return job
    order, pins = reorder.order, reorder.pins
    if isinstance(order, OrderFolder):
        order = OrderFile.read(order.for_binary(binary) or _refuse_missing(order, binary.name, [binary.name]))
    if isinstance(pins, OrderFolder):
        pins = OrderFile.read(path) if (path := pins.for_binary(binary)) else None
    return job.changing(Reorder, order=order, pins=pins)


def with_own_orders(
    jobs: Mapping[Code, Job], contents: Contents, named: Collection[Code], is_for_all: bool, warnings: list[str]
) -> dict[Code, Job]:
    """An image that a folder has no order for is not reordered. The `named` ones must have one."""
    images, own = [str(code.binary) for code in contents.inside_out], dict(jobs)
    reorders = {code: reorder for code, job in jobs.items() if (reorder := job.get(Reorder))}
    orders = {
        each.order: each.order.by_image(images) for each in reorders.values() if isinstance(each.order, OrderFolder)
    }
    pins = {each.pins: each.pins.by_image(images) for each in reorders.values() if isinstance(each.pins, OrderFolder)}
    for folder, files in orders.items():
        if not files:
            _refuse_missing(folder, images[-1], images)
        warnings += [stray_warning(path) for path in folder.strays(images)]
    for folder in pins:
        if strays := folder.strays(images):
            raise RewriteError(f"{shown(str(strays[0]))} is named after no image. Rename it: a missed pin could "
                               "break the app.")  # fmt: skip

    without = []
    for code, reorder in reorders.items():
        image = str(code.binary)
        if isinstance(reorder.pins, OrderFolder):
            path = pins[reorder.pins].get(image)
            own[code] = own[code].changing(Reorder, pins=path and OrderFile.read(path))
        if not isinstance(reorder.order, OrderFolder):
            continue
        if path := orders[reorder.order].get(image):
            own[code] = own[code].changing(Reorder, order=OrderFile.read(path))
        elif code in named:
            _refuse_missing(reorder.order, image, images)
        else:
            own[code] = replace(own[code].without(Reorder), debug_files=own[code].optional_debug_files)
            without.append(shown(image))
    if without and is_for_all:
        warnings.append(f"there is no order for {some(without, len(without))}. Record one, or leave out --all-images.")
    return own


def stray_warning(path: Path) -> str:
    return f"no image takes {shown(str(path))}. Name it after its image, or delete it."


def _refuse_missing(folder: OrderFolder, image: str, images: list[str]) -> NoReturn:
    raise RewriteError(f"{shown(str(folder.path))} has no order for {shown(image)}, only "
                       f"{some([shown(file.name) for file in folder.files])}. "
                       f"Add {shown(file_names(images)[image])}, or give the file itself.")  # fmt: skip
