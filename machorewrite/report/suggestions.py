"""What this tool could improve in a slice, and the command for each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..analysis.survey import refuse_undividable
from ..image import policy
from ..image.identity import is_instrumented
from ..image.model import PAGE_SIZE, Image
from ..inputs.options import Guessed, StrPath
from ..results import InspectedSlice, Suggestion
from ..support import RewriteError, counted, shell_word

_PAGES_WORTH_ORDERING = 3


@dataclass(frozen=True)
class Arguments:
    """Parts of a command line, quoted for a shell, that repeat what `inspect` was given."""

    target: str
    copy: str
    dsym: str
    maps: str
    order: str

    @classmethod
    def of(cls, source: Path, image: str, arch: str | None, options: Mapping[str, Any]) -> Self:
        is_bundle = image != source.name
        return cls(
            target=shell_word(str(source)) + _flag("image", image if is_bundle else None) + _flag("arch", arch),
            copy=shell_word("traced" + source.suffix * is_bundle),
            dsym="".join(_flag("dsym", path) for path in options.get("dsym", ()) if not isinstance(path, Guessed)),
            maps="".join(_flag("map", path) for path in options.get("maps", ())),
            order=_flag("order", options.get("order")) + _flag("pin", options.get("pin")),
        )


def _flag(name: str, value: StrPath | None) -> str:
    return f" --{name} {shell_word(str(value))}" if value else ""


def suggestions(facts: InspectedSlice, image: Image, given: Arguments) -> Iterator[Suggestion]:
    target, named = given.target, given.target + given.maps + given.dsym
    platform = next(iter(policy.targets(image)), None)
    if image.form == "opcodes" and platform and platform.is_known and not platform.is_simulator:
        floor = platform.first_with(policy.CHAINS)
        text = "Chained fixups let the kernel link pages as they are used."
        raising = platform.minimum < floor
        yield {
            "text": text + (f" They need {platform.name} {floor}." if raising else ""),
            "command": f"machorewrite convert {target}{given.dsym} --to chained"
            + (f" --min-os {floor}" if raising else ""),
        }
    if result := facts.get("order"):
        if saved := max(result["pages_before"] - result["pages_after"], 0):
            text = f"Reordering takes startup code off {counted(saved, 'page')}."
            yield {"text": text, "command": f"machorewrite reorder {named}{given.order}"}
    elif _is_worth_ordering(image):
        text = "An order file shows how scattered the startup code is. Run an instrumented copy, then use `order`."
        yield {"text": text, "command": f"machorewrite instrument {target} -o {given.copy}"}
    # `inject` finds a function by its name, or among the function starts.
    known = [entry for entry in facts["initializers"] if entry["name"] or entry["address"] in image.function_starts]
    if own := [entry for entry in known if entry["address"] and image.form]:
        text = f"{counted(len(own), 'initializer')} before main could wait for a stage, which the app must then run."
        names = [entry["name"] for entry in own]
        # An address serves where the name is missing or shared, and is only accepted with its build's UUID.
        is_named = names[0] and names.count(names[0]) == 1
        first = shell_word(names[0]) if is_named else hex(own[0]["address"]) + _flag("uuid", facts["uuid"])
        yield {"text": text, "command": f"machorewrite inject {named} --defer {first} --stage after-launch"}
    if facts["signature"]["faults"] or (facts["signature"]["kind"] == "none" and not image.is_x86_64):
        yield {"text": "It needs a valid signature to load.", "command": f"machorewrite sign {target}"}


def _is_worth_ordering(image: Image) -> bool:
    try:
        refuse_undividable(image)
    except RewriteError:
        return False
    if is_instrumented(image):
        return False
    return sum(section.size for section in image.code_sections) > _PAGES_WORTH_ORDERING * PAGE_SIZE
