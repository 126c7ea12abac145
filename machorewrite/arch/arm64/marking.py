"""Picks out the arm64 words that depend on their position. The top byte of a word tells.

It works in blocks that fit the cache. A fifth of all words are marked, and most of those need not be kept.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ...code import NO_PARTNER, Functions, References, Role
from ...image.model import Image
from ...support import MalformedError, shown
from ...support.background import on_both_cores
from ...support.columns import Column, Ints, Mask, Octets, blocks, expand, ints, joined, octets
from ...support.records import record
from . import encoding
from .encoding import WORD, Form

_ROLES = bytes([0, Role.BRANCH, *[Role.SHORT_BRANCH] * 3, Role.LOAD, Role.ADDRESS, Role.PAGE]).ljust(256, b"\0")
DATA_USE_BY_TOP_BYTE = bytes(form * (Form.LITERAL <= form <= Form.ADRP) for form in encoding.FORM_BY_TOP_BYTE)
_BLOCK_BYTES, _BLOCKS_AT_ONCE = 1 << 20, 8


@record
class Marked:
    """The words that are not ordinary instructions, by address."""

    site: Ints
    word: Ints
    form: Column

    @classmethod
    def joined(cls, parts: Iterable["Marked"]) -> "Marked":
        parts = [cls(ints(), ints(), np.zeros(0, np.uint8)), *parts]
        return cls(*map(np.concatenate, zip(*((part.site, part.word, part.form) for part in parts))))

    def __getitem__(self, wanted: Mask) -> "Marked":
        rows = np.flatnonzero(wanted)
        return Marked(self.site[rows], self.word[rows], self.form[rows])


class Block(NamedTuple):
    start: int
    code: Octets

    def marked(self, form_by_top_byte: bytes = encoding.FORM_BY_TOP_BYTE) -> Marked:
        form = octets(self.code[WORD - 1 :: WORD].tobytes().translate(form_by_top_byte))
        rows = np.flatnonzero(form != 0)
        return Marked(self.start + WORD * rows, ints(self.code.view("<u4")[rows]), form[rows])


class Scattered(NamedTuple):
    """Some functions, which may lie far apart, to scan as one block."""

    image: Image
    functions: Functions

    def marked(self, form_by_top_byte: bytes) -> Marked:
        owner, index = expand(self.functions.size // WORD)
        site = self.functions.start[owner] + WORD * index
        word = words_at(self.image, site)
        form = octets(form_by_top_byte).take(word >> 24)
        return Marked(site, word, form)[form != Form.OTHER]


@record
class Scanned:
    references: References
    is_jump: Mask
    """For each reference, whether it is a branch and no call."""
    rest: Marked
    """Register branches, traps, and words that are unusual or no instruction."""
    strays: Ints
    """The words that follow a jump or a return, and that no branch of their function leads to."""
    _image: Image
    _inner_targets: list[Ints]
    """Of the branches that stay within a function."""

    def reaching(self, limit: Ints, functions: Functions) -> Mask:
        """The functions with a branch to their own bytes at or past their limit."""
        padded = np.flatnonzero(limit < functions.end)
        owner, index = expand((functions.end - limit)[padded] // WORD)
        return functions.mask(padded[owner[self.is_branch_target(limit[padded][owner] + WORD * index)]])

    def is_branch_target(self, sites: Ints) -> Mask:
        return self._is_target[self._image.file_offsets(sites) >> 2] if len(sites) else np.zeros(0, bool)

    @cached_property
    def _is_target(self) -> Mask:
        is_target = np.zeros(len(self._image.data) // WORD + 2, bool)
        found = self.references
        outer = (found.target[rows][found.form[rows] < Form.LITERAL] for rows in blocks(len(found)))
        for targets in chain(self._inner_targets, outer):
            is_target[self._image.file_offsets(targets) >> 2] = True
        return is_target


def words_at(image: Image, addresses: Ints) -> Ints:
    return image.read(addresses, "<u4")


def blocks_of(image: Image) -> Iterator[Block]:
    if odd := [section for section in image.code_sections if section.addr % WORD]:
        raise MalformedError(f"section {shown(odd[0].label)} holds instructions but is not 4-byte aligned")
    for start, end in sorted((s.addr, s.end) for s in image.code_sections):
        code = image.data[int(image.file_offsets(ints([start]))[0]) :][: (end - start) // WORD * WORD]
        yield from (Block(start + at, code[at : at + _BLOCK_BYTES]) for at in range(0, len(code), _BLOCK_BYTES))


def scattered(image: Image, functions: Functions) -> Iterator[Scattered]:
    return (Scattered(image, functions[rows]) for rows in functions.batches(_BLOCK_BYTES // 2))


def scan(
    image: Image, blocks: Iterable[Block | Scattered], functions: Functions, only_data_uses: bool = False
) -> Scanned:
    def scan_block(block: Block | Scattered) -> _Part:
        marked = block.marked(DATA_USE_BY_TOP_BYTE if only_data_uses else encoding.FORM_BY_TOP_BYTE)
        return _scan_marked(marked, functions)

    # The wide columns are filled as it goes, so that the parts need not all be kept. Untouched rows take no memory.
    wide = [np.empty(sum(section.size for section in image.code_sections) // WORD, np.int64) for _ in range(3)]
    narrow, waiting, count = [_scan_marked(Marked.joined([]), functions)[3:]], iter(blocks), 0
    while some := list(islice(waiting, _BLOCKS_AT_ONCE)):
        for part in on_both_cores(scan_block, some):
            for column, piece in zip(wide, (part.site, part.target, part.source)):
                column[count : count + len(piece)] = piece
            count += len(part.site)
            narrow.append(part[3:])
    forms, jumps, inner, rest, strays = map(list, zip(*narrow))
    form = np.concatenate(forms)
    site, target, source = (column[:count] for column in wide)
    role = np.frombuffer(bytearray(form).translate(_ROLES), np.uint8)
    found = References(site, target, role, form, np.full(len(form), NO_PARTNER), source)
    return Scanned(found, np.concatenate(jumps), Marked.joined(rest), joined(strays), image, inner)


class _Part(NamedTuple):
    """One block's share of `Scanned`."""

    site: Ints
    target: Ints
    source: Ints
    form: Column
    is_jump: Mask
    inner_targets: Ints
    rest: Marked
    strays: Ints


