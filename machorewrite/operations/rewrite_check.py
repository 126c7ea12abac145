"""`--verify`: the checker compares what a run is about to write with what the run read."""

from collections.abc import Iterator
from contextlib import suppress

from ..checker.check import check_slice
from ..checker.findings import Expectations, Findings
from ..checker.readers.container import Slice, read_slices
from ..image.identity import uuid_of
from ..image.model import Image
from ..inputs.order_file import Line, select_lines
from ..metadata.initializers import initializers
from ..passes import Inject, Job, Rebind
from ..passes.inject.loads import loads_named, original_loads
from ..results import Verified
from ..support import RewriteError, located, shown
from ..symbols.names import Names, Original
from ..symbols.targets import bodies_behind

_FAULTS_SHOWN = 5


def check_rewrite(path: str, before: bytes, after: bytes, job: Job | None) -> list[Verified]:
    """One result for each slice that changed. `job` is None for an image that was only signed, to renew a seal."""
    with located(shown(path)):
        originals, rewritten = read_slices(before), read_slices(after)
    if [piece.arch for piece in originals] != [piece.arch for piece in rewritten]:
        return [Findings(["its slices are not the original's"]).result(path, "file")]
    checked = []
    for old, new in zip(originals, rewritten):
        with located(f"{shown(path)} ({old.arch})"):
            if old.data != new.data:
                expected = Expectations(_requested_changes(old, job, originals) if job else ())
                checked.append(check_slice(old, new, expected).result(path, old.arch))
            elif faults := _faults_from_its_place(old, new):
                checked.append(Findings(faults).result(path, old.arch))
    return checked


def refuse_faults(checked: list[Verified], moves_code: bool) -> None:
    faults = [f"{shown(item['path'])} ({item['part']}): {fault}" for item in checked for fault in item["faults"]]
    if not faults:
        return
    hidden = [f"and {len(faults) - _FAULTS_SHOWN:,} more"] if len(faults) > _FAULTS_SHOWN else []
    listing = "".join(f"\n  {line}" for fault in faults[:_FAULTS_SHOWN] + hidden for line in fault.splitlines())
    way_out = "keep those functions in place with --pin" if moves_code else "ship the binary as it is"
    raise RewriteError(f"the result failed --verify, so nothing was written:{listing}\n"
                       f"Please report this, with the binary. Until then, {way_out}.")  # fmt: skip


def _faults_from_its_place(old: Slice, new: Slice) -> list[str]:
    """A slice that passed through answers only for where it now lies in the file. Its signature may have been stale."""
    if old.offset == new.offset:
        return []
    known = check_slice(None, old, Expectations(())).faults
    return [fault for fault in check_slice(None, new, Expectations(())).faults if fault not in known]


def _requested_changes(piece: Slice, job: Job, every_slice: list[Slice]) -> Iterator[str]:
    """As `verify --expect` takes them. They come from the request, not from what the passes say that they did.

    The checker reads no link map or dSYM, so functions are given by address.
    """
    rebind, inject = job.get(Rebind), job.get(Inject)
    if not (rebind or inject):
        return
    image = Image(memoryview(piece.data))
    chosen = [other.arch for other in every_slice if other.is_supported and other.arch in (job.archs or [other.arch])]
    original = Original(Names(image, job.maps, job.debug_files), uuid_of(image), chosen)

    def applies(line: Line) -> bool:
        return bool(select_lines([line], image.arch, chosen, "--verify"))

    if rebinding := rebind and rebind.rebinding:
        for old, line in rebinding.pairs:
            if applies(line):
                found = [] if rebinding.library else _addresses(original, line)
                yield f"rebind:{_text(old)}={hex(found[0]) if found else _text(line.name)}"
    tasks = inject.injection.tasks if inject else []
    lines = {task.line: task.defers_load for task in tasks if task.is_deferred and task.line and applies(task.line)}
    methods = original_loads(image) if any(lines.values()) else []
    for line in filter(lines.get, lines):
        with suppress(RewriteError):  # A repeated run, with a stale link map.
            yield from (f"defer:{_text(methods[row].name)}" for row in loads_named(image, original, methods, line))
    if deferred := [address for line in lines if not lines[line] for address in _addresses(original, line)]:
        # After an earlier reorder, the list of initializers may hold a function's entry thunk.
        bodies = bodies_behind(image, original, initializers(image).tolist())
        entries = [entry for entry, body in bodies.items() if body in deferred]
        yield from (f"defer:{address:#x}" for address in deferred + entries)


def _addresses(original: Original, line: Line) -> list[int]:
    """A repeated run may come with the first run's link map. It is stale, and the change is in the original."""
    with suppress(RewriteError):
        return original.names.resolve([line])[0]
    return []


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
