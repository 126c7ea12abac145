"""Ranks the timed functions by their median time over the launches in which they ran."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from ...profile.launches import Function, Launch, Span
from ...profile.subjects import Subject
from ...results import TimedFunction, TimedLaunch, TimedMain
from ...support import shown
from ..demangling import demangled
from .naming import Named


def ranked(launches: Sequence[Launch], names: Mapping[Function, Named]) -> dict[Function, TimedFunction]:
    """Slowest first, after any that never returned."""
    runs: dict[Function, dict[int, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for number, launch in enumerate(launches):
        for span in launch.spans:
            runs[span.function][number].append(span)
    rows = {function: _row(function, names[function], list(own.values())) for function, own in runs.items()}
    return dict(sorted(rows.items(), key=lambda item: (item[1]["median_us"] is not None, -(item[1]["median_us"] or 0))))


def _row(function: Function, named: Named, runs: list[list[Span]]) -> TimedFunction:
    returned = [spans for run in runs if (spans := [span for span in run if span.has_returned])]
    totals = [sum(span.end - span.start for span in spans) for spans in returned]
    own = [total - sum(span.nested for span in spans) for total, spans in zip(totals, returned)]
    return {
        "name": demangled(named.symbol), "symbol": shown(named.symbol), "kind": named.kind, "stage": named.stage,
        "image": function.subject.path, "arch": function.subject.image.arch, "address": named.address,
        "runs": len(runs), "calls": sum(map(len, runs)), "unfinished": sum(map(len, runs)) - sum(map(len, returned)),
        "median_us": _median(totals), "self_us": _median(own),
        "least_us": _microseconds(min(totals)) if totals else None,
        "most_us": _microseconds(max(totals)) if totals else None, "defer": named.defer,
    }  # fmt: skip


def mains(launches: Sequence[Launch]) -> list[TimedMain]:
    """A bundle's traces may be of several programs."""
    times: dict[Subject, list[int]] = defaultdict(list)
    for subject, time in filter(None, (launch.main for launch in launches)):
        times[subject].append(time)
    return [
        {"image": subject.path, "arch": subject.image.arch, "runs": len(own), "median_us": _microseconds(median(own))}
        for subject, own in times.items()
    ]


def launch_results(launches: Sequence[Launch], ranking: Iterable[Function]) -> list[TimedLaunch]:
    rank = {function: index for index, function in enumerate(ranking)}
    return [
        {
            "process": launch.process,
            "traces": launch.sources,
            "main_us": _microseconds(launch.main[1]) if launch.main else None,
            "calls": [
                {"function": rank[span.function], "thread": span.thread, "depth": span.depth,
                 "start_us": _microseconds(span.start), "duration_us": _microseconds(span.end - span.start),
                 "returned": span.has_returned}
                for span in launch.spans
            ],
        }
        for launch in launches
    ]  # fmt: skip


def _median(nanoseconds: list[int]) -> float | None:
    return _microseconds(median(nanoseconds)) if nanoseconds else None


def _microseconds(nanoseconds: float) -> float:
    return nanoseconds / 1000
