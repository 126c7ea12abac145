"""What this tool could improve in a slice, and the command for each."""

from collections.abc import Iterator

from ..code.analysis import refuse_undividable
from ..errors import RewriteError
from ..image import policy
from ..image.model import PAGE_SIZE, Image
from ..results import InspectedSlice, Suggestion
from ..text import counted, shell_word

_PAGES_WORTH_ORDERING = 3


def suggestions(
    facts: InspectedSlice, image: Image, target: str, suffix: str, order: str | None
) -> Iterator[Suggestion]:
    """`target` is the arguments that name this slice, and `suffix` what a copy of it should end in."""
    platform = next(iter(policy.targets(image)), None)
    if image.form == "opcodes" and platform and platform.is_known and not platform.is_simulator:
        floor = platform.first_with(policy.CHAINS)
        text = "Chained fixups let the kernel link pages as they are used."
        raising = platform.minimum < floor
        yield {
            "text": text + (f" They need {platform.name} {floor}." if raising else ""),
            "command": f"machorewrite convert {target} --to chained" + (f" --min-os {floor}" if raising else ""),
        }
    if order and (result := facts.get("order")):
        if saved := max(result["pages_before"] - result["pages_after"], 0):
            text = f"Reordering takes startup code off {counted(saved, 'page')}."
            yield {"text": text, "command": f"machorewrite reorder {target} --order {shell_word(order)}"}
    elif _is_worth_ordering(image):
        text = "An order file shows how scattered the startup code is. Run an instrumented copy, then use `order`."
        yield {
            "text": text,
            "command": f"machorewrite instrument {target} -o traced{shell_word(suffix) if suffix else ''}",
        }
    if own := [entry for entry in facts["initializers"] if entry["address"] and image.form]:
        text = f"{counted(len(own), 'initializer')} before main could wait for a stage, if launch can do without."
        first = shell_word(own[0]["name"] or hex(own[0]["address"]))
        yield {"text": text, "command": f"machorewrite inject {target} --defer {first} --stage after-launch"}
    if facts["signature"]["faults"] or (facts["signature"]["kind"] == "none" and not image.is_x86_64):
        yield {"text": "It needs a valid signature to load.", "command": f"machorewrite sign {target}"}


def _is_worth_ordering(image: Image) -> bool:
    try:
        refuse_undividable(image)
    except RewriteError:
        return False
    return sum(section.size for section in image.code_sections) > _PAGES_WORTH_ORDERING * PAGE_SIZE
