// Addresses of functions: in tables, formed by code, compared, and kept per thread.
#include "matrix.h"

#define STEP(n) NOINLINE static unsigned step##n(unsigned x) { return x % 1000 * n + (x >> n % 7); }
EIGHT(STEP, 1) EIGHT(STEP, 2) EIGHT(STEP, 3)

// The same instructions, for a linker to fold.
NOINLINE unsigned twin_one(unsigned x) { return mix(x, 12) + 12; }
NOINLINE unsigned twin_two(unsigned x) { return mix(x, 12) + 12; }

PLACED unsigned placed_step(unsigned x) { return step10(x) + step21(x); }
__attribute__((weak)) NOINLINE unsigned weak_step(unsigned x) { return x + 41; }
__attribute__((aligned(128))) NOINLINE unsigned aligned_step(unsigned x) { return x + 128; }

#define LISTED(n) step##n,
static const Step constant_steps[] = {EIGHT(LISTED, 1) placed_step, weak_step, aligned_step};
Step variable_steps[] = {EIGHT(LISTED, 2)};
static _Thread_local Step thread_step = step30;

// Other signatures, since a checked call tells them apart.
NOINLINE static double halve(double x) { return x / 2.5; }
NOINLINE static void show(const char *name, unsigned long value) { printf("%s %lu\n", name, value); }
NOINLINE static long larger(long one, long other) { return one > other ? one : other; }
NOINLINE static long smaller(long one, long other) { return one < other ? one : other; }
static volatile struct {
    double (*scale)(double);
    void (*report)(const char *, unsigned long);
    long (*choose[2])(long, long);
} callbacks = {halve, show, {larger, smaller}};

NOINLINE static Step pick(unsigned choice) {
#define PICKED(n) if (choice == n) return step##n;
    EIGHT(PICKED, 3)
    return choice & 1 ? placed_step : weak_step;
}

PLACED static unsigned apply(Step step, unsigned x) { return step(x); }

extern const unsigned char *volatile biased_levels;
extern volatile unsigned first_index;

static unsigned started;
__attribute__((constructor)) static void start(void) { started = mix(unknown, 5); }

void run_pointers(void) {
    unsigned hash = started;
    for (unsigned i = unknown; i < COUNT(constant_steps); i++) hash = mix(hash, constant_steps[i](hash));
    for (unsigned i = unknown; i < COUNT(variable_steps); i++) hash = mix(hash, apply(variable_steps[i], hash));
    for (unsigned i = unknown + 28; i < 38; i++) hash = mix(hash, apply(pick(i), hash));
    callbacks.report("steps", hash + twin_one(hash) + twin_two(started));
    callbacks.report("equal", (thread_step == pick(unknown + 30)) + 2 * (variable_steps[unknown] == step20));
    thread_step = pick(unknown + 33);
    callbacks.report("thread", apply(thread_step, 4));
    callbacks.report("others", callbacks.choose[0](3, 8) * callbacks.choose[1](3, 8) + (long)callbacks.scale(50));
    for (unsigned i = 0; i < 4; i++) callbacks.report("level", biased_levels[first_index + i]);
#ifdef PREFIX_BYTES
    // A call to a function that has lost its signature goes unchecked, so the bytes are printed too.
    const unsigned char *volatile entries[] = {(void *)callbacks.scale, (void *)callbacks.report,
                                               (void *)callbacks.choose[1], (void *)variable_steps[3]};
    for (unsigned i = 0; i < COUNT(entries); i++)
        for (int back = PREFIX_BYTES; back > 0; back--) printf(back > 1 ? "%02x" : "%02x\n", entries[i][-back]);
#endif
}
