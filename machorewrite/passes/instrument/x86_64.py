"""x86_64 trampolines. They keep every register and flag. The jump to one displaces all instructions in five bytes.

       lea   rsp, [rsp - 128]          below the red zone
       push  rcx
       mov   ecx, [counter]
       jrcxz first                     the one test that leaves the flags alone
       jmp   seen
first: lea   rcx, [counter]
       call  record
 seen: pop   rcx
       lea   rsp, [rsp + 128]
       the displaced instructions
       jmp   back
"""

from collections.abc import Iterator

import numpy as np
from capstone import x86_const as x86

from ...analysis.pins import Reason
from ...analysis.survey import Analysis
from ...arch.x86_64 import BRANCH_SIZE, write_branches
from ...arch.x86_64.disassembly import Instructions, disassemble
from ...arch.x86_64.displacements import CALL_REL32, JMP_REL32, REL32, decoded_references
from ...code import Role
from ...edit.code_space import write_bytes
from ...image.model import Image
from ...macho.unwind import MODE_MASK, X86_64_MODE_INDIRECT
from ...support.columns import Ints, Mask, covering, expand, ints, joined, run_starts

_SAVE, _TEST, _RESTORE = (
    bytes.fromhex(code) for code in ("488d642480 51 8b0d", "e302 eb0c 488d0d", "59 488da42480000000")
)
# push rax; push rax; lea rax, [return address]; mov [rsp + 8], rax; pop rax
_PUSH_RETURN = bytes.fromhex("50 50 488d05"), bytes.fromhex("4889442408 58")
_INDIRECT, _MODRM_OPERATION, _MODRM_JMP, _SIB = 0xFF, 0x38, 0x20, 4
_JMP_REL8, _JCC_REL8, _JCC_REL32, _LOOPS = 0xEB, 0x70, 0x80, range(0xE0, 0xE4)
_LONGEST_DISPLACED, _BATCH_BYTES = 19, 1 << 20
_SIZE_OFFSET_SHIFT = 16
_UNSEEN_JUMPS = (Reason.DATA, Reason.TABLE, Reason.COMPUTED, Reason.EXCEPTIONS)


def obstacles(image: Image, analysis: Analysis) -> dict[str, Mask]:
    functions = analysis.functions
    code, owner = _displaced(image, functions.start, functions.end)
    covered = np.bincount(owner, code.end - code.address, len(functions))
    is_short = (functions.end - functions.start < BRANCH_SIZE) | (covered < BRANCH_SIZE)
    is_call = code.id == x86.X86_INS_CALL
    is_fixed = np.isin(code.opcode, _LOOPS) | (code.id == x86.X86_INS_XBEGIN)
    is_fixed |= is_call & (code.end < functions.start[owner] + BRANCH_SIZE)
    is_fixed |= is_call & (code.opcode == _INDIRECT) & (code.second & 7 == _SIB)

    targets = joined([*_jump_targets(image, analysis), analysis.pointers, *analysis.pins.entered])
    reached = functions.index(targets)
    inside = targets - functions.start[reached]
    # The unwinder reads a large frame's size out of the function's own instructions.
    encoding = analysis.unwinding.compact.at(functions.start - image.base)[0]
    is_read = (encoding & MODE_MASK == X86_64_MODE_INDIRECT) & (encoding >> _SIZE_OFFSET_SHIFT & 0xFF < BRANCH_SIZE)
    return {
        "it is shorter than a jump": is_short,
        "a jump may land in its first five bytes": functions.mask(reached[(inside > 0) & (inside < BRANCH_SIZE)])
        | analysis.pins.pinned_for(*_UNSEEN_JUMPS),
        "its first instructions cannot be displaced": functions.mask(owner[is_fixed]) | is_read,
    }


def size(image: Image, entries: Ints) -> int:
    return len(_trampolines(image, entries, image.base, entries, image.base)[0])


def write(image: Image, entries: Ints, address: int, counters: Ints, record: int) -> None:
    code, starts = _trampolines(image, entries, address, counters, record)
    write_bytes(image, address, code)
    write_branches(image, entries, ints(starts))


def _jump_targets(image: Image, analysis: Analysis) -> Iterator[Ints]:
    """The analysis keeps neither the branches within a function nor the entries of its tables."""
    functions, found = analysis.functions, analysis.references
    for rows in functions.batches(_BATCH_BYTES):
        start = functions.start[rows]
        code = disassemble(image.data, image.file_offsets(start), start, functions.end[rows])
        yield decoded_references(image, code, functions.index(code.address)).target
    bases = np.unique(found.target[found.role == Role.DISPATCH])
    bound = np.minimum(functions.end[functions.index(bases)], np.append(bases[1:], functions.end[-1])[: len(bases)])
    table, index = expand((bound - bases) // REL32)
    yield bases[table] + image.read(bases[table] + REL32 * index, "<i4")


def _displaced(image: Image, entries: Ints, ends: Ints) -> tuple[Instructions, Ints]:
    code = disassemble(image.data, image.file_offsets(entries), entries, np.minimum(ends, entries + _LONGEST_DISPLACED))
    owner = covering(entries, code.address)
    is_displaced = code.address < entries[owner] + BRANCH_SIZE
    return code[is_displaced], owner[is_displaced]


def _trampolines(image: Image, entries: Ints, address: int, counters: Ints, record: int) -> tuple[bytearray, list[int]]:
    code, owner = _displaced(image, entries, np.append(entries[1:], entries[-1] + _LONGEST_DISPLACED))
    found = decoded_references(image, code, np.arange(len(owner)))
    references = dict(zip(found.source.tolist(), zip(found.site.tolist(), found.target.tolist())))
    out, starts, data = bytearray(), list[int](), image.data.data

    def emit(before: bytes | bytearray, target: int, after: bytes | bytearray = b"", immediate: int = 0) -> None:
        end = address + len(out) + len(before) + REL32 + immediate
        out.extend(before + (target - end).to_bytes(REL32, "little", signed=True) + after)

    columns = (code.address, code.end, image.file_offsets(code.address), code.operands_at, code.opcode, code.id)
    is_last, counter = np.roll(run_starts(owner), -1).tolist(), counters[owner].tolist()
    for row, (at, end, offset, operands_at, opcode, kind) in enumerate(zip(*(c.tolist() for c in columns))):
        if not row or is_last[row - 1]:
            starts.append(address + len(out))
            emit(_SAVE, counter[row])
            emit(_TEST, counter[row])
            emit(bytes([CALL_REL32]), record, _RESTORE)
        instruction = bytearray(data[offset : offset + end - at])
        if kind == x86.X86_INS_CALL:
            # The call returns to the function itself, where the unwinder has a record.
            emit(_PUSH_RETURN[0], end, _PUSH_RETURN[1])
            if opcode == CALL_REL32:
                instruction[operands_at - at - 1] = JMP_REL32
            else:
                instruction[operands_at - at] = instruction[operands_at - at] & ~_MODRM_OPERATION | _MODRM_JMP
        site, target = references.get(row, (0, 0))
        if not site:
            out.extend(instruction)
        elif end - site >= REL32:
            emit(instruction[: site - at], target, instruction[site - at + REL32 :], end - site - REL32)
        else:
            emit(bytes([JMP_REL32] if opcode == _JMP_REL8 else [0x0F, opcode - _JCC_REL8 + _JCC_REL32]), target)
        if is_last[row]:
            emit(bytes([JMP_REL32]), end)
    return out, starts
