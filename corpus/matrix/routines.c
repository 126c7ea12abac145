// The program that calls assembly. It is apart from the other, because what assembly pins could hide a fault there.
#include "matrix.h"

unsigned falls_on(unsigned), fallen_into(unsigned), skips_padding(unsigned), after_padding(unsigned);
unsigned shares_tail(unsigned), owns_tail(unsigned), second_entry(unsigned), first_entry(unsigned);
unsigned reads_pool(unsigned), checks(unsigned), after_constant(unsigned), by_offsets(unsigned), by_slot(unsigned);
unsigned calls_out(unsigned), by_origin(unsigned), by_wide_offsets(unsigned), by_short_offsets(unsigned);
Step local_address(void);
extern const unsigned constant_in_code;
static const unsigned *volatile constant = &constant_in_code;

// Inline assembly names each case, and a linker lists the names as functions. Without .alt_entry it could drop them.
#define NAMED_CASE(n) \
    case 0##n: __asm__ volatile(".alt_entry _case_" #n "\n_case_" #n ":" : "+r"(x)); return x * n + (x >> n % 5);
NOINLINE static unsigned named_cases(unsigned choice, unsigned x) {
    switch (choice) { EIGHT(NAMED_CASE, 1) EIGHT(NAMED_CASE, 2) }
    return 0;
}

// Much of this program has to stay where it is. These give a shuffle something to put between the rest.
#define ORDINARY(n) NOINLINE static unsigned ordinary##n(unsigned x) { return mix(x, n) % 1000 + n; }
#define ALL_ORDINARY(X) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4)
ALL_ORDINARY(ORDINARY)

NOINLINE static unsigned run_ordinary(unsigned x) {
#define CALL_ORDINARY(n) x = ordinary##n(x);
    ALL_ORDINARY(CALL_ORDINARY)
    return x;
}

// A checked indirect call would refuse assembly, which has no type. On x86_64 the constant is not aligned.
__attribute__((no_sanitize("cfi", "kcfi", "function", "alignment"))) int main(void) {
    for (unsigned x = unknown; x < 3; x++) {
        printf("flow %u %u %u %u\n", falls_on(x), fallen_into(x), skips_padding(x), after_padding(x));
        printf("shared %u %u %u %u\n", shares_tail(x), owns_tail(x), first_entry(x), second_entry(x));
        printf("data %u %u %u %x\n", reads_pool(x), checks(x + 1), after_constant(x), *constant);
        printf("tables %u %u %u %u\n", by_offsets(x), by_wide_offsets(x), by_origin(x), by_slot(x));
        printf("short %u\n", by_short_offsets(x));
#ifdef HEADER_OFFSETS
        unsigned by_header(unsigned);
        printf("header %u\n", by_header(x));
#endif
        printf("addresses %u %u\n", local_address()(x), calls_out(x));
    }
    for (unsigned i = unknown + 7; i < 25; i++) printf("case %u\n", named_cases(i, i + 50));
    printf("ordinary %u\n", run_ordinary(unknown));
    run_switches();
    run_pointers();
    give_up("done", unknown);
}
