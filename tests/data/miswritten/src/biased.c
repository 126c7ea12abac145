#define FOUR(x) x x x x
#define FIRST 700
extern volatile long total;
static const int prices[] = {120, 135, 150, 165};
const int *volatile by_code = prices - FIRST;
long long_one(long x) { FOUR(FOUR(FOUR(FOUR(FOUR(total ^= x;))))) return 0; }
long probe(long x) { return by_code[FIRST + x]; }
