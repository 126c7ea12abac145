"""Chained pointers: each slot holds its own fixup and the distance to the next slot.

    64, 64_OFFSET      target:36 high8:8 zero:7        | ordinal:24 addend:8 zero:19        next:12 bind:1
    arm64e             target:43 high8:8               | ordinal:16 zero:16 addend:19       next:11 bind:1 auth:1
    authenticated      target:32 diversity:16 addrDiv:1 key:2 | ordinal:16 zero:16 (the same 19 bits)

USERLAND24 widens the arm64e ordinal to 24 bits. Threaded opcodes use the ARM64E format.
"""

import numpy as np

from ...support import MalformedError
from ...support.columns import Ints, Mask, distinct, find, fits, ints, run_starts, signed
from ...support.records import record
from .table import AUTHENTICATED, POINTER_SIZE, Fixups, Import, Kind, Slots, UnencodableError

_NEXT_SHIFT = 51
_AUTH_SHIFT = 32
_ARM64E_ADDEND_BITS = 19
_BYTE = 0xFF


@record
class PointerFormat:
    number: int
    name: str
    is_arm64e: bool
    is_offset: bool
    """Whether a plain rebase holds an offset from the header, as an authenticated one always does."""
    ordinal_bits: int

    @property
    def stride(self) -> int:
        return 8 if self.is_arm64e else 4

    @property
    def target_bits(self) -> int:
        return 43 if self.is_arm64e else 36

    @property
    def bind_shift(self) -> int:
        return 62 if self.is_arm64e else 63

    def holds_addend(self, fixups: Fixups) -> Mask:
        """Whether each bind's addend fits in its slot. The others need an import entry of their own."""
        if self.is_arm64e:
            return fits(fixups.value, _ARM64E_ADDEND_BITS) & (fixups.auth == 0)
        return (fixups.value >= 0) & (fixups.value <= _BYTE)


ARM64E = PointerFormat(1, "ARM64E", is_arm64e=True, is_offset=False, ordinal_bits=16)
PTR_64 = PointerFormat(2, "64", is_arm64e=False, is_offset=False, ordinal_bits=24)
PTR_64_OFFSET = PointerFormat(6, "64_OFFSET", is_arm64e=False, is_offset=True, ordinal_bits=24)
USERLAND = PointerFormat(9, "ARM64E_USERLAND", is_arm64e=True, is_offset=True, ordinal_bits=16)
USERLAND24 = PointerFormat(12, "ARM64E_USERLAND24", is_arm64e=True, is_offset=True, ordinal_bits=24)
FORMATS = {form.number: form for form in (ARM64E, PTR_64, PTR_64_OFFSET, USERLAND, USERLAND24)}

ImportTable = list[tuple[Import, int]]
"""What a chained bind's ordinal selects: an import and an addend."""


def walk(slots: Slots, firsts: Ints, form: PointerFormat) -> tuple[Ints, Ints]:
    return slots.follow(firsts, _NEXT_SHIFT, (1 << form.bind_shift - _NEXT_SHIFT) - 1, form.stride)


def decode(slots: Slots, addresses: Ints, form: PointerFormat, table: ImportTable) -> Fixups:
    raw = slots.read(addresses)
    is_bind = raw >> form.bind_shift & 1 == 1
    value = (raw & (1 << form.target_bits) - 1) + (slots.base if form.is_offset else 0)
    top_byte = raw >> form.target_bits & _BYTE
    auth = np.zeros(len(raw), np.int64)
    bound = raw[is_bind]
    if form.is_arm64e:
        is_auth = raw < 0
        auth[is_auth] = raw[is_auth] >> _AUTH_SHIFT & AUTHENTICATED - 1 | AUTHENTICATED
        value[is_auth] = (raw[is_auth] & 0xFFFFFFFF) + slots.base
        top_byte[is_auth] = 0
        addend = np.where(bound < 0, 0, signed(bound >> _AUTH_SHIFT, _ARM64E_ADDEND_BITS))
    else:
        addend = bound >> form.ordinal_bits & _BYTE
    entry = bound & (1 << form.ordinal_bits) - 1
    if entry.max(initial=-1) >= len(table):
        place = addresses[is_bind][entry.argmax()]
        raise MalformedError(
            f"chained pointer at {place:#x}: import {entry.max()} is not among the {len(table)} listed"
        )
    symbol = np.full(len(raw), -1)
    symbol[is_bind], top_byte[is_bind] = entry, 0
    value[is_bind] = addend + ints([extra for _, extra in table])[entry]
    kind = np.where(is_bind, Kind.BIND, Kind.REBASE)
    return Fixups(addresses, kind, value, symbol, top_byte, auth, [imported for imported, _ in table])


def encode(slots: Slots, fixups: Fixups, form: PointerFormat, page_size: int) -> tuple[Ints, ImportTable]:
    """Writes one chain per page. `fixups` has one row per slot. Returns the chains' first slots and the imports."""
    address = fixups.address
    gap = np.diff(address, append=address[-1:] + POINTER_SIZE)
    page = address - (address - slots.vmaddr[slots.segment_of(address)] & page_size - 1)
    _refuse(address, address & form.stride - 1 != 0, f"it is not {form.stride}-byte aligned")
    _refuse(address, address + POINTER_SIZE > page + page_size, "it straddles a page boundary")
    _refuse(address, gap < POINTER_SIZE, "it overlaps the next pointer")
    is_first = run_starts(page)
    is_bind, is_auth = ~fixups.is_rebase, fixups.auth != 0

    target = fixups.value - np.where(is_auth | form.is_offset, slots.base, 0)
    too_far = target >> np.where(is_auth, _AUTH_SHIFT, form.target_bits) != 0
    _refuse(address, too_far & ~is_bind, "its value lies too far outside the image")
    raw = target | fixups.top_byte << form.target_bits

    binds = fixups[is_bind]
    inline = form.holds_addend(binds)
    entry, table = _import_table(binds, np.where(inline, 0, binds.value))
    _refuse(
        binds.address, entry >= (1 << form.ordinal_bits) - 1, "the image has more imports than the format can count"
    )
    addend = np.where(inline, binds.value, 0) & (1 << _ARM64E_ADDEND_BITS) - 1
    raw[is_bind] = entry | addend << (_AUTH_SHIFT if form.is_arm64e else form.ordinal_bits)

    raw |= (fixups.auth & AUTHENTICATED - 1) << _AUTH_SHIFT | is_auth.astype(np.int64) << 63
    raw |= np.where(np.roll(is_first, -1), 0, gap // form.stride) << _NEXT_SHIFT
    raw |= is_bind.astype(np.int64) << form.bind_shift
    slots.write(address, raw)
    return address[is_first], table


def _import_table(binds: Fixups, addends: Ints) -> tuple[Ints, ImportTable]:
    """One entry per import and addend, in order of first use."""
    values = distinct(addends)
    key = binds.symbol * len(values) + find(values, addends)
    _, first_use, entry = np.unique(key, return_index=True, return_inverse=True)
    order = np.argsort(first_use)
    rows = first_use[order]
    table = [
        (binds.imports[symbol], addend) for symbol, addend in zip(binds.symbol[rows].tolist(), addends[rows].tolist())
    ]
    return np.argsort(order)[entry], table


def _refuse(addresses: Ints, faulty: Mask, reason: str) -> None:
    if faulty.any():
        raise UnencodableError(int(addresses[faulty][0]), reason)