def _scan_marked(marked: Marked, functions: Functions) -> _Part:
    is_rest, is_branch = marked.form > Form.ADRP, marked.form < Form.LITERAL
    target = encoding.targets_of(marked.word, marked.form * ~is_rest, marked.site)
    first, last = functions.index(marked.site[[0, -1]]).tolist() if len(target) else (0, -1)
    start, end = functions.start[first : last + 1], functions.end[first : last + 1]
    source = np.repeat(np.arange(len(start)), np.diff(np.searchsorted(marked.site, start), append=len(target)))
    leaves = (target < start.take(source)) | (target >= end.take(source))
    keep = np.flatnonzero((leaves | ~is_branch) & ~is_rest)
    is_jump = is_branch & ~encoding.CALL(marked.word)
    inner = target.compress(is_branch & ~leaves)
    stops = np.flatnonzero(is_rest | (is_jump & (marked.form == Form.BRANCH)))
    stops = stops[encoding.is_stop(marked.word[stops]) & (marked.site[stops] + WORD < end.take(source[stops]))]
    return _Part(marked.site.take(keep), target.take(keep), source.take(keep) + first, marked.form.take(keep),
                 is_jump.take(keep), inner, marked[is_rest], _untargeted(marked.site[stops] + WORD, inner))  # fmt: skip


def _untargeted(sites: Ints, targets: Ints) -> Ints:
    return sites[~np.isin(sites >> 2, targets >> 2, kind="table")]
