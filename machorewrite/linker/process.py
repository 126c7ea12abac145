"""Finds the real linker and runs it. `subprocess` and `shutil` take longer to import than all the rest of a pass."""

import os
import signal
from collections.abc import Iterator

LINKER_VARIABLE = "MACHOREWRITE_LD"
_TRIED_VARIABLE = "_MACHOREWRITE_LD_TRIED"
# Python ignores these, and a program that it starts would inherit that.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
INTERRUPT = signal.SIGINT
_STOPS = (INTERRUPT, signal.SIGTERM, signal.SIGHUP)


class LinkerError(Exception):
    """The real linker could not be started."""


class Stopped(BaseException):
    """A signal cancelled the build."""

    def __init__(self, number: int) -> None:
        self.number = number


def find_linker(wrapper: str) -> str:
    """Links are not followed, because lld takes its flavour from the name that it is called by."""
    tried = os.environ.get(_TRIED_VARIABLE, "").splitlines()
    named = os.environ.get(LINKER_VARIABLE)
    is_circular = False
    for path in _programs(named) if named else _toolchain_linkers():
        if path in tried or os.path.realpath(path) == os.path.realpath(wrapper):
            is_circular = True
        else:
            # It may be a script that calls the wrapper again, which must then look further.
            os.environ[_TRIED_VARIABLE] = "\n".join([*tried, path])
            return path
    if not named:
        raise LinkerError(f"found no linker with xcrun or on PATH. Set {LINKER_VARIABLE} to the real linker.")
    problem = "leads back to machorewrite-ld" if is_circular else "is not a program"
    raise LinkerError(f"{LINKER_VARIABLE} is {named!r}, which {problem}. Set it to the real linker.")


def become(linker: str, arguments: list[str]) -> None:
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(linker, [linker, *arguments])
    except OSError as error:
        raise _cannot_run(linker, error) from error


def run(linker: str, arguments: list[str]) -> int:
    """Its status, or minus the signal that ended it."""
    try:
        child = os.posix_spawn(linker, [linker, *arguments], os.environ, setsigdef=_IGNORED_BY_PYTHON)
    except OSError as error:
        raise _cannot_run(linker, error) from error
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except Stopped as stop:
        try:
            os.kill(child, stop.number)
            os.waitpid(child, 0)
        except OSError:
            pass  # It had just ended.
        raise


def raise_on_signals() -> None:
    def stop(number: int, _: object) -> None:
        for each in _STOPS:  # A second one must not cut the cleaning up short.
            signal.signal(each, signal.SIG_IGN)
        raise Stopped(number)

    for number in _STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)


def die_of(number: int) -> None:
    """A compiler driver tells a crash from an error by this."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _cannot_run(linker: str, error: OSError) -> LinkerError:
    return LinkerError(f"cannot run {linker!r}: {error.strerror}. Set {LINKER_VARIABLE} to the real linker.")


def _programs(name: str) -> Iterator[str]:
    paths = [name] if os.sep in name else (os.path.join(folder or ".", name) for folder in os.get_exec_path())
    return (path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK))


def _toolchain_linkers() -> Iterator[str]:
    if (xcrun := next(_programs("xcrun"), None)) and (found := _answer([xcrun, "-f", "ld"])):
        yield from _programs(found)
    yield from _programs("ld")


def _answer(command: list[str]) -> str:
    """Empty if the command fails."""
    reading, writing = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, writing, 1), (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
    with open(reading, "rb") as pipe:
        try:
            child = os.posix_spawn(command[0], command, os.environ, file_actions=actions)
        except OSError:
            return ""
        finally:
            os.close(writing)
        text = os.fsdecode(pipe.read()).rstrip("\n")
    return "" if os.waitpid(child, 0)[1] else text
