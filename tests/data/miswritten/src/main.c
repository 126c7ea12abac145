/* Prints what each sample's probe returns, and gives an order some functions to move. */
#include "system.h"

long probe(long);
volatile long total;

#define HELPER(name, n) __attribute__((noinline)) long name(long x) { total += n; return x * n + total; }
HELPER(one, 3) HELPER(two, 50) HELPER(three, 7000)

int main(void) {
    for (long i = 0; i < 4; i++) printf("%ld\n", probe(i));
    printf("%ld\n", one(1) + two(2) + three(3));
    return 0;
}
