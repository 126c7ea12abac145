"""Makes DWARF 2 to 5 follow a move.

No entry in `__debug_info` changes its size, so references between entries and the name indexes stay right. The
sections that entries point into are written afresh.
"""

from collections.abc import Mapping

from ...edit.composed_map import ComposedMap
from ...support import reading
from ...support.background import Background
from ...support.columns import Buffer
from .entries import Entries
from .lines import LineTables
from .tables import Aranges, moved_frames


@reading("DWARF")
def moved_sections(sections: Mapping[str, Buffer], move: ComposedMap) -> dict[str, Buffer]:
    """The sections that change, by Mach-O name."""
    with Background(lambda: LineTables(sections.get("__debug_line", b""), move)) as lines:
        aranges = Aranges(sections.get("__debug_aranges", b""))
        changed = Entries(sections, move, aranges, lines).finish()
    changed |= {"__debug_line": lines.result().out, "__debug_aranges": aranges.moved(move)}
    changed["__debug_frame"] = moved_frames(sections.get("__debug_frame", b""), move)
    return {name: content for name, content in changed.items() if len(content) or name in sections}
