"""The export trie. Its numbers change width, so it is written again."""

import numpy as np

from ..image.addresses import AddressMap
from ..image.model import Image
from ..macho.linkedit import Table
from ..support import SelfCheckError
from ..support.columns import Ints
from .interface import Metadata, Use


class Exports(Metadata):
    use = Use.POINTS

    def __init__(self, image: Image) -> None:
        super().__init__(image)
        self._trie, self._base = image.exports, image.base

    def references(self) -> Ints:
        return self._base + self._trie.offsets

    def apply(self, move: AddressMap) -> None:
        offsets = move.pointer(self.references()) - self._base
        if not np.array_equal(offsets, self._trie.offsets):
            self.image.tables[Table.EXPORTS] = self._trie.with_offsets(offsets)
            if not np.array_equal(self.image.exports.offsets, offsets):
                raise SelfCheckError("an export reads back differently")
