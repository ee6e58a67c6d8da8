/* Arithmetic that keeps its rounding error, for finite values. Part of typed.h. */

typedef struct {
    real hi, lo;
} pair;

/* Exact if |a| >= |b|, or if a is a multiple of the last place of b. */
OG_INLINE pair OG(ordered_sum)(real a, real b) {
    real sum = a + b;
    return (pair){sum, (a - sum) + b};
}

OG_INLINE pair OG(exact_sum)(real a, real b) {
    real sum = a + b, b_part = sum - a;
    return (pair){sum, (a - (sum - b_part)) + (b - b_part)};
}

OG_INLINE pair OG(exact_product)(real a, real b) {
    real product = a * b;
#if OG_HAS_FMA
    return (pair){product, OG(fma)(a, b, -product)};
#elif OG_WIDTH == 32
    return (pair){product, (float)((double)a * b - product)};
#else
    /* Dekker's product. Rounding the bits splits without the overflow of his multiplier. */
    real a_hi = OG(from_bits)((OG(bits)(a) + (1 << 26)) >> 27 << 27), a_lo = a - a_hi;
    real b_hi = OG(from_bits)(OG(bits)(b) >> 27 << 27), b_lo = b - b_hi;
    return (pair){product, (((a_hi * b_hi - product) + a_hi * b_lo) + a_lo * b_hi) + a_lo * b_lo};
#endif
}

/* a * b + c where the product must not be rounded. Without the instruction, libm's fma is slow. */
OG_INLINE real OG(fused)(real a, real b, real c) {
#if OG_HAS_FMA
    return OG(fma)(a, b, c);
#elif OG_WIDTH == 32
    return (float)((double)a * b + c);
#else
    pair product = OG(exact_product)(a, b), sum = OG(exact_sum)(product.hi, c);
    return sum.hi + (sum.lo + product.lo);
#endif
}

OG_INLINE pair OG(pair_divide)(pair a, pair b) {
    real inverse = 1 / b.hi, quotient = a.hi * inverse;
    real remainder = OG(fused)(-quotient, b.hi, a.hi) + OG(mad)(-quotient, b.lo, a.lo);
    return (pair){quotient, remainder * inverse};
}

/* For a = 0 or a well above the smallest normal number. */
OG_INLINE pair OG(pair_sqrt)(pair a) {
    real root = OG(sqrt)(a.hi), remainder = OG(fused)(-root, root, a.hi) + a.lo;
    return (pair){root, remainder / OG(mad)(2, root, OG_SMALLEST_NORMAL)};
}
