"""The App Store can encrypt the range in `LC_ENCRYPTION_INFO_64`, and it still covers what it covered."""

from collections.abc import Iterator

from ..readers import Binary, Section
from ..readers.container import HEADER_SIZE, LC
from .pair import Pair

_SMALLEST_PAGE = 0x1000


def encryption_faults(binary: Binary) -> Iterator[str]:
    text = next((segment for segment in binary.segments if segment.file_size and not segment.offset), None)
    for covered in filter(None, _ranges(binary)):
        if covered.start < HEADER_SIZE + sum(len(command.data) for command in binary.commands):
            yield "the load commands run into the encryption range"
        if not text or covered.stop > text.file_size:
            yield "the encryption range runs past the end of __TEXT"
        if (covered.start | covered.stop) % _SMALLEST_PAGE:
            yield "the encryption range is not made of whole pages"
        for section in binary.sections:
            if section.segment == text and section.is_code and section.size and not _is_inside(section, covered):
                yield f"{section.name} is not wholly inside the encryption range"


def compare_encryption(pair: Pair) -> None:
    before, after = (
        [each.fields("3I")[2] for each in side.all(LC.ENCRYPTION_INFO_64)] for side in (pair.old, pair.new)
    )
    if before != after:
        pair.findings.faults.append("LC_ENCRYPTION_INFO_64 changed")
        return
    for was, now in zip(_ranges(pair.old), _ranges(pair.new)):
        for old, new in pair.layout.pairs:
            if not (old.size and new.size) or old.is_zero_fill:
                continue
            if _is_inside(old, was) and not _is_inside(new, now):
                pair.findings.faults.append(f"the encryption range no longer covers {old.name}")
            elif old.name.endswith(",__oslogstring") and _touches(new, now) and not _touches(old, was):
                pair.findings.faults.append(f"the encryption range now covers {old.name}, which must stay readable")


def _ranges(binary: Binary) -> list[range]:
    fields = [command.fields("2I") for command in binary.all(LC.ENCRYPTION_INFO_64)]
    return [range(start, start + size) for start, size in fields]


def _is_inside(section: Section, covered: range) -> bool:
    return covered.start <= section.offset and section.offset + section.size <= covered.stop


def _touches(section: Section, covered: range) -> bool:
    return section.offset < covered.stop and covered.start < section.offset + section.size
