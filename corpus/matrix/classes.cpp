// Virtual calls through several bases, member pointers, templates, static objects and exceptions.
#include "matrix.h"

void operator delete(void *) noexcept {}
void operator delete(void *, unsigned long) noexcept {}

struct Meter {
    virtual ~Meter() {}
    virtual unsigned read(unsigned x) const { return x + 1; }
    virtual unsigned limit() const = 0;
    NOINLINE unsigned doubled(unsigned x) const { return 2 * read(x); }
};

struct Label {
    virtual const char *text() const { return "plain"; }
    unsigned width = 3;
};

template <unsigned N> struct Gauge : Meter, Label {
    NOINLINE unsigned read(unsigned x) const override { return mix(x, N) + width; }
    unsigned limit() const override { return N * 10; }
    const char *text() const override { return N % 2 ? "odd" : "even"; }
};

struct Shared : virtual Label {
    const char *text() const override { return "shared"; }
};

struct Trace {
    const char *name;
    NOINLINE ~Trace() { printf("leave %s\n", name); }
};

struct Failure {
    unsigned code;
};
struct Overflow : Failure {};

static Trace at_exit{"program"};
static unsigned seed = mix(unknown, 21);

template <unsigned N> NOINLINE unsigned risky(unsigned x) {
    switch (x) {
    case 0: throw Failure{N};
    case 1: throw Overflow{{N + 100}};
    case 2: throw int(N);
    case 3: return mix(x, N);
    case 4: return seed + N;
    default: return x;
    }
}

NOINLINE static unsigned with_cleanup(Step step, unsigned x) {
    Trace trace{"cleanup"};
    return step(x) + 1;
}

NOINLINE static unsigned passing_on(Step step, unsigned x) {
    try {
        return with_cleanup(step, x);
    } catch (Overflow &overflow) {
        overflow.code++;
        throw;
    }
}

NOINLINE static unsigned caught(Step step, unsigned x) {
    try {
        return passing_on(step, x);
    } catch (const Failure &failure) {
        return failure.code;
    } catch (...) {
        return 999;
    }
}

// Linked by ld64, this call fails the kcfi check before any rewrite.
__attribute__((no_sanitize("kcfi")))
PLACED static unsigned measure(const Meter &meter, unsigned (Meter::*method)(unsigned) const, unsigned x) {
    return (meter.*method)(x) + meter.limit();
}

NOINLINE static void print(const Label &label) { puts(label.text()); }

void run_classes() {
    Gauge<1> one;
    Gauge<2> two;
    Gauge<3> three;
    Gauge<4> four;
    const Meter *volatile meters[] = {&one, &two, &three, &four};
    static unsigned (Meter::*const methods[])(unsigned) const = {&Meter::read, &Meter::doubled};
    unsigned hash = seed;
    for (unsigned i = unknown; i < 8; i++) hash = mix(hash, measure(*meters[i / 2], methods[i % 2], hash));
    printf("meters %u\n", hash);
    print(one), print(two), print(Shared()), print(Label());

    Step volatile steps[] = {risky<1>, risky<2>, [](unsigned x) { return risky<3>(x) + 1; }};
    for (unsigned i = unknown; i < 6; i++) printf("caught %u\n", caught(steps[i % 3], i));
}
