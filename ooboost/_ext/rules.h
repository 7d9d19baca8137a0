/* Scalar rules that decide a model's bits. They use IEEE arithmetic alone, and no libm, so they
   give the same result on every CPU, vectorized or not, and a GPU compiler can share them. */
#ifndef OOBOOST_RULES_H
#define OOBOOST_RULES_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#include <string.h>
#endif

#ifndef OOB_RULE
#define OOB_RULE static inline __attribute__((always_inline))
#endif

/* Adding this leaves a number's nearest integer in the low bits of the sum. */
#define OOB_ROUNDER 6755399441055744.0
#define OOB_LN2_HIGH 6.93147180369123816490e-01
#define OOB_LN2_LOW 1.90821492927058770002e-10

OOB_RULE int64_t oob_bits(double value) {
    int64_t bits;
    memcpy(&bits, &value, 8);
    return bits;
}

OOB_RULE double oob_from_bits(int64_t bits) {
    double value;
    memcpy(&value, &bits, 8);
    return value;
}

/* The nearest integer, for magnitudes below 2^51. */
OOB_RULE int64_t oob_round(double value) {
    return oob_bits(value + OOB_ROUNDER) - oob_bits(OOB_ROUNDER);
}

/* Never zero, so that a sum of hessians is zero only where there is no row. */
OOB_RULE int64_t oob_round_hessian(double value) { return oob_round(value < 1.0 ? 1.0 : value); }

/* Saturates beyond +-700, so the result is always finite and positive. */
OOB_RULE double oob_exp(double x) {
    x = x < -700.0 ? -700.0 : x;
    x = x > 700.0 ? 700.0 : x;
    double shifted = x * 1.4426950408889634 + OOB_ROUNDER;
    double twos = shifted - OOB_ROUNDER;
    double r = x - twos * OOB_LN2_HIGH - twos * OOB_LN2_LOW;
    double r2 = r * r, r4 = r2 * r2;
    /* The Taylor series, in three independent parts to keep the pipeline full. */
    double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
    double middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    double high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600);
    double series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)));
    return series * oob_from_bits((int64_t)((uint64_t)(oob_bits(shifted) + 1023) << 52));
}

/* For finite x of at least 2^-1022. */
OOB_RULE double oob_log(double x) {
    /* Take out the power of two that leaves a mantissa between sqrt(1/2) and sqrt(2). */
    uint64_t moved = (uint64_t)oob_bits(x) + (0x3ff0000000000000u - 0x3fe6a09e667f3bcdu);
    double twos = oob_from_bits(oob_bits(OOB_ROUNDER) + (moved >> 52)) - (OOB_ROUNDER + 1023);
    double mantissa = oob_from_bits((moved & 0x000fffffffffffffu) + 0x3fe6a09e667f3bcdu);
    double s = (mantissa - 1.0) / (mantissa + 1.0);
    double s2 = s * s, s4 = s2 * s2;
    double odd = 1.0 / 3 + s4 * (1.0 / 7 + s4 * (1.0 / 11 + s4 * (1.0 / 15 + s4 * (1.0 / 19))));
    double even = 1.0 / 5 + s4 * (1.0 / 9 + s4 * (1.0 / 13 + s4 * (1.0 / 17 + s4 * (1.0 / 21))));
    double series = 2.0 * (s + s * (s2 * odd + s4 * even));
    return twos * OOB_LN2_HIGH + (series + twos * OOB_LN2_LOW);
}

/* A draw that depends on its arguments alone (the SplitMix64 finalizer). */
OOB_RULE uint64_t oob_hash(uint64_t key, uint64_t value) {
    uint64_t mixed = key + (value + 1) * 0x9e3779b97f4a7c15u;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9u;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebu;
    return mixed ^ mixed >> 31;
}

/* From 0 up to 1, evenly. */
OOB_RULE double oob_draw_share(uint64_t key, uint64_t value) {
    return oob_from_bits(oob_hash(key, value) >> 12 | 0x3ff0000000000000u) - 1.0;
}

#endif
