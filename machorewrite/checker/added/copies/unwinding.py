"""What an exception or a backtrace finds at an instruction."""

from bisect import bisect_right
from functools import cache, partial
from typing import NamedTuple

from ...readers import Binary
from ...readers.exceptions import ExceptionTable
from ...readers.frames import Frames
from ...readers.unwind import CompactUnwind

_FLAGS, _MODE, _OFFSET = 0xF0000000, 0x0F000000, 0x00FFFFFF
_ARM64_DWARF, _X86_INDIRECT, _X86_DWARF, _SIZE_OFFSET = 0x03000000, 0x03000000, 0x04000000, 0x00FF0000


class Frame(NamedTuple):
    rules: object = 0
    personality: int = 0
    lsda: int = 0
    function: int = 0


class Catch(NamedTuple):
    pad: int
    actions: object


class Unwinder:
    def __init__(self, binary: Binary, unwind: CompactUnwind) -> None:
        self._binary, self._frames = binary, Frames(binary)
        self._starts, self._records = unwind.starts.tolist(), unwind.at(unwind.starts)
        self._dwarf = _ARM64_DWARF if binary.is_arm else _X86_DWARF
        self._table, self._record = cache(partial(ExceptionTable, binary)), cache(self._read_record)

    def frame(self, at: int) -> Frame:
        if isinstance(record := self._record(bisect_right(self._starts, at) - 1), Frame):
            return record
        found = self._frames.covering(at, record)
        return Frame(found.rules(at), found.common.personality, found.lsda, found.start) if found else Frame()

    def _read_record(self, index: int) -> Frame | int:
        """A number is where in __eh_frame to look first."""
        if not 0 <= index < len(self._starts) - 1:
            return 0
        encoding, personality, lsda, function = (int(values[index]) for values in self._records)
        rules: object = encoding & ~_FLAGS
        if encoding & _MODE == self._dwarf:
            return encoding & _OFFSET
        if encoding & _MODE == _X86_INDIRECT:  # The size of the frame is read from the code.
            rules = encoding & ~_FLAGS & ~_SIZE_OFFSET, self._binary.read(function + (encoding >> 16 & 0xFF), 4)
        return Frame(rules, personality, lsda, function)

    def catch(self, frame: Frame, at: int) -> Catch | None:
        """None where an exception would end the program."""
        if not (frame.personality and frame.lsda):
            return Catch(0, [])
        table = self._table(frame.lsda, frame.function)
        return Catch(site.pad, table.actions(site)) if (site := table.site(at)) else None
