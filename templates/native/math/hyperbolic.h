/* The hyperbolic functions and their inverses. Part of typed.h. */

/* For |x| = n log(2)/2 + r and c = r coth(r), tanh|x| = (below c + above r) / (above c + below r),
 * where below and above are 2^n - 1 and 2^n + 1. Only its distance from a guess is computed that
 * way, which keeps the rounding errors small at both ends. */
OG_INLINE real OG(tanh)(real x) {
    real a = OG(clamp_positive)(OG(abs)(x), OG_BY_TYPE(9.5f, 19.5));
    /* n stops while 2^n + 1 is exact. r then leaves its range, but only the last bit is left. */
    OG(exponent) e = OG(nearest_power)(OG(clamp_positive)(a, OG_BY_TYPE(8, 18)), 2 * OG_LOG2_E);
    /* The error of a one-part log(2) grows slower than it fades. */
    real r = OG(fused)(e.n, -OG_LN2 / 2, a);
    real below = OG(from_bits)(e.field) - 1, above = OG(from_bits)(e.field) + 1;
    real guess = OG(abs)(x) > 1 ? 1 : OG(abs)(x), by_c = OG(fused)(-guess, above, below);
    real numerator = OG(fused)(OG(mad)(-guess, below, above), r, by_c);
    real denominator = OG(mad)(below, r, above);
    real excess = r * r * OG_POLY(coth, r * r); /* c - 1 */
    real rest = OG(mad)(by_c, excess, numerator) / OG(mad)(above, excess, denominator);
    return OG(copysign)(guess + rest, x);
}

/* (exp(a) + sign exp(-a)) / 2 for a = |x|, by the addition formulas on a = n log(2) + r. */
OG_INLINE real OG(cosh_or_sinh)(real x, real sign) {
    real a = OG(clamp_positive)(OG(abs)(x), OG_BY_TYPE(89.5f, 710.6));
    OG(exponent) e = OG(nearest_exponent)(a, OG_LOG2_E);
    real r = OG(exp_remainder)(a, e.n), square = r * r;
    /* Everything is divided by 2^(n - 2) until the end, because 2^n may overflow. */
    const word negligible = (word)32 << OG_FRACTION_BITS;
    real mirror = OG(scale)(2 * sign, -((e.field < negligible ? e.field : negligible) << 1));
    pair even = OG(ordered_sum)(2, mirror);
    real odd = 2 - mirror;
    real curve = OG(mad)(odd * r, OG_POLY(sinh, square), even.hi * OG_POLY(cosh, square));
    real y = OG(fused)(odd, r, even.hi) + OG(mad)(curve, square, even.lo);
    y *= OG(scale)(0.25f, e.field);
    return x == x ? y : x;
}

OG_INLINE real OG(cosh)(real x) { return OG(cosh_or_sinh)(x, 1); }
OG_INLINE real OG(sinh)(real x) { return OG(copysign)(OG(cosh_or_sinh)(x, -1), x); }

/* log(a + sqrt(a^2 + offset)), for a finite a >= 0. */
OG_INLINE real OG(acosh_or_asinh)(real a, real offset) {
    pair square = OG(exact_product)(a, a), sum = OG(exact_sum)(square.hi, offset);
    pair root = OG(pair_sqrt)(OG(ordered_sum)(sum.hi, sum.lo + square.lo));
    pair total = OG(exact_sum)(a, root.hi);
    int huge = a > 1 / OG_TINY; /* the root equals a, and a^2 may overflow */
    total = (pair){huge ? a : total.hi, huge ? 0 : total.lo + root.lo};
    return OG(log_of_pair)(total, huge ? 1 : 0);
}

OG_INLINE real OG(asinh)(real x) {
    real a = OG(abs)(x), y = OG(copysign)(OG(acosh_or_asinh)(a, 1), x);
    return OG(between)(a, OG_TINY, OG_INF) ? y : x;
}

OG_INLINE real OG(acosh)(real x) {
    real y = OG(acosh_or_asinh)(x, -1);
    y = x < OG_INF ? y : x;
    return x < 1 ? OG_NAN : y;
}

OG_INLINE real OG(atanh)(real x) {
    real a = OG(abs)(x);
    pair ratio = OG(pair_divide)(OG(ordered_sum)(1, a), OG(ordered_sum)(1, -a));
    real y = 0.5f * OG(log_of_pair)(OG(ordered_sum)(ratio.hi, ratio.lo), 0);
    real edge = a == 1 ? OG_INF : OG_NAN;
    y = a < OG_TINY ? a : y;
    return OG(copysign)(a < 1 ? y : edge, x);
}
