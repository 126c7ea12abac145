"""The one loop over decoded functions. It visits only the instructions that refer, stop or are zeros."""

from __future__ import annotations

from ...code import Role
from ...support import cython
from ...support.cython import Bytes, Cells, Flags, Int
from .displacements import CALL_REL32, LEA

# An instruction's traits. One that is only PADDING need not be visited.
LONG, SHORT, READS, STOPS, RETURNS, JUMPS_INDIRECTLY, ZEROS, PADDING = (1 << bit for bit in range(8))
# A function's traits are the two of those that it inherits, and these.
UNDECODABLE, ENTERS_PADDING, HAS_STRAYS = (1 << bit for bit in range(3))
# A byte's marks.
STARTS_INSTRUCTION, IS_TARGET = 1, 2

_LONG = cython.declare(Int, LONG)
_SHORT = cython.declare(Int, SHORT)
_READS = cython.declare(Int, READS)
_STOPS = cython.declare(Int, STOPS)
_ZEROS = cython.declare(Int, ZEROS)
_PADDING = cython.declare(Int, PADDING)
_INHERITED = cython.declare(Int, RETURNS | JUMPS_INDIRECTLY)
_UNDECODABLE = cython.declare(Int, UNDECODABLE)
_ENTERS_PADDING = cython.declare(Int, ENTERS_PADDING)
_HAS_STRAYS = cython.declare(Int, HAS_STRAYS)
_IS_START = cython.declare(Int, STARTS_INSTRUCTION)
_IS_TARGET = cython.declare(Int, IS_TARGET)
_BRANCH = cython.declare(Int, Role.BRANCH)
_SHORT_BRANCH = cython.declare(Int, Role.SHORT_BRANCH)
_LOAD = cython.declare(Int, Role.LOAD)
_ADDRESS = cython.declare(Int, Role.ADDRESS)
_DISPATCH = cython.declare(Int, Role.DISPATCH)
_CALL = cython.declare(Int, CALL_REL32)
_LEA = cython.declare(Int, LEA)
_XBEGIN = cython.declare(Int, 0xC7)


