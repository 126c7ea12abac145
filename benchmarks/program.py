"""Generates and assembles a large arm64 program. Its objects are cached, since they take a while."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "machorewrite-benchmarks"
FUNCTIONS_PER_OBJECT, CALLS_PER_FUNCTION, POINTERS_PER_FUNCTION = 2000, 5, 2
_NOUNS = "account cache camera chat feed font image map network payment search store theme window".split()  # noqa: SIM905
_VERBS = "close configure draw export layout load migrate open parse purge refresh save sync validate".split()  # noqa: SIM905
_FILLERS = ["add x8, x8, #{}", "ldr x9, [x19, #{}]", "str x9, [x19, #{}]", "sub w10, w9, #{}", "cmp x8, #{}"]


def name_of(number: int) -> str:
    noun, verb = _NOUNS[number // 97 % len(_NOUNS)], _VERBS[number % len(_VERBS)]
    return f"_{noun}_controller_{number // 14}_{verb}_items"


def objects(count: int) -> list[Path]:
    folder = CACHE / f"program-{count}"
    folder.mkdir(parents=True, exist_ok=True)

    def assembled(first: int) -> Path:
        path = folder / f"{first}.o"
        if not path.exists():
            source = _source(range(first, min(first + FUNCTIONS_PER_OBJECT, count)), count)
            command = ["clang-19", "-target", "arm64-apple-macos12", "-x", "assembler", "-c", "-", "-o", path]
            subprocess.run(command, input=source, text=True, check=True)
        return path

    with ThreadPoolExecutor() as pool:
        return list(pool.map(assembled, range(0, count, FUNCTIONS_PER_OBJECT)))


def order_lines(count: int) -> list[str]:
    return [name_of(number) for number in random.Random(0).sample(range(count), count // 20)]


def _source(numbers: range, count: int) -> str:
    generator, lines = random.Random(numbers.start), [".text", ".p2align 2"]
    for number in numbers:
        body = [
            generator.choice(_FILLERS).format(8 * generator.randrange(64)) for _ in range(generator.randrange(8, 80))
        ]
        table = f"_table_{numbers.start}"
        body += [f"bl {name_of(generator.randrange(count))}" for _ in range(CALLS_PER_FUNCTION)]
        body += [f"adrp x8, {table}@PAGE\nadd x8, x8, {table}@PAGEOFF", *["cbz x9, 1f", "b.ne 1f"] * 2]
        generator.shuffle(body)
        saved = generator.randrange(1, 4)
        pairs = [(f"x{20 + 2 * pair}", f"x{19 + 2 * pair}", 16 * (saved - 1 - pair)) for pair in range(saved)]
        lines += [
            f".globl {name_of(number)}",
            f"{name_of(number)}:",
            ".cfi_startproc",
            f"sub sp, sp, #{16 * saved + 16}",
        ]
        lines += [f"stp {one}, {other}, [sp, #{at}]" for one, other, at in pairs]
        lines += [f"stp x29, x30, [sp, #{16 * saved}]", f"add x29, sp, #{16 * saved}", ".cfi_def_cfa w29, 16"]
        registers = [30, 29, *range(19, 19 + 2 * saved)]
        lines += [f".cfi_offset w{register}, {-8 * place}" for place, register in enumerate(registers, 1)]
        lines += [*body, "1:", f"ldp x29, x30, [sp, #{16 * saved}]"]
        lines += [f"ldp {one}, {other}, [sp, #{at}]" for one, other, at in pairs]
        lines += [f"add sp, sp, #{16 * saved + 16}", "ret", ".cfi_endproc"]
    lines += [".data", ".p2align 3", f"_table_{numbers.start}:"]
    lines += [f".quad {name_of(generator.randrange(count))}" for _ in range(POINTERS_PER_FUNCTION * len(numbers))]
    return "\n".join([*lines, ".subsections_via_symbols", ""])
