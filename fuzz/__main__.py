"""Fuzzes each target in turn. Anything but a RewriteError is a finding, and so is too much time or memory."""

import argparse
import importlib
import os
import pkgutil
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import atheris

MOST_SECONDS, MOST_MEMORY = 5, 2 << 30
_NOT_FUZZED = ("machorewrite.__main__", "machorewrite.runtime.__main__", "machorewrite.cli")

sys.path.append(str(Path(__file__).parents[1] / "tests"))
with atheris.instrument_imports(include=["machorewrite"], enable_loader_override=False):
    import machorewrite
    from machorewrite.support import compiled

    # The package imports late, which would escape instrumentation.
    for module in pkgutil.walk_packages(machorewrite.__path__, "machorewrite."):
        if not module.name.startswith(_NOT_FUZZED):
            importlib.import_module(module.name)

from .targets import TARGETS, Target  # noqa: E402


class Hang(BaseException):
    """Not an Exception, so that no handler in the package can swallow it."""


def hang(*_: object) -> None:
    raise Hang(f"over {MOST_SECONDS} s of CPU time")


def fuzz(name: str, target: Target, seconds: float, folder: Path) -> None:
    """Never returns. It goes on after a finding, and keeps the first input for each line that raises."""
    (corpus := folder / "corpus" / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    found: set[str] = set()
    start, runs, accepted = time.monotonic(), 0, 0

    def attempt(data: bytes) -> None:
        nonlocal runs, accepted
        runs += 1
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            target.run(data)
            accepted += 1
        except (Exception, Hang) as error:
            # A read that `reading` turned into a refusal is fine, but an allocation that it hid is not.
            if not isinstance(error, machorewrite.RewriteError) or isinstance(error.__cause__, MemoryError):
                frames = traceback.extract_tb(error.__traceback__)
                frame = [frames[0], *(each for each in frames if "/machorewrite/" in each.filename)][-1]
                if (label := f"{name}-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}") not in found:
                    found.add(label)
                    (folder / f"{label}.input").write_bytes(data)
                    (folder / f"{label}.txt").write_text(f"{target.describe(data)}\n{traceback.format_exc()}")
        signal.setitimer(signal.ITIMER_PROF, 0)
        if (elapsed := time.monotonic() - start) >= seconds:
            print(f"{name:12} {elapsed:5.0f} s {runs:9,} runs {accepted:9,} accepted {len(found):3} found", flush=True)
            os._exit(bool(found))

    signal.signal(signal.SIGPROF, hang)
    warnings.simplefilter("error", RuntimeWarning)
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    with (folder / f"{name}.log").open("w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    flags = [name, str(corpus), "-timeout=60", "-max_len=4096", f"-artifact_prefix={folder}/{name}-"]
    atheris.Setup(flags, attempt, **({"custom_mutator": target.mutate} if target.mutate else {}))
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=30, help="for each target (default: 30)")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for inputs, logs and findings")
    options = parser.parse_args()
    if unknown := [name for name in options.targets if name not in TARGETS]:
        parser.error(f"there is no target {unknown[0]}. Choose from: {', '.join(TARGETS)}.")
    if not all(map(compiled.is_compiled, compiled.MODULES)) and not compiled.is_switched_off():
        parser.error(f"some modules are not compiled. Run `make compile`, or set {compiled.SWITCH}=1.")
    print(compiled.status(), flush=True)
    failed = []
    for name in options.targets or TARGETS:
        with tempfile.TemporaryDirectory() as scratch:
            target = TARGETS[name](Path(scratch))
            # libFuzzer runs only once in a process.
            if not (child := os.fork()):
                fuzz(name, target, options.seconds, options.folder)
            failed += [name] if os.waitpid(child, 0)[1] else []
    if failed:
        print(f"Failed: {', '.join(failed)}. Read their .txt and .log files in {options.folder}.")
    return bool(failed)


sys.exit(main())
