"""A program that uses a library in every ordinary way, one way a run, for the tests of loading on first use."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import loader
from corpus.build import SOURCES
from harness import link
from startup import Toolchain

KIT = "@rpath/libkit.dylib"
WAYS = ("call", "arguments", "variadic", "vectors", "struct", "swift", "errno", "variable", "leaf", "registers",
        "address", "table", "class", "throw", "reenter", "threads")  # fmt: skip
"""Each is the program's argument. With any other, it does not use the library."""

SHARED = """
#include "system.h"
typedef long Vector __attribute__((vector_size(16)));
struct Big { long values[6]; };
#define SWIFT(name) __attribute__((swiftcall)) long name(long a, __attribute__((swift_context)) void *context, \\
                                                         __attribute__((swift_error_result)) void **error)
#define MANY long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, \\
    double k, double l, double m, double n, double o, double p, double q, double r, double s
extern "C" {
int *__error(void);
int kit_add(int, int), kit_twice(int), kit_negate(int), kit_errno(void), kit_ready(void), after(int);
long kit_many(MANY), kit_sum(int, ...);
Vector kit_vectors(Vector, Vector, Vector, Vector, Vector, Vector, Vector, Vector);
Big kit_big(long);
SWIFT(kit_swift);
void kit_throw(int);
extern long kit_value, kit_values[4];
extern void (*after_hook)(void);
}
__attribute__((objc_root_class)) @interface Widget { Class isa; }
+ (int)answer;
@end
"""
KIT_SOURCE = """
static volatile int ready;
long kit_value = 41, kit_values[4] = {1, 2, 3, 4};
__attribute__((constructor)) static void start(void) {
    if (after_hook) after_hook();
    for (volatile int i = 0; i < 60; i = i + 1) {}
    ready = 1;
}
int kit_ready(void) { return ready; }
int kit_add(int a, int b) { return a + b; }
int kit_twice(int a) { return 2 * a; }
int kit_negate(int a) { return -a; }
int kit_errno(void) { return *__error(); }
long kit_many(MANY) {
    long all[] = {a, b, c, d, e, f, g, h, i, j, (long)k, (long)l, (long)m, (long)n, (long)o, (long)p, (long)q, (long)r,
                  (long)s}, sum = 0;
    for (long each : all) sum = sum * 3 + each;
    return sum;
}
long kit_sum(int count, ...) {
    __builtin_va_list list;
    __builtin_va_start(list, count);
    long sum = 0;
    while (count--) { sum = sum * 10 + __builtin_va_arg(list, long); sum += (long)__builtin_va_arg(list, double); }
    return sum;
}
Vector kit_vectors(Vector a, Vector b, Vector c, Vector d, Vector e, Vector f, Vector g, Vector h) {
    return a + (b << 1) + (c << 2) + (d << 3) + (e << 4) + (f << 5) + (g << 6) + (h << 7);
}
Big kit_big(long first) { return {{first, 2, 3, 4, 5, first + 5}}; }
SWIFT(kit_swift) { *error = (char *)context + 1; return a + (long)context; }
void kit_throw(int value) { throw value; }
@implementation Widget
+ (int)answer { return 42; }
@end
"""
AFTER_SOURCE = "void (*after_hook)(void); int after(int a) { return a + 100; }"
MAIN_SOURCE = """
extern "C" {
int pthread_create(void **, void *, void *(*)(void *), void *), pthread_join(void *, void **);
void probe_registers(void);
unsigned long seen[96];
#define WAY(name) NOINLINE void way_##name(void)
int (*volatile table[])(int) = {kit_twice, after};
NOINLINE long leaf(long a) { return a > 3 ? kit_value : kit_values[a]; }
NOINLINE void *address_of_negate(void) { return (void *)kit_negate; }
NOINLINE int tail(int a) { return kit_add(a, 1); }
static void again(void) { kit_ready(); seen[0] = kit_value; }
static void *race(void *out) {
    for (volatile long i = 0; i < *(long *)out * 12; i = i + 1) {}
    long ready = kit_ready();
    *(long *)out = ready * 100 + kit_value;
    return 0;
}

WAY(none) {}
WAY(call) { printf("%d %d %d\\n", kit_add(1, 2), kit_add(3, 4), tail(5)); }
WAY(arguments) { printf("%ld\\n", kit_many(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19)); }
WAY(variadic) { printf("%ld\\n", kit_sum(3, 1L, 2.0, 3L, 4.0, 2L, 7.0)); }
WAY(vectors) {
    Vector a = {1, 2}, v = kit_vectors(a, a + 1, a + 2, a + 3, a + 4, a + 5, a + 6, a + 7);
    printf("%ld %ld\\n", v[0], v[1]);
}
WAY(struct) { Big big = kit_big(7); printf("%ld %ld\\n", big.values[0], big.values[5]); }
WAY(swift) { void *error = 0; long sum = kit_swift(1, (void *)20, &error); printf("%ld %ld\\n", sum, (long)error); }
WAY(errno) { *__error() = 33; int inside = kit_errno(); printf("%d %d\\n", inside, *__error()); }
WAY(variable) { kit_value++; int sum = kit_add(0, 0); printf("%ld %ld\\n", kit_value + sum, kit_values[2]); }
WAY(leaf) { printf("%ld %ld %ld\\n", leaf(9), leaf(1), leaf(9)); }
WAY(registers) { probe_registers(); for (unsigned long each : seen) printf("%lx ", each); puts(""); }
WAY(address) {
    void *first = address_of_negate();
    int called = kit_negate(2);
    printf("%d %d %d\\n", ((int (*)(int))first)(3), called, first == address_of_negate());
}
WAY(table) {
    int before = table[0] == kit_twice, result = table[0](4) + table[1](1);
    printf("%d %d %d\\n", before, result, table[0] == kit_twice);
}
WAY(class) { printf("%d\\n", [Widget answer]); }
WAY(throw) { for (int i = 5; i < 7; i++) try { kit_throw(i); } catch (int value) { printf("caught %d\\n", value); } }
WAY(reenter) { after_hook = again; printf("%d\\n", kit_ready()); }
WAY(threads) {
    void *threads[8];
    long results[8];
    after_hook = again;
    for (int i = 0; i < 8; i++) results[i] = i, pthread_create(threads + i, 0, race, results + i);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], 0), printf("%ld ", results[i]);
    puts("");
}
}
int main(int count, char **words) {
    printf("%d\\n", after(1));
    CHOICES
    return 0;
}
"""


