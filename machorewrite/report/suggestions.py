"""What this tool could improve in a slice, and the command for each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..analysis.survey import refuse_undividable
from ..bundle.lazy.naming import matches, short_name
from ..image import policy
from ..image.identity import is_instrumented
from ..image.model import PAGE_SIZE, Image
from ..image.timed import is_timed
from ..inputs.options import Guessed, StrPath
from ..passes.declaration import Neighbours
from ..passes.inject.stages import is_stage_runner
from ..passes.reorder.result import ReorderResult
from ..passes.resolve_weak.lookups import lookups_of, reasons_to_leave
from ..results import InspectedSlice, LaunchLibrary, NextStep, Suggestion
from ..support import RewriteError, counted, shell_word

_PAGES_WORTH_ORDERING = 3
_STALE_BELOW = 0.9
_NEVER_COPIED = ("user", "section", "runtime", "probe")
_RANKS = {"sign": 0, "reorder": 1, "convert": 1, "copy": 2, "lazy": 2, "record": 2, "resolve-weak": 2, "instrument": 3,
          "blocks": 3, "time": 4, "defer-load": 5, "defer": 5}  # fmt: skip
"""What stops the launch, then pages that were counted, then what must be measured or decided first."""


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
            order=_flag("order", options.get("order"))
            + _flag("pin", options.get("pin"))
            + " --copy" * bool(options.get("copy")),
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
        text += f" They need {platform.name} {floor}." if raising else ""
        command = f"convert {target}{given.dsym} --to chained" + (f" --min-os {floor}" if raising else "")
        yield _suggestion("convert", facts["fixups"]["dirty_pages"], text, command)
    result = facts.get("order")
    copies = result.get("copies") if result else None
    has_blocks = bool(copies and copies["by_blocks"])
    record = f"instrument {target}{' --blocks' * has_blocks} -o {given.copy}"
    if result:
        if saved := max(result["pages_before"] - result["pages_after"], 0):
            text = f"Reordering takes startup code off {counted(saved, 'page')}."
            yield _suggestion("reorder", saved, text, f"reorder {named}{given.order}")
        changed = sum(note["code"] == "changed" for note in copies["whole"]) if copies else 0
        if is_stale(result):
            text = f"Only {result['matched']:,} of the order's {result['lines']:,} lines match. Record it again."
            yield _suggestion("record", result["pages_before"], text, record)
        elif result["lines"] - changed < _STALE_BELOW * result["lines"]:
            text = f"{counted(changed, 'function')} changed since the blocks were traced. Record them again."
            yield _suggestion("record", result["pages_after"], text, record)
        yield from _copying(result, image, given)
    elif _is_worth_ordering(image):
        text = "An order file shows how scattered the startup code is. Run an instrumented copy, then use `order`."
        yield _suggestion("instrument", _code_size(image) // PAGE_SIZE, text, record)
    if image.is_executable and image.form and (count := _own_weak_lookups(image)):
        when = "until it has saved the answers" if policy.saves_launch_results(image) else "at every launch"
        text = f"dyld searches for {counted(count, 'weak definition')} that the executable has itself, {when}."
        yield _suggestion("resolve-weak", count, text, f"apply {target} --resolve-weak")
    yield from _before_main(facts, image, given)
    if facts["signature"]["faults"] or (facts["signature"]["kind"] == "none" and not image.is_x86_64):
        yield _suggestion("sign", 0, "It needs a valid signature to load.", f"sign {target}")


def _copying(result: ReorderResult, image: Image, given: Arguments) -> Iterator[Suggestion]:
    """What copies could gain, where moving leaves something."""
    copies = result.get("copies")
    if result["already_applied"] or (copies and copies["by_blocks"]):
        return
    pinned = sum(note["code"] not in _NEVER_COPIED for note in result["pinned"])
    # One page over the fewest is only where the run of pages happens to start.
    if pinned and (over := result["pages_after"] - result["pages_fewest"]) > 1:
        text = (f"With {counted(pinned, 'line')} pinned, startup code stays {counted(over, 'page')} "
                "over the fewest. Copies can reach pinned functions.")  # fmt: skip
        yield _suggestion("copy", over, text, f"inspect {given.target}{given.maps}{given.dsym}{given.order} --copy")
    if not copies and not image.is_x86_64 and result["pages_fewest"] > _PAGES_WORTH_ORDERING:
        text = "Much of a startup function may never run. A trace of blocks lets `reorder` gather only what does."
        yield _suggestion("blocks", result["pages_fewest"], text, f"instrument {given.target} --blocks -o {given.copy}")


def _before_main(facts: InspectedSlice, image: Image, given: Arguments) -> Iterator[Suggestion]:
    if not image.form or is_instrumented(image) or is_timed(image):
        return
    named, loads = given.target + given.maps + given.dsym, [*facts["class_loads"], *facts["category_loads"]]
    if (calls := len(loads) + len(facts["initializers"])) > 1:
        text = f"{calls:,} calls come before main. Run a timed copy, and `timeline` shows which are slow."
        yield _suggestion("time", calls, text, f"instrument {given.target} --time -o {given.copy}")
    if loads:
        text = f"{counted(len(loads), '+load method')} could wait for a stage, which the app must then run."
        command = f"inject {named} --defer {shell_word(loads[0]['name'])} --stage after-launch"
        yield _suggestion("defer-load", len(loads), text, command)
    # `inject` finds a function by its name, or among the function starts.
    known = [entry for entry in facts["initializers"] if entry["name"] or entry["address"] in image.function_starts]
    if own := [entry for entry in known if entry["address"] and not is_stage_runner(image, entry["address"])]:
        text = f"{counted(len(own), 'initializer')} before main could wait for a stage, which the app must then run."
        names = [entry["name"] for entry in own]
        # An address serves where the name is missing or shared, and is only accepted with its build's UUID.
        is_named = names[0] and names.count(names[0]) == 1
        first = shell_word(names[0]) if is_named else hex(own[0]["address"]) + _flag("uuid", facts["uuid"])
        yield _suggestion("defer", len(own), text, f"inject {named} --defer {first} --stage after-launch")


def lazy_steps(libraries: Sequence[LaunchLibrary], source: Path, main: str, arch: str | None) -> list[NextStep]:
    """Only for what is at hand and the launch is not known to use: a first use in it would cost as much as the link."""
    free = [each for each in libraries if each["state"] in ("unused", "able") and not each["used_at_launch"]]
    if not (free := [each for each in free if each["leaving"]]):
        return []
    known, count = [each["name"] for each in libraries], len({path for each in free for path in each["leaving"]})
    names = [min((name for name in (short_name(each["name"]), each["name"]) if len(matches(name, known)) == 1), key=len)
             for each in free]  # fmt: skip
    text = f"{counted(count, 'image')} could load on first use, and not at launch."
    if any(each["state"] == "able" and each["used_at_launch"] is None for each in free):
        text += " Give --order or --trace to see whether launch uses them anyway."
    command = f"lazy {shell_word(str(source))} {' '.join(map(shell_word, names))}{_flag('arch', arch)}"
    return [{**_suggestion("lazy", count, text, command), "image": main}]


def ranked(slices: Sequence[InspectedSlice], more: Sequence[NextStep] = ()) -> list[NextStep]:
    steps: list[NextStep] = [{**each, "image": piece["path"]} for piece in slices for each in piece["suggestions"]]
    steps = [step for step in steps if step["weight"] or step["kind"] != "convert"]  # It dirties no page as it is.
    steps += more
    return sorted(steps, key=lambda step: (_RANKS[step["kind"]], -step["weight"]))


def is_stale(order: ReorderResult) -> bool:
    """Once an order is applied, its addresses match nothing, and that says nothing of its age."""
    return not order["already_applied"] and order["matched"] < _STALE_BELOW * order["lines"]


def _suggestion(kind: str, weight: int, text: str, command: str) -> Suggestion:
    return {"text": text, "command": f"machorewrite {command}", "kind": kind, "weight": weight}


def _own_weak_lookups(image: Image) -> int:
    names = lookups_of(image)
    return len(names) - len(reasons_to_leave(image, names, Neighbours({}, [])))


def _code_size(image: Image) -> int:
    return sum(section.size for section in image.code_sections)


def _is_worth_ordering(image: Image) -> bool:
    try:
        refuse_undividable(image)
    except RewriteError:
        return False
    if is_instrumented(image):
        return False
    return _code_size(image) > _PAGES_WORTH_ORDERING * PAGE_SIZE
