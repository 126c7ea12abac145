// Control flow: jump tables of each width, computed goto, tail calls, cold paths and calls that never return.
#include "matrix.h"

volatile unsigned unknown;

NOINLINE unsigned mix(unsigned hash, unsigned value) { return (hash ^ value) % 65521 * 31 + 7; }

NOINLINE void give_up(const char *why, unsigned value) {
    printf("%s %u\n", why, value);
    exit(0);
}

__attribute__((cold)) NOINLINE static void complain(const char *what, unsigned value) { printf("%s: %u\n", what, value); }

// On arm64, clang makes no table for fewer than 13 cases.
#define SHORT_CASE(n) case 0##n: return x * n + 1;
NOINLINE static unsigned narrow(unsigned choice, unsigned x) {
    switch (choice) {
    case 0: return x + 3;
    case 1: return x * 5;
    case 2: return mix(x, 2);
    case 3: return x >> 1;
    case 4: return x ^ 0x55;
    case 5: return mix(5, x) + 1;
    case 7: return x / 3;
    EIGHT(SHORT_CASE, 1)
    default: return 0;
    }
}

// Its cases are too far apart for one-byte entries.
#define LONG_CASE(n) case 0##n: x = mix(x, n) + unknown; x = mix(x + n, unknown) * 3; x = mix(unknown, x ^ n); break;
PLACED static unsigned wide(unsigned choice, unsigned x) {
    switch (choice) { EIGHT(LONG_CASE, 0) EIGHT(LONG_CASE, 1) EIGHT(LONG_CASE, 2) EIGHT(LONG_CASE, 3) }
    return x + 1;
}

// The default cannot happen, so one entry may stand for the end of the function.
NOINLINE static unsigned nested(unsigned outer, unsigned inner) {
    switch (outer) {
    case 0: return narrow(inner, 9);
    case 1:
        switch (inner) {
        case 0: return mix(1, 1);
        case 1: return unknown + 11;
        case 2: return wide(2, 2);
        case 3: return unknown * 7 + 1;
        case 4: return mix(4, unknown) + 2;
        }
        return 1;
    case 2: return inner * inner;
    case 4: return mix(inner, 4) + 4;
    case 5: return wide(inner, 5);
    default: __builtin_unreachable();
    }
}

// Becomes a table of strings, or of their offsets.
NOINLINE static const char *spelled(unsigned number) {
    switch (number) {
    case 0: return "none";
    case 1: return "one";
    case 2: return "two";
    case 3: return "three";
    default: return "many";
    }
}

NOINLINE static unsigned by_label(const unsigned char *program) {
    static void *const labels[] = {&&stop, &&bump, &&twice, &&stir};
    unsigned x = 1;
    goto *labels[*program++];
bump: x += 9; goto *labels[*program++];
twice: x *= 2; goto *labels[*program++];
stir: x = mix(x, 3); goto *labels[*program++];
stop: return x;
}

NOINLINE static unsigned by_distance(const unsigned char *program) {
    static const int distances[] = {0, &&bump - &&stop, &&twice - &&stop, &&stir - &&stop};
    unsigned x = 2;
    goto *(&&stop + distances[*program++]);
bump: x += 5; goto *(&&stop + distances[*program++]);
twice: x *= 3; goto *(&&stop + distances[*program++]);
stir: x = mix(x, 8); goto *(&&stop + distances[*program++]);
stop: return x;
}

PLACED static unsigned odd_steps(unsigned left, unsigned x);
NOINLINE static unsigned even_steps(unsigned left, unsigned x) {
    if (!left) return x;
    __attribute__((musttail)) return odd_steps(left - 1, x + 3);
}
PLACED static unsigned odd_steps(unsigned left, unsigned x) {
    if (!left) return mix(x, x);
    __attribute__((musttail)) return even_steps(left - 1, x * 2);
}

// Alike enough for the outliner, with a path for the splitter and an end that never returns.
// The splitter leaves NOINLINE functions alone, so these are called through a pointer.
#define GUARDED(n) \
    static unsigned guarded##n(unsigned x) { \
        if (__builtin_expect(x % 16 == n % 16, 0)) { \
            complain("rare", x), complain(spelled(x % 5), mix(x, n)); \
            x = mix(x, unknown) + narrow(x % 8, n); \
        } \
        if (x == 0xFFFFFFF) give_up("impossible", mix(x, n)); \
        if (unknown) abort(); \
        return mix(mix(x, 77) + 1234, 99) + n; \
    }
EIGHT(GUARDED, 1) EIGHT(GUARDED, 2)

// Called by nothing, for -dead_strip to remove.
unsigned unused(unsigned x) { return wide(x, narrow(x, x)); }

void run_switches(void) {
    static const unsigned char program[] = {1, 2, 3, 1, 3, 2, 0};
    unsigned hash = 0;
    for (unsigned i = unknown; i < 34; i++) hash = mix(hash, narrow(i, hash) + wide(i, hash));
    for (unsigned i = unknown; i < 36; i++) hash = mix(hash, i / 6 == 3 ? 0 : nested(i / 6, i % 6));
    printf("switches %u\n", hash);
    printf("labels %u %u\n", by_label(program + unknown), by_distance(program + unknown));
    printf("tail calls %u %u\n", even_steps(unknown + 6, 1), even_steps(unknown + 7, 1));
    Step volatile guarded;
#define CALL_GUARDED(n) guarded = guarded##n, hash = mix(hash, guarded(unknown + n) + guarded(hash));
    EIGHT(CALL_GUARDED, 1) EIGHT(CALL_GUARDED, 2)
    printf("guarded %u\n", hash);
}
