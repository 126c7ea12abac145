"""The export trie. Its numbers change width, so it is written again."""

import numpy as np

from ..image.addresses import AddressMap
from ..image.model import Image
from ..macho.linkedit import Table
from ..macho.trie import read_trie
from ..support import SelfCheckError
from ..support.columns import Buffer, Ints
from .interface import Metadata, Use


class Exports(Metadata):
    use = Use.POINTS

    def __init__(self, image: Image) -> None:
        super().__init__(image)
        self._trie, self._base = image.exports, image.base
        self._moved: Buffer | None = None

    def references(self) -> Ints:
        return self._base + self._trie.offsets

    def prepare(self, move: AddressMap) -> None:
        offsets, self._moved = move.pointer(self.references()) - self._base, self._trie.data
        if not np.array_equal(offsets, self._trie.offsets):
            self._moved = self._trie.with_offsets(offsets)
            if not np.array_equal(read_trie(self._moved).offsets, offsets):
                raise SelfCheckError("an export reads back differently")

    def apply(self, move: AddressMap) -> None:
        if self._moved is None:
            self.prepare(move)
        if self._moved and len(self._trie.offsets):
            self.image.tables[Table.EXPORTS] = self._moved
