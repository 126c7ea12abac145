"""Registers startup tasks."""

from ..code.data_space import add_section, place_last
from ..columns import ints
from ..image.model import Image
from ..inputs.order_file import Line
from ..macho.fixups import Fixups, Kind
from ..results import InjectResult
from .names import Original
from ..errors import RewriteError
from ..code.functions import Functions


def inject(image: Image, original: Original, tasks: list[Line], segname: str, sectname: str) -> InjectResult:
    functions, addresses = Functions.of(image), []
    for line, found in zip(tasks, original.names.resolve(tasks)):
        if len(found) != 1 or functions.index(image.moved(ints(found)))[0] < 0:
            raise RewriteError(f"{line} is not one function of this binary. Check it with nm.")
        addresses += found
    section = image.section(sectname, segname)
    fixups = image.fixups
    present = (
        set(fixups.value[(fixups.address >= section.addr) & (fixups.address < section.end)].tolist())
        if section
        else set()
    )
    added = [address for address in dict.fromkeys(addresses) if image.moved(ints([address]))[0] not in present]
    if added:
        if section:
            segment = next(segment for segment in image.segments if section in segment.sections)
            if section is not segment.sections[-1]:
                raise RewriteError(f"{section.label} exists and cannot grow. Choose another with --section.")
            place_last(image, segment, section, section.size + 8 * len(added))
        else:
            section = add_section(image, segname, sectname, 8 * len(added))
        slots = ints(range(section.end - 8 * len(added), section.end, 8))
        image.fixups = Fixups.merged(image.fixups, Fixups.rows(slots, Kind.REBASE, image.moved(ints(added))))
    label = f"{segname},{sectname}"
    return {
        "tasks": [
            {"task": str(line), "section": label, "stage": None, "added": address in added}
            for line, address in zip(tasks, addresses)
        ]
    }
