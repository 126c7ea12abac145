#define FOUR(x) x x x x
extern volatile long total;
__attribute__((used)) static const int prices[] = {120, 135, 150, 165};
long long_one(long x) { FOUR(FOUR(FOUR(FOUR(FOUR(total ^= x;))))) return 0; }
long probe(long x) {
    const int *by_code;
    __asm__("lea _prices-2800(%%rip), %0" : "=r"(by_code));
    return by_code[700 + x];
}
