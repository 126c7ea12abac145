"""Turns a caller's options into a job: reads the files that they name, and refuses what cannot be meant."""

from pathlib import Path
from uuid import UUID

from .errors import RewriteError
from .image.policy import Version
from .inputs.link_map import LinkMap
from .inputs.order_file import OrderFile, parse_line
from .inputs.plists import read_plist
from .options import ApplyOptions
from .passes.inject import Tasks, parse_section
from .passes.minimum_os import MinimumOS
from .passes.sign import SignRequest
from .pipeline import Job
from .text import shown

_NEEDS = {"min_os": "to", "pin": "order", "min_match": "order", "section": "tasks", "uuid": "tasks"}


def job_for(binary: Path, options: ApplyOptions) -> Job:
    for option, needed in _NEEDS.items():
        if options.get(option) and not options.get(needed):
            raise RewriteError(f"{_flag(option)} does nothing without {_flag(needed)}. Give both, or neither.")
    if options.get("to") not in (None, "chained", "opcodes"):
        raise RewriteError(f"{options['to']!r} is not a fixup form. Choose chained or opcodes.")
    order, pin = options.get("order"), options.get("pin")
    return Job(
        name=shown(binary.name),
        archs=tuple(options.get("archs", ())),
        to=options.get("to"),
        min_os=_minimum_os(options.get("min_os")),
        order=OrderFile.read(Path(order)) if order is not None else None,
        pins=OrderFile.read(Path(pin)) if pin is not None else None,
        min_match=options.get("min_match", 0),
        tasks=_tasks(options),
        maps=tuple(LinkMap.read(Path(path)) for path in options.get("maps", ())),
        signing=_signing(binary, options),
    )


def _flag(option: str) -> str:
    return "--task" if option == "tasks" else "--" + option.replace("_", "-")


def _minimum_os(text: str | None) -> MinimumOS:
    return None if text is None else "keep" if text == "keep" else Version.parse(text)


def _tasks(options: ApplyOptions) -> Tasks | None:
    if not (names := options.get("tasks")):
        return None
    try:
        uuids = frozenset([UUID(uuid.strip())] if (uuid := options.get("uuid")) else [])
    except ValueError as error:
        raise RewriteError(f"{uuid!r} is not a UUID. Copy it from dwarfdump --uuid.") from error
    section = parse_section(options.get("section") or "__DATA,__startup")
    return Tasks([parse_line(name.strip()) for name in names], *section, uuids)


def _signing(binary: Path, options: ApplyOptions) -> SignRequest | None:
    identifier, entitlements = options.get("identifier"), options.get("entitlements")
    if options.get("sign", True):
        return SignRequest(binary.name, identifier, None if entitlements is None else read_plist(Path(entitlements)))
    if identifier or entitlements:
        raise RewriteError("an identifier or entitlements need a signature. Leave out --no-sign.")
    return None
