#define STEP(n, value) case n: __asm__ volatile("_step" #n ":" : "+r"(x)); return value;
#define PAIR(n, m) STEP(n, x + 17 * n) STEP(m, x ^ 1 << m)
long probe(long x) {
    switch (x * 5 & 15) { PAIR(0, 1) PAIR(2, 3) PAIR(4, 5) PAIR(6, 7) PAIR(8, 9) PAIR(10, 11) PAIR(12, 13) PAIR(14, 15) }
    __builtin_unreachable();
}
