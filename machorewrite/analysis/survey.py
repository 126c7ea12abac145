"""Decides what can move: gathers the evidence about each function, and applies the rules to it."""

from dataclasses import replace
from typing import Self

import numpy as np

from ..arch.cpu import Cpu
from ..code import Functions, References
from ..image.model import Image
from ..metadata.interface import Metadata
from ..metadata.unwinding import Unwinding
from ..support import RewriteError
from ..support.columns import Column, Ints, Mask, distinct, ints, joined, spans
from ..support.records import record
from . import rules, runtimes
from .evidence import Evidence
from .pins import Pins


@record
class Analysis:
    cpu: Cpu
    functions: Functions
    pins: Pins
    references: References
    """Only those that are certainly instructions, so that they may be patched."""
    reached: Ints
    """For each reference, the function that holds its target, or -1."""
    metadata: list[Metadata]
    pointers: Ints
    """The addresses that metadata gives the program."""
    unwinding: Unwinding
    used_end: Ints
    holds_data: Mask
    is_table: Mask
    is_prefix: Mask
    """Is data that belongs to the function after it."""
    has_entries: Mask
    """Its address is taken, and it has code that only arithmetic on that address could reach."""
    is_convincing: Mask
    """Is known to be code, or is more like a whole function than data would be."""
    is_pointed_to: Mask
    ending: Column
    has_gaps: Mask
    """Has bytes that control does not reach."""
    is_frozen: Mask
    """No byte of it may change."""
    jumps_indirectly: Mask
    formed: Ints
    """The addresses that the code forms, as far as a quick look finds them."""

    def narrowed(self) -> Self:
        """Makes way for the copy of the image. From here on, these two columns only pick rows."""
        self.references.source = self.references.source.astype(np.int32)
        return replace(self, reached=self.reached.astype(np.int32))


def refuse_undividable(image: Image) -> None:
    runtimes.refuse_private_offsets(image)
    runtimes.refuse_immovable(image)
    if not len(image.function_starts) or not image.code_sections:
        raise RewriteError(
            "it has no function starts, so its code cannot be divided. Link without -no_function_starts."
        )


def analyse(image: Image) -> Analysis:
    return _without_frozen_references(_judge(gather(image)))


def judge(evidence: Evidence) -> Analysis:
    """Also fills in the evidence's doubts."""
    return _without_frozen_references(_judge(evidence))


def _without_frozen_references(analysis: Analysis) -> Analysis:
    """A step of its own, so that evidence which nobody holds has been freed by then."""
    if not analysis.is_frozen.any():
        return analysis
    analysis.references.keep(kept := ~analysis.is_frozen[analysis.references.source])
    return replace(analysis, reached=analysis.reached[kept])


def _judge(evidence: Evidence) -> Analysis:
    functions, decoded, unwinding = evidence.functions, evidence.decoded, evidence.unwinding
    evidence.doubtful = np.logical_or.reduce([rule(evidence) for rule in rules.DOUBTS]) & ~functions.is_stub
    evidence.frozen = evidence.doubtful | spans(len(functions), *functions.overlapping(*evidence.blobs.hashed))
    evidence.frozen |= decoded.undecodable & functions.is_stub & evidence.cpu.DATA_OFTEN_DECODES
    pins = Pins(functions)
    for rule in rules.CONSTRAINTS:
        rule(evidence, pins)
    pins.glued &= functions.abuts_next

    return Analysis(
        cpu=evidence.cpu,
        functions=functions,
        pins=pins,
        references=replace(evidence.found),
        reached=evidence.reached,
        metadata=evidence.metadata,
        pointers=evidence.pointers,
        unwinding=unwinding,
        used_end=_used_ends(evidence, pins),
        holds_data=evidence.doubtful | decoded.has_table,
        is_table=decoded.is_table,
        is_prefix=evidence.is_prefix,
        has_entries=functions.mask(evidence.gaps.function) & (evidence.is_formed | evidence.is_pointed_to),
        is_convincing=evidence.is_convincing,
        is_pointed_to=evidence.is_pointed_to,
        ending=decoded.ending,
        has_gaps=functions.mask(evidence.gaps.function),
        is_frozen=evidence.frozen,
        jumps_indirectly=decoded.jumps_indirectly,
        formed=decoded.addresses.target,
    )


def gather(image: Image) -> Evidence:
    """Prefixes change where functions start, so the few images that have any are read again."""
    refuse_undividable(image)
    unwinding, blobs = Unwinding(image), runtimes.find_blobs(image)
    evidence = Evidence(image, unwinding, blobs, ints())
    if not len(prefixes := distinct(joined([rule(evidence) for rule in rules.PREFIXES]))):
        return evidence
    del evidence
    return Evidence(image, unwinding, blobs, prefixes)


def _used_ends(evidence: Evidence, pins: Pins) -> Ints:
    """Padding can be given up only past the last address that anything mentions."""
    functions, boundaries = evidence.functions, evidence.unwinding.references()
    is_whole = pins.spaced | functions.mask(evidence.gaps.function)
    used_end = np.append(np.where(is_whole, functions.end, evidence.decoded.used_end), 0)
    inside = evidence.in_movable & ~evidence.hits_entry
    mentioned = joined([evidence.found.target[inside], evidence.pointers, boundaries])
    owner = joined([evidence.reached[inside], evidence.pointed, functions.index(boundaries)])
    np.maximum.at(used_end, owner, mentioned + 1)
    return used_end[:-1]
