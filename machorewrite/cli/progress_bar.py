"""Shows the library's progress on a terminal, once a run has lasted long enough to need it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from ..support import progress

_PATIENCE, _REFRESH = 0.8, 0.1


@contextmanager
def progress_bar(wanted: bool) -> Iterator[None]:
    if not wanted or not sys.stderr.isatty():
        yield
        return
    finished = Event()
    thread = Thread(target=_draw, args=(finished,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _draw(finished: Event) -> None:
    if finished.wait(_PATIENCE):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=None)
        while not finished.wait(_REFRESH):
            step = progress.current
            bar.tasks[task].total = step.total
            bar.update(task, description=step.text, completed=step.done, refresh=True)