def _arm64_probe() -> list[str]:
    """A leaf that loads with every scratch register, the flags and the red zone in use, and then records them."""
    lines = [line for n in range(32) if not 8 <= n < 16 for line in (f"movi v{n}.16b, #{n + 1}",)]
    lines += [*(f"mov x{n}, #{n + 1}" for n in range(18)), "stp x1, x2, [sp, #-16]", "stp x3, x4, [sp, #-128]"]
    lines += ["cmp x1, x2", "adrp x9, _kit_value@GOTPAGE", "ldr x9, [x9, _kit_value@GOTPAGEOFF]", "ldr x9, [x9]"]
    lines += ["stp x0, x1, [sp, #-32]", "adrp x0, _seen@PAGE", "add x0, x0, _seen@PAGEOFF", "mrs x1, nzcv"]
    lines += ["str x1, [x0], #16", *(f"stp x{n}, x{n + 1}, [x0], #16" for n in range(2, 18, 2))]
    lines += [line for at in (16, 32, 128) for line in (f"ldp x1, x2, [sp, #-{at}]", "stp x1, x2, [x0], #16")]
    return [*lines, *(f"str q{n}, [x0], #16" for n in range(32) if not 8 <= n < 16), "ret"]


def _x86_64_probe() -> list[str]:
    """As for arm64, and with the slot as the operand of other instructions than MOV."""
    names, slot = ["rax", "rcx", "rdx", "rsi", "rdi", "r8", "r10", "r11"], "_kit_value@GOTPCREL(%rip)"
    lines = [line for n in range(16) for line in (f"mov ${n + 1}, %eax", f"movq %rax, %xmm{n}",
                                                  f"punpcklqdq %xmm{n}, %xmm{n}")]  # fmt: skip
    lines += [*(f"mov ${n + 1}, %{name}" for n, name in enumerate(names)), "mov %rcx, -8(%rsp)", "mov %rdx, -128(%rsp)"]
    lines += ["cmp %rdx, %rcx", f"movq {slot}, %r9", "mov (%r9), %r9"]
    lines += [f"mov %{name}, _seen+{8 * n}(%rip)" for n, name in enumerate([*names, "r9"])]
    lines += [f"set{flag} _seen+{72 + n}(%rip)" for n, flag in enumerate("czso")]
    lines += [line for at in (8, 128) for line in (f"mov -{at}(%rsp), %rax", f"mov %rax, _seen+{80 + at // 16}(%rip)")]
    lines += [f"movups %xmm{n}, _seen+{96 + 16 * n}(%rip)" for n in range(16)]
    lines += [f"cmpq $0, {slot}", "setne _seen+400(%rip)", f"pushq {slot}", "pop %rax", f"subq {slot}, %rax"]
    lines += ["mov %rax, _seen+408(%rip)", f"movq {slot}, %xmm0", "movq %xmm0, %rax", "mov (%rax), %rax"]
    return [*lines, "mov %rax, _seen+416(%rip)", "mov $8, %edi", "mov $9, %esi", "jmp *_kit_add@GOTPCREL(%rip)"]


class Program(NamedTuple):
    main: Path
    kit: Path
    after: Path
    """Linked after the kit, so that its ordinal changes."""

    def run(self, way: str, binary: Path | None = None, seed: int = 0) -> loader.Result:
        """Runs the program, or a rewritten copy, with both libraries only on disk."""
        return loader.run(binary or self.main, on_demand=[self.kit, self.after], arguments=[way], seed=seed)


def build(toolchain: Toolchain, folder: Path, *flags: str | Path, compile_flags: Sequence[str] = ()) -> Program:
    """`flags` are for the executable's link."""
    folder.mkdir(parents=True, exist_ok=True)
    options = {**toolchain._asdict(), "compile_flags": ["-Wno-everything", *compile_flags]}
    stubs = [SOURCES / "stubs" / f"{name}.tbd" for name in ("libobjc", "libc++")]

    def library(name: str, sources: dict[str, str], *more: str | Path) -> Path:
        return link(folder / name, sources, **options, link_flags=["-dylib", "-install_name", f"@rpath/{name}", *more])

    after = library("libafter.dylib", {"after.c": AFTER_SOURCE})
    kit = library("libkit.dylib", {"kit.mm": SHARED + KIT_SOURCE}, after, *stubs)
    probe = [".text", ".globl _probe_registers", ".p2align 2", "_probe_registers:"]
    probe += _arm64_probe() if toolchain.arch == "arm64" else _x86_64_probe()
    choices = "".join(f'if (count > 1 && !strcmp(words[1], "{way}")) way_{way}();\n' for way in WAYS)
    source = SHARED + MAIN_SOURCE.replace("CHOICES", choices) + 'asm("' + "\\n".join(probe) + '");\n'
    link_flags = [kit, after, *stubs, "-rpath", "@executable_path", *flags]
    return Program(link(folder / "App", {"main.mm": source}, **options, link_flags=link_flags), kit, after)
