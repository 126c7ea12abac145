"""Makes room at the front of an image: free space first, then commands that nothing needs, then a shift."""

from ..image.model import Image
from ..macho.commands import LC, command_size
from ..macho.linkedit import Table


def make_header_room(image: Image, size: int, purpose: str = "load commands") -> None:
    """Afterwards `size` more bytes of load commands fit. Addresses may have changed: see `Image.moved`."""
    spare = list(image.find_commands(LC.SOURCE_VERSION))
    if not len(image.table(Table.DATA_IN_CODE)):
        spare += image.find_commands(LC.DATA_IN_CODE)
    if image.header_room + sum(map(command_size, spare)) < size:
        from .shift import shift  # Few runs need it, and it loads every holder of addresses.

        shift(image, size - image.header_room, purpose)
    while image.header_room < size:
        name = LC(spare.pop(0).cmd)
        image.remove_commands(name)
        image.notes.append(f"removed LC_{name.name}, which nothing needs, to make room for {purpose}")
