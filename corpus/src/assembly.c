// Runs the hand-written functions of assembly-<cpu>.S. Both files give the same results under the same names.
#include "churn.h"
#include "system.h"

#define HAND_WRITTEN(X)                                                                                    \
    X(cross_conditional) X(cross_zero) X(cross_bit) X(fall_through) X(fall_target) X(call_then_fall)       \
    X(with_alt_entry) X(alt_entry) X(into_interior) X(address_in_other_chunk) X(load_from_pool)            \
    X(touch_data) X(call_by_address) X(call_by_split_address) X(call_two_by_address) X(switch_in_text)     \
    X(switch_distant_table) X(switch_table_relative) X(switch_byte_table) X(over_aligned) X(first_name)    \
    X(second_name)

#define DECLARE(name) long name(long);
HAND_WRITTEN(DECLARE)

// Ordinary functions, so that most of __text is free to move and is larger than TBZ can reach.
#define EIGHT(X, row) X(row##0) X(row##1) X(row##2) X(row##3) X(row##4) X(row##5) X(row##6) X(row##7)
#define PLAIN(X)                                                                                           \
    EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4) EIGHT(X, 5) EIGHT(X, 6) EIGHT(X, 7) EIGHT(X, 8)        \
    EIGHT(X, 9) EIGHT(X, 10) EIGHT(X, 11) EIGHT(X, 12)

#define DEFINE(number) \
    NOINLINE unsigned plain_##number(unsigned value) { return churn(value, number); }
PLAIN(DEFINE)

// Rebases that point into the middle of a function.
NOINLINE long goto_by_pointer(long value) {
    static void *const labels[] = {&&add, &&multiply, &&subtract, &&done};
    goto *labels[value & 3];
add:
    value += 7;
multiply:
    value *= 3;
subtract:
    value -= 1;
done:
    return value;
}

NOINLINE long goto_by_difference(long value) {
    static const int offsets[] = {&&add - &&add, &&multiply - &&add, &&subtract - &&add, &&done - &&add};
    goto *(&&add + offsets[value & 3]);
add:
    value += 9;
multiply:
    value *= 5;
subtract:
    value -= 2;
done:
    return value;
}

NOINLINE long switch_compiled(long value) {
    switch (value) {
    case 0: return plain_10(1) % 100;
    case 1: return plain_21(2) % 101;
    case 2: return plain_32(3) % 102;
    case 3: return plain_43(4) % 103;
    case 4: return plain_54(5) % 104;
    default: return -1;
    }
}

NOINLINE void show(const char *name, long first, long second, long third, long fourth) {
    printf("%s: %ld %ld %ld %ld\n", name, first, second, third, fourth);
}

int main(void) {
#define SHOW(name) show(#name, name(0), name(1), name(2), name(3));
    HAND_WRITTEN(SHOW)
    SHOW(goto_by_pointer) SHOW(goto_by_difference) SHOW(switch_compiled)

    long (*volatile first)(long) = first_name, (*volatile second)(long) = second_name;
    printf("two names, one address: %d\n", first == second);

    unsigned value = 1;
#define CALL(number) value = plain_##number(value);
    PLAIN(CALL)
    printf("plain: %08x\n", value);
    return 0;
}
