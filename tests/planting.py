"""Makes a wrong rewrite out of a right one, by putting the same bytes into both files after the rewriter has looked."""

from collections.abc import Iterable
from pathlib import Path

import machorewrite
from harness import image_of, link, patched, write_order
from reordering import MACROS, bytes_at
from verifying import faults

UNSIGNED = ["-no_adhoc_codesign"]


class Rewrite:
    """A program of assembly, before and after. With no order, it is instrumented."""

    def __init__(self, folder: Path, assembly: str, order: Iterable[str] | None, arch: str = "arm64") -> None:
        source = {"main.s": f"{MACROS}{assembly}\n.subsections_via_symbols\n"}
        self.before = link(folder / "before", source, arch=arch, link_flags=UNSIGNED)
        self.after = folder / "after"
        if order is None:
            machorewrite.instrument(self.before, output=self.after, sign=False)
        else:
            machorewrite.reorder(self.before, write_order(folder, order), output=self.after, sign=False)
        assert not self.faults(), self.faults()
        self.old, self.new = image_of(self.before), image_of(self.after)

    def read(self, path: Path, address: int, size: int) -> bytes:
        return bytes_at(image_of(path), address, size)

    def write(self, path: Path, address: int, content: bytes) -> None:
        segment = (self.old if path == self.before else self.new).segment_at(address)
        path.write_bytes(patched(path.read_bytes(), address - segment.address + segment.offset, content))

    def plant(self, symbol: str, offset: int, content: bytes) -> None:
        self.write(self.before, self.old.symbols[symbol] + offset, content)
        self.write(self.after, self.new.symbols[symbol] + offset, content)

    def faults(self) -> str:
        return "\n".join(faults(self.before, self.after))

    def unproved(self) -> dict[str, str]:
        result = machorewrite.verify(self.before, self.after, strict=True)
        assert result["passed"], result
        return {item["function"]: item["reason"] for item in result["checked"][0]["unproved"]}


def words(*values: int) -> bytes:
    return b"".join((value % 2**32).to_bytes(4, "little") for value in values)
