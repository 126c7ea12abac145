"""Makes room at the front of an image: free space first, then commands that nothing needs, then a shift."""

from ..image.encryption import header_page
from ..image.model import Image
from ..image.validation import first_content
from ..macho.commands import LC, command_size
from ..macho.linkedit import Table
from ..support.columns import round_up


def header_end(image: Image, growth: int) -> int:
    """The lowest file offset for contents, once the load commands are `growth` bytes longer."""
    return round_up(len(image.command_bytes()) + growth, header_page(image))


def missing_room(image: Image, size: int, contents: int = 0) -> int:
    """The bytes that are lacking for `size` more of load commands, and `contents` more below the first section."""
    return header_end(image, size) + contents - first_content(image.segments)


def make_header_room(image: Image, size: int, purpose: str = "load commands", contents: int = 0) -> None:
    """Afterwards no room is missing. Addresses may have changed: see `Image.moved`."""
    spare = list(image.find_commands(LC.SOURCE_VERSION))
    if not len(image.table(Table.DATA_IN_CODE)):
        spare += image.find_commands(LC.DATA_IN_CODE)
    if missing_room(image, size - sum(map(command_size, spare)), contents) > 0:
        from .shift import shift  # Few runs need it, and it loads every kind of metadata.

        shift(image, missing_room(image, size, contents), purpose)
    while missing_room(image, size, contents) > 0:
        name = LC(spare.pop(0).cmd)
        image.remove_commands(name)
        image.notes.append(f"removed LC_{name.name}, which nothing needs, to make room for {purpose}")
