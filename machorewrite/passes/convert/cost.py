"""What applying an image's fixups costs at launch, and which segments the kernel links as they are paged in."""

from ...image import policy
from ...image.model import Image
from ...macho.commands import SG_READ_ONLY
from ...macho.fixups import chains
from ...macho.linkedit import OPCODE_TABLES, Table
from ...support.columns import distinct
from .result import FixupCost, SegmentLinking

# dyld-1066 to 1286 have the lowest limit of any release.
_MOST_IMPORTS = 10_000
_MOST_SEGMENTS = 5


def segment_linking(image: Image) -> list[SegmentLinking]:
    """One entry per segment with fixups. The tables must be up to date with `image.fixups`."""
    slots = image.slots
    layout = chains.read_layout(image.table(Table.CHAINS), slots) if len(image.table(Table.CHAINS)) else None
    obstacle = _image_obstacle(image, layout)
    result: list[SegmentLinking] = []
    for index in distinct(slots.segment_of(image.fixups.address)).tolist():
        segment, reason = image.segments[index], obstacle
        if layout and not reason:
            if len(layout.page_starts[index]) == 1 and not segment.flags & SG_READ_ONLY:
                reason = "it is writable and has only one page of fixups"
            elif sum(entry["page_in_linking"] for entry in result) == _MOST_SEGMENTS:
                reason = f"only the first {_MOST_SEGMENTS} segments qualify"
        result.append(
            {"segment": segment.segname, "page_in_linking": not reason, "reason": reason or _condition(image)}
        )
    return result


def fixup_cost(image: Image) -> FixupCost:
    """A page is dirty if dyld writes to it before `main`."""
    address, linked = image.fixups.address, {e["segment"] for e in segment_linking(image) if e["page_in_linking"]}
    dirty = 0
    for segment in image.segments:
        if segment.segname not in linked:
            dirty += len(distinct(address[(address >= segment.vmaddr) & (address < segment.end)] // image.page_size))
    size = sum(len(image.table(table)) for table in (*OPCODE_TABLES, Table.CHAINS))
    return {"form": image.form or "classic", "table_bytes": size, "dirty_pages": dirty}


def _image_obstacle(image: Image, layout: chains.ChainLayout | None) -> str:
    if not layout:
        return "opcodes are always applied by dyld"
    if any(target.is_simulator for target in policy.targets(image)):
        return "simulators have no page-in linking"
    if len(image.table(Table.VARIANT_FIXUPS)):
        return "the image has function-variant fixups"
    if layout.import_count >= _MOST_IMPORTS:
        return f"its {layout.import_count:,} imports are over the {_MOST_IMPORTS:,} that many releases allow"
    if layout.page_size != image.page_size:
        return "its chains do not use the kernel's page size"
    return ""


def _condition(image: Image) -> str:
    systems = [
        f"{t.name} {t.first_with(policy.PAGE_IN_LINKING)}"
        for t in policy.targets(image)
        if not t.has(policy.PAGE_IN_LINKING)
    ]
    conditions = [f"from {' and '.join(systems)}"] if systems else []
    if not image.is_executable:
        conditions.append("unless it is loaded with dlopen")
    if image.is_x86_64:
        conditions.append("not under Rosetta")
    return ", ".join(conditions)