@cython.final
@cython.cclass
class Bodies:
    """Reads a batch of functions, in ascending order, from the columns of their instructions."""

    _data: Bytes
    _address: Cells
    _end: Cells
    _operands_at: Cells
    _opcode: Bytes
    _traits: Bytes
    _visited: Cells
    """Rows of those columns, ascending."""
    _marks: Flags
    _origin: Int
    """The address of the first mark. At the start, each instruction is marked."""
    _found_row: Cells
    _found_target: Cells
    _found_role: Flags
    count = cython.declare(Int, visibility="readonly")
    """How many references those hold. Branches within a function are left out."""
    # The function that is being read:
    _start: Int
    _stop: Int
    _to_offset: Int
    _limit: Int
    """Where its jump tables start, or else its end."""
    _code_end: Int
    """Where the padding before that starts."""

    def __init__(
        self,
        data: Bytes,
        code: list[memoryview],
        visited: Cells,
        marks: Flags,
        origin: Int,
        found_row: Cells,
        found_target: Cells,
        found_role: Flags,
    ) -> None:
        self._data, self._visited, self._marks, self._origin, self.count = data, visited, marks, origin, 0
        self._address, self._end, self._operands_at, self._opcode, self._traits = code
        self._found_row, self._found_target, self._found_role = found_row, found_target, found_role

    def read(
        self, start: Cells, end: Cells, offset: Cells, first: Cells, limit: Cells, last: Cells, traits: Flags
    ) -> None:
        """`first` is the row of each function's first instruction, and then the number of rows.

        Fills the rest. `last` is the row of its last instruction that is no padding, or -1.
        """
        low: Int = 0
        function: Int
        for function in range(len(start)):
            high: Int = low
            while high < len(self._visited) and self._visited[high] < first[function + 1]:
                high += 1
            self._start, self._stop, self._to_offset = (
                start[function],
                end[function],
                offset[function] - start[function],
            )
            limit[function] = self._limit = self._first_table(low, high)
            row: Int = first[function + 1] - 1
            while row >= first[function] and self._end[row] > self._limit:
                self._marks[self._address[row] - self._origin] = 0
                row -= 1
            is_whole: cython.bint = self._is_whole(self._end[row] if row >= first[function] else self._start)
            while row >= first[function] and self._traits[row] & _PADDING:
                row -= 1
            last[function] = row if row >= first[function] else -1
            self._code_end = self._end[row] if row >= first[function] else self._start
            traits[function] = self._read_code(low, high) | (0 if is_whole else _UNDECODABLE)
            if self._has_strays(low, high):
                traits[function] |= _HAS_STRAYS
            low = high

    @cython.cfunc
    def _number_at(self, address: Int) -> Int:
        at: Int = address + self._to_offset
        if at + 4 > len(self._data):
            return 0
        value: Int = self._data[at] | self._data[at + 1] << 8 | self._data[at + 2] << 16
        top: Int = self._data[at + 3]
        return value + ((top ^ 128) - 128) * (1 << 24)

    @cython.cfunc
    def _is_table(self, site: Int, target: Int) -> cython.bint:
        """Compilers put a function's jump tables after its code, and take their addresses with LEA."""
        return site < target < self._stop and self._start <= target + self._number_at(target) <= target

    @cython.cfunc
    def _first_table(self, low: Int, high: Int) -> Int:
        limit: Int = self._stop
        index: Int
        for index in range(low, high):
            row: Int = self._visited[index]
            if self._opcode[row] == _LEA and self._traits[row] & _READS:
                site: Int = self._operands_at[row] + 1
                target: Int = self._end[row] + self._number_at(site)
                if target < limit and self._is_table(site, target):
                    limit = target
        return limit

    @cython.cfunc
    def _is_whole(self, decoded_end: Int) -> cython.bint:
        """Zeros decode in pairs."""
        rest: Int = self._limit - decoded_end
        return rest == 0 or (rest == 1 and self._data[decoded_end + self._to_offset] == 0)

    @cython.cfunc
    def _read_code(self, low: Int, high: Int) -> Int:
        """Notes the references, and returns the function's traits."""
        traits: Int = 0
        index: Int
        for index in range(low, high):
            row: Int = self._visited[index]
            kind: Int = self._traits[row]
            if kind & (_LONG | _SHORT | _READS):
                traits |= self._read_reference(row, kind)
            if self._end[row] <= self._code_end:
                traits |= (kind & _INHERITED) | (_UNDECODABLE if kind & _ZEROS else 0)
        return traits

    @cython.cfunc
    def _read_reference(self, row: Int, kind: Int) -> Int:
        site: Int = self._operands_at[row] + (kind & _READS != 0 or self._opcode[row] == _XBEGIN)
        end: Int = self._end[row]
        traits: Int = _UNDECODABLE if kind & _LONG and end - site != 4 and self._limit == self._stop else 0
        if site >= self._limit:
            return traits
        target: Int = end
        target += (self._data[site + self._to_offset] ^ 128) - 128 if kind & _SHORT else self._number_at(site)
        role: Int = _BRANCH if kind & _LONG else _SHORT_BRANCH if kind & _SHORT else _LOAD
        if role == _LOAD and self._opcode[row] == _LEA:
            role = _DISPATCH if self._is_table(site, target) else _ADDRESS
        if self._start <= target < self._stop:
            if role <= _SHORT_BRANCH:
                return traits | self._follow(site, target)
            if role == _LOAD or (role == _ADDRESS and target != self._start):
                traits = _UNDECODABLE  # It reads itself.
        self._found_row[self.count], self._found_target[self.count], self._found_role[self.count] = row, target, role
        self.count += 1
        return traits

    @cython.cfunc
    def _follow(self, site: Int, target: Int) -> Int:
        """A branch within the function."""
        self._marks[target - self._origin] |= _IS_TARGET
        is_astray: cython.bint = not self._marks[target - self._origin] & _IS_START
        # Calling the next instruction is a way to read the program counter.
        is_astray |= target == site + 4 and self._data[site - 1 + self._to_offset] == _CALL
        return (_UNDECODABLE if is_astray else 0) | (_ENTERS_PADDING if target >= self._code_end else 0)

    @cython.cfunc
    def _has_strays(self, low: Int, high: Int) -> cython.bint:
        index: Int
        for index in range(low, high):
            row: Int = self._visited[index]
            if self._traits[row] & _STOPS and self._end[row] < self._code_end:
                # Padding may lie before a loop, and a branch may lead to either end of it.
                address: Int = self._end[row]
                while self._traits[row + 1] & _PADDING:
                    row += 1
                while not self._marks[address - self._origin] & _IS_TARGET:
                    if address == self._address[row + 1]:
                        return True
                    address += 1
        return False
