"""Registers startup tasks: function pointers at the end of a data section."""

import re
from dataclasses import dataclass
from uuid import UUID

from ..code.data_space import add_section, place_last
from ..code.functions import Functions
from ..columns import among, ints
from ..errors import RewriteError
from ..image import identity
from ..image.model import Image
from ..inputs.order_file import Line, select_lines
from ..macho.commands import S_REGULAR, VM_PROT_WRITE, Section
from ..macho.fixups import AUTHENTICATED, POINTER_SIZE, Fixups, Kind
from ..results import InjectResult
from ..text import some
from .names import Original


@dataclass(frozen=True)
class Tasks:
    lines: list[Line]
    segment: str
    section: str
    uuids: frozenset[UUID]
    """The builds that any addresses belong to."""


def parse_section(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"([!-~]{1,16}),([!-~]{1,16})", ",".join(part.strip() for part in text.split(",")))
    if not match or text.count(",") != 1:
        raise RewriteError(f"{text!r} is not a section. Write it like __DATA,__startup, with at most 16 letters each.")
    return match[1], match[2]


def inject(image: Image, original: Original, tasks: Tasks) -> InjectResult:
    lines = select_lines(tasks.lines, image.arch, original.chosen, "--task")
    if any(line.address is not None for line in lines):
        identity.check_addresses(original.uuid, tasks.uuids, "--task", "give --uuid")
    functions = Functions.of(image)
    wanted = ints(
        [_function_for(image, functions, *pair, original) for pair in zip(lines, original.names.resolve(lines))]
    )
    section = image.section(tasks.section, tasks.segment)
    present = set(_registered(image, section) if section else [])
    is_new = [address not in present for address in image.moved(wanted).tolist()]
    if added := list(dict.fromkeys(wanted[is_new].tolist())):
        section = _make_room(image, tasks, section, POINTER_SIZE * len(added))
        slots = ints(range(section.end - POINTER_SIZE * len(added), section.end, POINTER_SIZE))
        auth = AUTHENTICATED if image.arch == "arm64e" else 0
        image.fixups = Fixups.merged(image.fixups, Fixups.rows(slots, Kind.REBASE, image.moved(ints(added)), auth=auth))
    label = f"{tasks.segment},{tasks.section}"
    return {
        "tasks": [
            {"task": str(line), "section": label, "stage": None, "added": new} for line, new in zip(lines, is_new)
        ]
    }


def _function_for(image: Image, functions: Functions, line: Line, found: list[int], original: Original) -> int:
    if not found:
        near = original.names.suggest(line.name)
        raise RewriteError(f"it has no symbol {line}. " + (f"Did you mean {some(near)}?" if near else "Check with nm."))
    if len(found) > 1:
        raise RewriteError(f"{len(found)} functions are named {line}. Give the address of one: "
                           f"{some([hex(address) for address in found])}.")  # fmt: skip
    address = image.moved(ints(found))
    if functions.index(address)[0] < 0:
        raise RewriteError(f"{line} is not a function: it is at {image.describe(int(address[0]))}. Name a function.")
    if line.address is not None and not among(address, functions.start)[0]:
        raise RewriteError(f"no function starts at {line}. Take the address from this binary, with nm.")
    return found[0]


def _registered(image: Image, section: Section) -> list[int]:
    slots = image.fixups
    return slots.value[slots.is_rebase & (slots.address >= section.addr) & (slots.address < section.end)].tolist()


def _make_room(image: Image, tasks: Tasks, section: Section | None, size: int) -> Section:
    segment = image.segment(tasks.segment)
    if segment and not segment.initprot & VM_PROT_WRITE:
        raise RewriteError(f"{tasks.segment} is not writable, so dyld cannot fix pointers in it. Use __DATA.")
    if not segment or not section:
        return add_section(image, tasks.segment, tasks.section, size)
    if section is not segment.sections[-1] or section.type != S_REGULAR or section.size % POINTER_SIZE:
        raise RewriteError(f"{section.label} exists and cannot grow. Choose another with --section.")
    place_last(image, segment, section, section.size + size)
    return section
