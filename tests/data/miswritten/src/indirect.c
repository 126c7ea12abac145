/* For the sanitizers that check indirect calls. */
static long twice(long x) { return 2 * x; }
static long square(long x) { return x * x; }
static long next(long x) { return x + 1; }
static long opposite(long x) { return -x; }
long (*volatile choices[])(long) = {twice, square, next, opposite};
long probe(long x) {
    long (*chosen)(long) = choices[x];
#ifdef SHOWS_PREFIX
    return chosen(x + 5) + ((const unsigned *)chosen)[-1];
#else
    return chosen(x + 5) + 1;
#endif
}
