"""Tells where the time before `main` went, from the traces of a timed binary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ...image.identity import is_instrumented, uuid_of
from ...image.model import Image
from ...image.timed import is_timed
from ...inputs.options import StrPath
from ...inputs.timings import Timed, Timings
from ...macho import fat
from ...passes.instrument.launch_calls import Call
from ...passes.instrument.state import trace_stem
from ...passes.pipeline import choose_slices, is_supported, refuse_warnings
from ...profile.launches import Function, launches, read_timings
from ...profile.recordings import trace_paths
from ...profile.subjects import Subject
from ...report.timeline.files import chrome_trace, waterfall
from ...report.timeline.naming import Named, calls_of, names_of
from ...report.timeline.ranking import launch_results, mains, ranked
from ...results import JSON_VERSION, TimedFunction, TimelineResult
from ...support import RewriteError, counted, located, shown, some
from ...support.storage import staging
from ...symbols.names import Names, Original
from ..binaries import Binaries, read_binaries
from ..options import TimelineOptions
from ..paths import check_paths


def make_timeline(binary: StrPath, traces: Sequence[StrPath], options: TimelineOptions) -> TimelineResult:
    if not (given := [Path(path) for path in traces]):
        raise RewriteError(
            "there is no trace. Run the output of `instrument --time`, and give the files that it writes."
        )
    with read_binaries(Path(binary), {**options, "all_images": not options.get("images")}) as binaries:
        check_paths(options, TimelineOptions, [binary, *trace_paths(given), *binaries.dsyms.paths])
        result = _timeline(binary, binaries, given, options)
    if options.get("strict"):
        refuse_warnings(result["warnings"])
    with staging() as stage:
        for path, content in (options.get("chrome"), chrome_trace), (options.get("html"), waterfall):
            if path:
                stage.write(Path(path), [content(result)])
    return result


def _timeline(binary: StrPath, binaries: Binaries, given: list[Path], options: TimelineOptions) -> TimelineResult:
    subjects, archs = list(_subjects(binaries)), options.get("archs")
    if missing := [arch for arch in archs or () if all(each.image.arch != arch for each in subjects)]:
        choices = ", ".join(dict.fromkeys(each.image.arch for each in subjects))
        raise RewriteError(f"{shown(Path(binary).name)}: it has no {shown(missing[0])} slice. Choose from: {choices}.")
    recorded = read_timings(given, [each.original.uuid for each in subjects])
    owners = _Owners(subjects)
    traces = [(owners.of(each), each) for each in recorded]
    runs = launches([(subject, each) for subject, each in traces if not archs or subject.image.arch in archs])
    if not runs:
        raise RewriteError("the traces hold no call of the chosen code. Check --arch, or record the launch again.")
    names: dict[Function, Named] = {}
    for subject, calls in owners.calls.items():
        image = ["--image", subject.path] if binaries.in_bundle and [subject.path] != list(binaries.mains) else []
        with located(subject.place):
            own = names_of(subject, calls, [str(binary), *image], is_fat=len(subject.original.chosen) > 1)
        names |= {Function(subject, timed): named for timed, named in own.items()}
    ranking = ranked(runs, names)
    chrome, html = (None if path is None else str(path) for path in (options.get("chrome"), options.get("html")))
    return {
        "version": JSON_VERSION, "input": str(binary), "chrome": chrome, "html": html, "mains": mains(runs),
        "functions": list(ranking.values()), "launches": launch_results(runs, ranking),
        "warnings": list(_warnings(recorded, list(ranking.values()))),
    }  # fmt: skip


def _subjects(binaries: Binaries) -> Iterator[Subject]:
    # A dSYM of the app alone need not cover its frameworks.
    debug_files = replace(binaries.dsyms.slices, is_required=False) if binaries.in_bundle else binaries.dsyms.slices
    for name in sorted(binaries.files, key=lambda name: name not in binaries.mains):
        with located(shown(name)):
            slices = choose_slices(fat.read_slices(binaries.files[name]), ())
            images = [Image(piece.data) for piece in slices if is_supported(piece)]
            if any(is_timed(image) or is_instrumented(image) for image in images):
                raise RewriteError("it is instrumented. Give the binary that it was made from.")
        for image in images:
            names = Names(image, binaries.maps[name], debug_files)
            yield Subject(name, image, Original(names, uuid_of(image), [each.arch for each in images]))


class _Owners:
    """Finds the slice that each trace is of."""

    def __init__(self, subjects: list[Subject]) -> None:
        self._subjects = subjects
        self._matches: dict[tuple[Subject, tuple[Timed, ...]], dict[Timed, Call] | None] = {}
        self.calls: dict[Subject, dict[Timed, Call]] = {}

    def of(self, trace: Timings) -> Subject:
        def is_named_otherwise(subject: Subject) -> bool:
            return not trace.source.startswith(trace_stem(PurePosixPath(subject.path).name) + "-")

        # A bundle can hold two copies of one build.
        candidates = sorted(
            (each for each in self._subjects if each.original.uuid == trace.uuid), key=is_named_otherwise
        )
        for subject in candidates:
            if (key := (subject, tuple(trace.functions))) not in self._matches:
                with located(subject.place):
                    self._matches[key] = calls_of(subject, trace.functions)
            if calls := self._matches[key]:
                self.calls.setdefault(subject, {}).update(calls)
                return subject
        raise RewriteError(f"{trace.source} has the UUID of {candidates[0].place}, but other initializers or tasks. "
                           "Give the very binary that was instrumented, and only its own traces.")  # fmt: skip


def _warnings(traces: list[Timings], functions: list[TimedFunction]) -> Iterator[str]:
    for trace in (trace for trace in traces if trace.dropped):
        yield f"{trace.source} was full, so it lacks the last {counted(trace.dropped, 'call')}. Stop the app sooner."
    if unfinished := [function["name"] for function in functions if function["unfinished"]]:
        yield (f"a call of {some(unfinished)} never returned: it threw, or the process ended in it. "
               "Medians leave such calls out.")  # fmt: skip
