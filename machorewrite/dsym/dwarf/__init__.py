"""Makes DWARF 2 to 5 follow a move.

No entry in `__debug_info` changes its size, so references between entries and the name indexes stay right. The
sections that entries point into are written afresh.
"""

from collections.abc import Mapping

from ...edit.composed_map import ComposedMap
from ...support import progress, reading
from .entries import Entries
from .lines import LineTables
from .lists import Lists
from .tables import moved_aranges, moved_frames


@reading("DWARF")
def moved_sections(sections: Mapping[str, bytes], move: ComposedMap) -> dict[str, bytes]:
    """The sections that change, by Mach-O name."""
    progress.report("Rewriting line tables")
    lines, lists = LineTables(sections.get("__debug_line", b""), move), Lists(sections, move)
    aranges, covered = moved_aranges(sections.get("__debug_aranges", b""), move)
    changed = Entries(sections, move, lines, lists, covered).rewrite() | lists.sections()
    changed |= {"__debug_line": bytes(lines.out), "__debug_aranges": aranges}
    changed["__debug_frame"] = moved_frames(sections.get("__debug_frame", b""), move)
    return {name: content for name, content in changed.items() if content or name in sections}
