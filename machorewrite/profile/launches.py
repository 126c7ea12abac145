"""From timing traces, one for each image of each process, to launches on one clock."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from ..inputs import timings, trace
from ..inputs.files import LARGEST_TEXT_FILE, read_bytes
from ..inputs.timings import Role, Timings
from ..support import RewriteError, shown
from .recordings import trace_paths
from .subjects import Subject


class Function(NamedTuple):
    subject: Subject
    timed: timings.Timed


@dataclass
class Span:
    """Times are nanoseconds from the launch's first timed call."""

    function: Function
    thread: int
    """From 1, in the order of their first calls."""
    start: int
    end: int
    """For a call that never returned, that of the call around it, or else the last time that the launch recorded."""
    has_returned: bool
    depth: int
    nested: int = 0
    """The time of the timed calls inside it."""


@dataclass(frozen=True)
class Launch:
    process: int
    sources: list[str]
    spans: list[Span]
    main: tuple[Subject, int] | None


def read_timings(given: Sequence[Path], builds: Sequence[UUID | None]) -> list[Timings]:
    """In a folder, traces of another kind or build are passed over."""
    found, named, has_function_traces = dict[bytes, Timings](), set(given), False
    for path in trace_paths(given):
        data, source = read_bytes(path, LARGEST_TEXT_FILE), shown(path.name)
        if data.startswith(trace.MAGIC):
            has_function_traces = True
            if path in named:
                raise _untimed(f"{source} records")
        elif not data.startswith(timings.MAGIC):
            raise RewriteError(f"{source} is not a trace. Give the .trace files that `instrument --time` leads to.")
        elif path in named or not timings.is_of_another_build(data, builds):
            # A file that was given twice, or copied, is still one run.
            found.setdefault(bytes(data), Timings.parse(data, source))
    if not found and has_function_traces:
        raise _untimed(f"the traces in {shown(str(given[0]))} record")
    if not found:
        raise RewriteError(f"every trace in {shown(str(given[0]))} is from another build or image. Give the binary or "
                           "bundle that was instrumented.")  # fmt: skip
    for stray in (each for each in found.values() if each.uuid not in builds):
        raise RewriteError(f"{stray.source} is from another build or image, {str(stray.uuid).upper()}. Give the binary "
                           "or bundle that was instrumented, or give the traces' folder.")  # fmt: skip
    return list(found.values())


def _untimed(what: str) -> RewriteError:
    return RewriteError(f"{what} first calls, for `order`, and no times. Record again after `instrument --time`.")


def launches(traces: Sequence[tuple[Subject, Timings]]) -> list[Launch]:
    """Process numbers are used again, so a second trace of one image starts another launch."""
    groups: list[dict[Subject, Timings]] = []
    latest: dict[int, dict[Subject, Timings]] = {}
    for subject, each in sorted((pair for pair in traces if pair[1].events), key=lambda pair: pair[1].events[0].start):
        if each.process not in latest or subject in latest[each.process]:
            groups.append({})
            latest[each.process] = groups[-1]
        latest[each.process][subject] = each
    return [_launch(group) for group in groups]


def _launch(group: dict[Subject, Timings]) -> Launch:
    events = [(Function(s, each.functions[e.number]), e) for s, each in group.items() for e in each.events]
    events.sort(key=lambda pair: pair[1].start)
    origin = events[0][1].start
    mains = [(function.subject, event.start - origin) for function, event in events if function.timed.role == Role.MAIN]
    first = next(iter(group.values()))
    return Launch(
        first.process, [each.source for each in group.values()], list(_spans(events, origin)), next(iter(mains), None)
    )


def _spans(events: list[tuple[Function, timings.Event]], origin: int) -> Iterator[Span]:
    last = max(max(event.start, event.end * (function.timed.role != Role.MAIN)) for function, event in events) - origin
    threads = {thread: number for number, thread in enumerate(dict.fromkeys(event.thread for _, event in events), 1)}
    stacks: dict[int, list[Span]] = {thread: [] for thread in threads}
    for function, event in (pair for pair in events if pair[0].timed.role != Role.MAIN):
        stack, start = stacks[event.thread], event.start - origin
        while stack and stack[-1].end <= start:
            stack.pop()
        end = event.end - origin if event.end else stack[-1].end if stack else last
        yield (span := Span(function, threads[event.thread], start, end, bool(event.end), len(stack)))
        # An exception may have ended the others at any time, so nothing is known to lie inside them.
        if span.has_returned:
            if stack:
                stack[-1].nested += end - start
            stack.append(span)
