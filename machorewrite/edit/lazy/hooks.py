"""Rewrites the instructions that use a library's slots. Each is decoded again first, and must be what was planned."""

from typing import NamedTuple

from ...analysis.library_uses import LazyImport, SlotRead
from ...analysis.library_uses.reasons import blocker
from ...arch import cpu_of
from ...arch.arm64 import encoding
from ...arch.arm64.encoding import ADD_IMMEDIATE, PAGE_OFFSET_MASK, REGISTER_MASK, Form
from ...image.model import Image
from ...macho.commands import Section
from ...metadata.lazy import CALL, lazy_tables
from ...runtime.lazy_thunks import ADR, LITERAL_LOAD, OFFSET_LOAD, X86_64, Arm64, Load
from ...support import RewriteError, SelfCheckError, shown
from ...support.columns import ints
from ..code_space import write_bytes
from .plan import Plan, Tracker


class Hook(NamedTuple):
    read: SlotRead
    slot: int
    """A position in the plan."""
    name: bytes
    instruction: bytes
    """For its size and kind. Making room may change its operand."""


def hooks_of(image: Image, plan: Plan) -> list[Hook]:
    rows = {slot.address: row for row, slot in enumerate(plan.slots)}
    hooks = [
        Hook(read, rows[read.slot], symbol.uses.name, _load(image, read, plan.now).instruction)
        for symbol in plan.symbols
        for read in symbol.uses.loads
    ]
    # An earlier run's hook and the instruction in its thunk are one use.
    unique = {(_load(image, hook.read, plan.now).site, hook.slot): hook for hook in hooks}
    return [unique[key] for key in sorted(unique)]


def thunk_size(image: Image, hook: Hook) -> int:
    load = Load(0, hook.instruction, 0, max(hook.read.displacement - hook.read.site, 0))
    return len((X86_64 if image.is_x86_64 else Arm64).thunk(0, load, 0, 0))


def write_thunk(image: Image, hook: Hook, thunk: int, record: int, code: Section, now: Tracker) -> None:
    shapes, load = X86_64 if image.is_x86_64 else Arm64, _load(image, hook.read, now)
    if not image.is_x86_64 and max(load.site, code.end) - min(load.site, code.addr) > encoding.REACH[Form.BRANCH]:
        raise RewriteError(blocker("reach", hook.name, image.describe(load.site)).reason)
    write_bytes(image, thunk, shapes.thunk(thunk, load, record, code.addr))
    write_bytes(image, load.site, shapes.hook(load, thunk))


def redirect_calls(image: Image, uses: LazyImport, record: int, now: Tracker) -> None:
    shapes = X86_64 if image.is_x86_64 else Arm64
    for stub in uses.stubs:
        if stub.size != shapes.STUB_SIZE:
            raise SelfCheckError(f"the stub of {shown(uses.name)} has an unknown size")
        at = int(now(ints([stub.address]))[0])
        write_bytes(image, at, shapes.stub(at, record))
    for call in uses.calls:
        load = _load(image, call, now)
        write_bytes(image, load.site, X86_64.with_operand(load, load.site, record + CALL))


def _load(image: Image, read: SlotRead, now: Tracker) -> Load:
    """The instruction as it is now. Where it is hooked already, that is its copy at the end of the chain of thunks."""
    site, slot = now(ints([read.site, read.slot])).tolist()
    while not image.is_x86_64 and (thunk := int(cpu_of(image).read_branches(image, ints([site]))[0])) >= 0:
        if not any(table.code.addr <= thunk < table.code.end for table in lazy_tables(image)):
            break
        site = thunk + Arm64.OTHER
    offset = int(image.file_offsets(ints([site]))[0])
    load = Load(site, image.data[offset : offset + read.length].tobytes(), slot, read.displacement - read.site)
    if not (_x86_64_reads if image.is_x86_64 else _arm64_may_read)(load):
        raise SelfCheckError(f"the instruction at {image.describe(site)} is no use of {image.describe(slot)}")
    return load


def _x86_64_reads(load: Load) -> bool:
    return load.displacement > 0 and X86_64.with_operand(load, load.site, load.slot) == load.instruction


def _arm64_may_read(load: Load) -> bool:
    words = ints([word := int.from_bytes(load.instruction, "little")])
    if encoding.rd(word) == REGISTER_MASK:
        return False
    if LITERAL_LOAD(word) or ADR(word):
        return bool(encoding.targets_of(words, encoding.forms_of(words), ints([load.site]))[0] == load.slot)
    is_known = (OFFSET_LOAD(word) or ADD_IMMEDIATE(word)) and encoding.rn(word) != REGISTER_MASK
    return bool(is_known and encoding.page_offsets(words)[0] <= PAGE_OFFSET_MASK)
