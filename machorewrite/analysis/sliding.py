"""Carries an analysis over a shift, which changes where the code is and nothing that it does."""

from dataclasses import replace

import numpy as np

from ..code import NO_PARTNER
from ..image.addresses import AddressMap
from ..image.model import Image
from ..metadata import read_metadata
from ..metadata.interface import Use
from ..metadata.unwinding import Unwinding
from ..support.columns import blocks, joined
from .survey import Analysis


def slid(analysis: Analysis, image: Image, shift: AddressMap) -> Analysis | None:
    """The image has been shifted. None if that changed what an instruction is, or parted one from its function."""
    cpu, old, distance = analysis.cpu, analysis.references, int(shift.distance[0])
    partner = np.where(old.partner == NO_PARTNER, NO_PARTNER, old.partner + distance)
    references = replace(old, site=old.site + distance, target=old.target + distance, partner=partner)
    for rows in blocks(len(references)):
        block = references[rows]
        targets = cpu.read_targets(image, block)
        stays = targets != block.target
        block.target[:] = targets
        # With its partner's help, an instruction that no longer reaches the Mach header has become another.
        alone = replace(block[stays], partner=np.full(np.count_nonzero(stays), NO_PARTNER))
        if (analysis.reached[rows][stays] >= 0).any() or (np.abs(alone.target - alone.site) > cpu.reach(alone)).any():
            return None
    functions, unwinding = analysis.functions, Unwinding(image)
    functions = replace(functions, start=functions.start + distance, end=functions.end + distance)
    metadata = read_metadata(image, unwinding)
    return replace(
        analysis,
        functions=functions,
        pins=analysis.pins.slid(functions, distance),
        references=references,
        metadata=metadata,
        pointers=joined([kind.references() for kind in metadata if kind.use != Use.DESCRIBES]),
        unwinding=unwinding,
        used_end=analysis.used_end + distance,
        formed=shift(analysis.formed),
    )
