// A body for generated functions. The seed sets its length and its constants, so no two are alike.
#pragma once

static inline __attribute__((always_inline)) unsigned churn(unsigned value, unsigned seed) {
    const unsigned rounds = 4 + seed * 7 % 43;
#pragma clang loop unroll(full)
    for (unsigned round = 0; round < rounds; round++)
        value = (value ^ value >> (5 + round % 11)) * (0x9E3779B1u + 2 * seed) + (seed + 1) * (round + 1);
    return value;
}
