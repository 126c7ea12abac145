"""Names each timed function, and words the command that would defer it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from ...image.identity import uuid_text
from ...inputs.order_file import parse_line
from ...inputs.timings import Role, Timed
from ...passes.instrument.launch_calls import Call, Holder, launch_calls
from ...profile.subjects import Subject
from ...support import shell_word, shown
from ...symbols.names import Names
from ...symbols.targets import bodies_behind

_KINDS: dict[Role, Literal["load", "initializer", "task"]] = {
    Role.LOAD: "load", Role.INITIALIZER: "initializer", Role.TASK: "task"
}  # fmt: skip


class Named(NamedTuple):
    symbol: bytes
    kind: Literal["load", "initializer", "task"]
    address: int | None
    stage: str | None
    defer: str | None


def calls_of(subject: Subject, functions: Sequence[Timed]) -> dict[Timed, Call] | None:
    """None if the trace is of another binary. Adding a task, or deferring, need not change the UUID."""
    image = subject.image
    tasks = [image.base + each.site for each in functions if each.role == Role.TASK]
    sections = [(s.segname, s.sectname) for s in image.sections if any(s.addr <= at < s.end for at in tasks)]
    calls = {call.in_trace(image): call for call in launch_calls(image, sections)}
    return calls if list(calls) == list(functions) else None


def names_of(subject: Subject, calls: Mapping[Timed, Call], inject: Sequence[str], is_fat: bool) -> dict[Timed, Named]:
    """`inject` is the words that choose this image."""
    calls = {timed: call for timed, call in calls.items() if call.role != Role.MAIN}
    entries = [call.function for call in calls.values()]
    bodies = bodies_behind(subject.image, subject.original, [entry for entry in entries if entry])
    addresses = [bodies.get(entry, entry) for entry in entries]
    symbols = subject.original.names.at(addresses)
    # The command is given no link map or dSYM.
    resolved = Names(subject.image).resolve([parse_line(_text(symbol)) for symbol in symbols])
    methods, named = {call.name for call in calls.values()}, {}
    for (timed, call), address, symbol, found in zip(calls.items(), addresses, symbols, resolved):
        if call.role == Role.LOAD:
            # A linker that merges a category into its class leaves the category's name only in the symbol.
            is_merged = symbol.startswith(call.name.removesuffix(b" load]") + b"(") and symbol.endswith(b") load]")
            symbol = symbol if is_merged and symbol not in methods else call.name
            words = [_text(call.name)] if call.stage is None else []
        elif call.role == Role.TASK or call.holder == Holder.COMMAND or not address:
            words = []
        elif symbol and found == [address]:
            words = [_text(symbol)]
        else:
            uuid = uuid_text(subject.image)
            words = [f"{subject.image.arch}:" * is_fat + hex(address), *(["--uuid", uuid] if uuid else [])]
        command = _command([*inject, "--defer", *words, "--stage", "idle"]) if words else None
        symbol = (symbol if address else call.name) or b"%#x" % address
        stage = None if call.stage is None else shown(call.stage)
        named[timed] = Named(symbol, _KINDS[call.role], address or None, stage, command)
    return named


def _command(words: Iterable[str]) -> str:
    flags = ("--image", "--defer", "--uuid", "--stage")
    return " ".join(["machorewrite inject", *(word if word in flags else shell_word(word) for word in words)])


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
