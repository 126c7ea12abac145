"""Points `+load` methods at other code."""

from collections.abc import Mapping
from dataclasses import replace

from ..image.model import Image
from ..metadata.loads import Load
from ..support import RewriteError, shown
from ..support.columns import find, ints


def redirect_loads(image: Image, targets: Mapping[Load, int]) -> None:
    """Making room moves the sites, so read the methods after it. A signed pointer stays signed in the same way."""
    relative = {load.site: target for load, target in targets.items() if load.is_relative}
    image.write(ints(list(relative)), "<i4", ints([target - site for site, target in relative.items()]))
    if not (absolute := [load for load in targets if not load.is_relative]):
        return
    fixups, sites = image.fixups, ints([load.site for load in absolute])
    for load, name in zip(absolute, fixups.names_at(sites)):
        if name or not load.implementation:
            raise RewriteError(f"{shown(load.name)} is not a pointer to the image's own code. Leave that method alone.")
    value = fixups.value.copy()
    value[find(fixups.address, sites)] = [targets[load] for load in absolute]
    image.fixups = replace(fixups, value=value)
