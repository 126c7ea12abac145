"""Reports the header padding that a rewrite took, which `install_name_tool` may have been meant to use."""

from ..image.model import Image
from ..support import counted

# About one LC_RPATH with a long path.
_AMPLE = 256


def report_padding(image: Image) -> None:
    """Call it once, when the passes are done. Code, tables and load commands all come out of the same room."""
    before, left = Image(image.source).header_room, image.header_room
    if left >= before:
        return
    text = f"used {before - left:,} of {counted(before, 'byte')} of header padding, which leaves {left:,}"
    # A linker's default can be too little from the start, and then nobody was counting on it.
    if left < _AMPLE <= before:
        image.warnings.append(f"{text}. Run install_name_tool before the rewrite, or link with a larger -headerpad.")
    else:
        image.notes.append(text)
