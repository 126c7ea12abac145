"""Work for the other core. It pays for NumPy, hashing and I/O, which let go of the interpreter's lock."""

from collections.abc import Callable, Sequence
from threading import Thread
from typing import Generic, Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Background(Generic[Result]):
    """Starts at once. Unlike an executor's work it can be abandoned, and can start after the main thread has ended."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._error: BaseException | None = None
        self._thread = Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], Result]) -> None:
        try:
            self._result = work()
        except BaseException as error:
            self._error = error

    def result(self) -> Result:
        self._thread.join()
        if self._error:
            raise self._error
        return self._result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.join()


def on_both_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results in order, or the error of the first item that has one. Each core takes the next when it is free."""
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            for index in waiting:
                results[index] = function(items[index])
        except Exception as error:
            errors[index] = error
        finally:
            list(waiting)  # After an error or an interrupt, the other core finds nothing left.

    if len(items) < 2:
        return list(map(function, items))
    with Background(work) as other:
        work()
    other.result()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]
