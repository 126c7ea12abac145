"""The part of `__TEXT` that the App Store encrypts, which `LC_ENCRYPTION_INFO_64` records.

A linker starts it on the first page that holds a section, and keeps the load commands off that page, since the kernel
reads them before it decrypts. It ends with the page of the last section, unless that is `__oslogstring`, which the
system's log reads from the file. Passes keep to `header_page` and `coverable`, and the writer derives the range.
"""

from ..macho.commands import LC, Section
from ..support import SelfCheckError
from ..support.columns import round_up
from .model import PAGE_SIZE, Image
from .validation import first_content

_CRYPTOFF, _CRYPTSIZE = 0, 4
_SMALL_PAGE = 0x1000


def header_page(image: Image) -> int:
    """The load commands own the rest of their last page of this size. It is 1 where contents may follow them at once.

    An image that came with contents on that page cannot be held to the rule.
    """
    if not _range_of(image):
        return 1
    original = Image(image.source)
    page = _page(original)
    return page if round_up(len(original.command_bytes()), page) <= first_content(original.segments) else 1


def coverable(image: Image) -> tuple[list[Section], int]:
    """The sections of `__TEXT` before any that must stay in the clear, and the address at which their room ends."""
    segment, in_clear = image.first_segment, _names_in_clear(image)
    end = min([segment.vmaddr + segment.filesize, *(s.addr for s in segment.sections if s.sectname in in_clear)])
    return [section for section in segment.sections if section.sectname not in in_clear], end


def update_range(image: Image) -> None:
    """Call it when the sections and load commands are final."""
    if not _range_of(image):
        return
    original = Image(image.source)
    if _extents(image) == _extents(original) and len(image.command_bytes()) <= _range_of(image).start:
        return
    page = _page(original)
    first, header_end = first_content(image.segments), round_up(len(image.command_bytes()), page)
    if first < header_end:
        if header_page(image) > 1:
            raise SelfCheckError("the load commands share a page with the range that is to be encrypted")
        image.warnings.append("it came with a section on the page of its load commands, which cannot be encrypted. "
                              "For the App Store, start from the linker's output.")  # fmt: skip
    sections, limit = coverable(image)
    last = max((section.end for section in sections if section.size), default=image.base)
    end = min(round_up(last, page), limit) - image.base
    start = min(max(first // page * page, header_end), end)
    for command in image.find_commands(LC.ENCRYPTION_INFO_64):
        command.set(_CRYPTOFF, start)
        command.set(_CRYPTSIZE, end - start)


def _range_of(image: Image) -> range:
    if not (command := image.command(LC.ENCRYPTION_INFO_64)):
        return range(0)
    return range(command.get(_CRYPTOFF), command.get(_CRYPTOFF) + command.get(_CRYPTSIZE))


def _page(original: Image) -> int:
    """ld64 counts in large pages on every CPU, and lld in the CPU's own."""
    covered = _range_of(original)
    return _SMALL_PAGE if (covered.start | covered.stop) % PAGE_SIZE else PAGE_SIZE


def _names_in_clear(image: Image) -> set[str]:
    """The linker's own range tells whether it set the log's strings apart: ld64 does, and lld does not."""
    if not _range_of(image):
        return set()
    original = Image(image.source)
    log = original.section("__oslogstring", original.first_segment.segname)
    return {log.sectname} if log and log.offset >= _range_of(original).stop else set()


def _extents(image: Image) -> list[tuple[int, int]]:
    return [(section.offset, section.size) for section in image.first_segment.sections]
