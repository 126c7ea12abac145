#define STEP(name, n) __attribute__((noinline)) long name(long x) { return (x ^ n) * n; }
STEP(first, 5) STEP(second, 601) STEP(third, 70001) STEP(fourth, 9)
__attribute__((section("__TEXT,__startup_path"))) long probe(long x) { return first(x) - second(x) * third(x); }
