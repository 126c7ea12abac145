"""One list of pins for several images. A name holds in each image that has it, and must be in one."""

from dataclasses import field, replace

from ...inputs.order_file import Line, OrderFile, select_lines
from ...support import RewriteError, some
from ...support.records import record
from ...symbols.names import Original


@record
class SharedPins:
    file: OrderFile
    _asked: set[Line] = field(default_factory=set)
    _found: set[Line] = field(default_factory=set)

    def __post_init__(self) -> None:
        if line := next((line for line in self.file.lines if line.address is not None), None):
            raise RewriteError(f"{self.file.source} pins the address {line}, and this run is for several images. "
                               "Give --pin a folder with a file for each, named like its order.")  # fmt: skip

    def for_slice(self, arch: str, original: Original) -> OrderFile:
        lines = select_lines(self.file.lines, arch, original.chosen, self.file.source)
        found = [line for line, addresses in zip(lines, original.names.resolve(lines)) if addresses]
        self._asked.update(lines)
        self._found.update(found)
        return replace(self.file, lines=found)

    def refuse_unknown(self) -> None:
        """Once every image has had its turn."""
        if unknown := sorted(map(str, self._asked - self._found)):
            raise RewriteError(f"{self.file.source} pins {some(unknown)}, which no reordered image has. "
                               "Correct the list: a missed pin could break the app.")  # fmt: skip
