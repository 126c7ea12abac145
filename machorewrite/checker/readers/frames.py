"""What the records of __eh_frame mean: the rules that restore the caller's registers at each instruction."""

from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

from .arrays import Cursor
from .binary import Binary
from .container import Broken
from .exceptions import OMITTED, encoded
from .unwind import EH_FRAME

Rules = frozenset[tuple[object, object]]
_ADVANCE, _OFFSET, _RESTORE, _OPERAND = 1, 2, 3, 0x3F
_NOP, _RESTORE_EXTENDED, _REMEMBER, _RECALL, _NEGATE_SIGNING, _ARGUMENTS = 0x00, 0x06, 0x0A, 0x0B, 0x2D, 0x2E
_LONG_ADVANCES = {0x02: 1, 0x03: 2, 0x04: 4}
# What each sets, and its operand: an unsigned, signed or negated multiple of the alignment, a number, or a block.
_OF_A_REGISTER = {0x05: ("at", "u"), 0x11: ("at", "s"), 0x2F: ("at", "-"), 0x14: ("is", "u"), 0x15: ("is", "s"),
                  0x07: ("undefined", ""), 0x08: ("same", ""), 0x09: ("in", "n"), 0x10: ("at", "b"),
                  0x16: ("is", "b")}  # fmt: skip
_OF_THE_FRAME = {0x0C: {"base": "n", "offset": "n"}, 0x12: {"base": "n", "offset": "s"}, 0x0D: {"base": "n"},
                 0x0E: {"offset": "n"}, 0x13: {"offset": "s"}, 0x0F: {"base": "b", "offset": ""}}  # fmt: skip


class Common(NamedTuple):
    code_alignment: int
    data_alignment: int
    return_register: int
    letters: str
    encodings: dict[str, int]
    personality: int
    program: bytes


class Description:
    def __init__(self, common: Common, start: int, size: int, lsda: int, program: bytes) -> None:
        self.common, self.start, self.end, self.lsda, self._program = common, start, start + size, lsda, program

    def rules(self, address: int) -> Rules:
        places, rows = self._rows
        return rows[bisect_right(places, address) - 1]

    @cached_property
    def _rows(self) -> tuple[list[int], list[Rules]]:
        common, places = self.common, [self.start]
        state: dict[object, object] = {"return": common.return_register, "marks": common.letters.strip("zPLR")}
        initial: dict[object, object] = {}
        rows: list[Rules] = []
        stack: list[dict[object, object]] = []

        def operand(form: str) -> object:
            if form in ("u", "s", "-"):
                return cursor.number(form == "s") * common.data_alignment * (-1 if form == "-" else 1)
            return cursor.take(cursor.number()) if form == "b" else cursor.number() if form else None

        for cursor in Cursor(common.program), Cursor(self._program):
            while cursor.at < len(cursor.data):
                code = cursor.byte()
                if code >> 6 == _ADVANCE or code in _LONG_ADVANCES:
                    distance = code & _OPERAND if code >> 6 else cursor.fixed(_LONG_ADVANCES[code])
                    rows.append(frozenset(item for item in state.items() if item[1]))
                    places.append(places[-1] + distance * common.code_alignment)
                elif code >> 6 == _OFFSET:
                    state[code & _OPERAND] = "at", operand("u")
                elif code >> 6 == _RESTORE or code == _RESTORE_EXTENDED:
                    register = code & _OPERAND if code >> 6 else cursor.number()
                    state[register] = initial.get(register)
                elif code in _OF_A_REGISTER:
                    register, (how, form) = cursor.number(), _OF_A_REGISTER[code]
                    state[register] = how, operand(form)
                elif code in _OF_THE_FRAME:
                    state |= {part: (operand(form),) for part, form in _OF_THE_FRAME[code].items()}
                elif code == _REMEMBER:
                    stack.append(dict(state))
                elif code == _RECALL:
                    state = stack.pop()
                elif code == _NEGATE_SIGNING:
                    state["signed"] = not state.get("signed")
                elif code == _ARGUMENTS:
                    state["arguments"] = cursor.number()
                elif code != _NOP:
                    raise Broken(f"the frame description of {self.start:#x} has the unknown instruction {code:#x}")
            initial = dict(state)
        return places, [*rows, frozenset(item for item in state.items() if item[1])]


def records_end(data: bytes) -> int:
    return _boundaries(data)[-1]


def _boundaries(data: bytes) -> list[int]:
    found = [0]
    while found[-1] + 8 <= len(data) and (size := Cursor(data, found[-1]).fixed(4)):
        found.append(found[-1] + 4 + size)
    return found


class Frames:
    def __init__(self, binary: Binary) -> None:
        section = binary.section(EH_FRAME)
        self._data, self._start = (binary.content(section), section.start) if section else (b"", 0)
        self._read: dict[int, Description | None] = {}

    def covering(self, address: int, hint: int = 0) -> Description | None:
        """The unwinder tries the record that __unwind_info names, and then searches."""
        if hint and (found := self._description(hint)) and found.start <= address < found.end:
            return found
        starts, descriptions = self._all
        found = descriptions[index - 1] if (index := bisect_right(starts, address)) else None
        return found if found and address < found.end else None

    @cached_property
    def _all(self) -> tuple[list[int], list[Description]]:
        every = map(self._description, _boundaries(self._data)[:-1])
        found = sorted((each for each in every if each and each.end > each.start), key=lambda each: each.start)
        return [each.start for each in found], found

    def _description(self, offset: int) -> Description | None:
        if offset not in self._read:
            cursor = Cursor(self._data, offset)
            size, back = cursor.fixed(4), cursor.fixed(4)
            is_one = size and 0 < back <= offset + 4
            self._read[offset] = (
                self._parse(cursor, self._common(offset + 4 - back), offset + 4 + size) if is_one else None
            )
        return self._read[offset]

    def _parse(self, cursor: Cursor, common: Common, end: int) -> Description:
        form, lsda = common.encodings.get("R", 0), 0
        start, size = encoded(cursor, form, self._start), encoded(cursor, form & 0xF, 0)
        if "z" in common.letters:
            extra = cursor.take(cursor.number())
            if extra and (form := common.encodings.get("L", OMITTED)) != OMITTED:
                lsda = encoded(Cursor(extra), form, self._start + cursor.at - len(extra))
        return Description(common, start, size, lsda, self._data[cursor.at : end])

    def _common(self, offset: int) -> Common:
        cursor, encodings, personality = Cursor(self._data, offset), {}, 0
        size, back, _version, letters = cursor.fixed(4), cursor.fixed(4), cursor.byte(), cursor.string().decode()
        if back:
            raise Broken(f"a record of __eh_frame takes the one at +{offset:#x} for its common part")
        alignments, register = (cursor.number(), cursor.number(True)), cursor.number()
        length = cursor.number() if "z" in letters else 0
        program = self._data[cursor.at + length : offset + 4 + size]
        for letter in letters:
            if letter in "PLR":
                encodings[letter] = cursor.byte()
            if letter == "P":
                personality = encoded(cursor, encodings[letter], self._start)
        return Common(*alignments, register, letters, encodings, personality, program)
