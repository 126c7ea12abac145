"""Carries an analysis over a shift, which changes where the code is and nothing that it does."""

from dataclasses import replace

import numpy as np

from ..code import NO_PARTNER
from ..image.addresses import AddressMap
from ..image.model import Image
from ..metadata import pointers_in, read_metadata
from ..metadata.unwinding import Unwinding
from ..support.columns import blocks
from .pins import REASONS, Reason
from .survey import Analysis


def slid(analysis: Analysis, image: Image, shift: AddressMap) -> Analysis | None:
    """Uses up an analysis from before the shift. None if the image needs a new one."""
    cpu, references, distance = analysis.cpu, analysis.references, int(shift.distance[0])
    if any((fields.target < shift.start[0]).any() for fields in analysis.unwinding.fields):
        return None
    # Some of these pins come from numbers that may count from the Mach header, and those now reach other code.
    offset = REASONS.index(Reason.OFFSET)
    if analysis.pins.pinned_for(Reason.OFFSET).any() or (analysis.pins.entry == offset).any():
        return None
    for rows in blocks(len(references)):
        block = references[rows]
        block.site += distance
        block.partner[block.partner != NO_PARTNER] += distance
        targets = cpu.read_targets(image, block)
        stays = targets != block.target + distance
        block.target[:] = targets
        # With its partner's help, an instruction that no longer reaches the Mach header has become another.
        alone = replace(block[stays], partner=np.full(np.count_nonzero(stays), NO_PARTNER))
        if (analysis.reached[rows][stays] >= 0).any() or (np.abs(alone.target - alone.site) > cpu.reach(alone)).any():
            return None
    functions, unwinding = analysis.functions, Unwinding(image, analysis.unwinding.frames)
    functions = replace(functions, start=functions.start + distance, end=functions.end + distance)
    metadata = read_metadata(image, unwinding)
    return replace(
        analysis,
        functions=functions,
        pins=analysis.pins.slid(functions, distance),
        metadata=metadata,
        pointers=pointers_in(metadata),
        unwinding=unwinding,
        used_end=analysis.used_end + distance,
        formed=shift(analysis.formed),
    )
