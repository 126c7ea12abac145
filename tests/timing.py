"""What the tests of `instrument --time` and `timeline` share: a program whose launch takes known times."""

import tempfile
from functools import cache
from itertools import count, product
from pathlib import Path

import pytest

import loader
import machorewrite
from corpus import build
from harness import link
from tracing import system_in

EIGHT = list(product(build.ARCHITECTURES, build.LINKERS, build.FORMS))
each_build = pytest.mark.parametrize("kind", EIGHT, ids="-".join)
each_cpu = pytest.mark.parametrize("kind", [("arm64", "ld64", "chained"), ("x86_64", "lld", "opcodes")], ids="-".join)

PRELUDE = '#include "system.h"\nint usleep(unsigned) __asm("_usleep");\n'
SLEEPER = """
__attribute__((objc_root_class)) @interface Base { Class isa; } @end
@interface Child : Base @end
@implementation Child
+ (void)load { usleep(10000); printf("child %s\\n", (const char *)_cmd); }
@end
@implementation Base
+ (void)load { usleep(40000); puts("base"); }
@end
@implementation Base (Extra)
+ (void)load { usleep(20000); puts("extra"); }
@end
static volatile int has_launched;  // A deferred initializer gets no arguments.
__attribute__((constructor))
static void slow(int argc, char **argv) { usleep(60000); if (!has_launched) printf("%d %s\\n", argc, argv[1]); }
__attribute__((constructor)) static void quick(void) { usleep(5000); puts("quick"); }
void warm(void) { usleep(30000); puts("warm"); }
MACHOREWRITE_TASK("idle", warm);
__attribute__((used)) void spare(void) { usleep(7000); puts("spare"); }
int main(int argc, char **argv) {
    has_launched = printf("main %s\\n", argv[1]);
    return 2 + machorewrite_run_stage("idle");
}
"""
MILLISECONDS = {
    "_slow": 60,
    "+[Base load]": 40,
    "_warm": 30,
    "+[Base(Extra) load]": 20,
    "+[Child load]": 10,
    "_quick": 5,
}
_FOLDER, _PROCESSES = tempfile.TemporaryDirectory(), count(100)


def program(path: Path, text: str, kind: tuple[str, str, str], *flags: str | Path, suffix: str = "c") -> Path:
    sources = {f"{path.name}.{suffix}": PRELUDE + machorewrite.header() + text}
    flags = (*flags, "-undefined", "dynamic_lookup")
    return link(path, sources, arch=kind[0], linker=kind[1], form=kind[2], compile_flags=["-O1"], link_flags=flags)


@cache
def sleeper(kind: tuple[str, str, str]) -> Path:
    """Shared between tests, so leave it as it is. Half of the builds have relative method lists."""
    flags = ["-no_objc_category_merging", build.SOURCES / "stubs/libobjc.tbd"]
    flags += ["-objc_relative_method_lists"] * (kind[2] == "chained" and kind[:2] != ("x86_64", "lld"))
    return program(Path(tempfile.mkdtemp(dir=_FOLDER.name)) / "App", SLEEPER, kind, *flags, suffix="m")


def timed(binary: Path, output: Path, **options: object) -> Path:
    machorewrite.instrument(binary, time=True, output=output, **options)
    return output


def record(binary: Path, folder: Path | None = None, **options: object) -> tuple[loader.Result, Path]:
    """Also returns the new folder that has its traces."""
    system = system_in(folder or binary.parent, pid=next(_PROCESSES))
    return loader.run(binary, system=system, **{"arguments": ["word"], **options}), system.root


def milliseconds(binary: Path, *traces: Path, **options: object) -> dict[str, float | None]:
    functions = machorewrite.timeline(binary, traces, **options)["functions"]
    return {each["symbol"]: each["median_us"] and round(each["median_us"] / 1000, 2) for each in functions}
