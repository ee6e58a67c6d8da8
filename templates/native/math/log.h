/* log, log1p, log2 and log10. Part of typed.h. */

/* The number 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2); field is k as in exp.h. */
typedef struct {
    real k, f;
    word field;
} OG(split);

OG_INLINE OG(split) OG(split_bits)(word bits) {
    word offset = bits - OG(bits)(0.70710678f);
    word field = offset >> OG_FRACTION_BITS << OG_FRACTION_BITS;
#if OG_WIDTH == 32
    real k = (real)((sword)offset >> OG_FRACTION_BITS);
#else
    /* AVX2 has neither a 64-bit arithmetic shift nor a conversion from 64-bit integers. */
    real k = OG(from_bits)(offset >> 52 ^ OG(bits)(OG_ROUNDER + 2048)) - (OG_ROUNDER + 2048);
#endif
    return (OG(split)){k, OG(from_bits)(bits - field) - 1, field};
}

/* For positive x, subnormal or not. Any other x gives finite parts. */
OG_INLINE OG(split) OG(split_positive)(real x) {
    word normalised = OG(bits)(x * 0x1p64f) - ((word)64 << OG_FRACTION_BITS);
    return OG(split_bits)(x < OG_SMALLEST_NORMAL ? normalised : OG(bits)(x));
}

/* y if x is positive and finite, else log(x). */
OG_INLINE real OG(log_edges)(real x, real y) {
    /* As unsigned integers, all negative numbers lie above NaN. */
    word nan = OG(bits)(OG_NAN), bits = OG(bits)(x);
    bits = bits < nan ? bits : nan;
    y = (sword)bits < (sword)OG(bits)(OG_INF) ? y : OG(from_bits)(bits);
    return x == 0 ? -OG_INF : y;
}

OG_INLINE real OG(log_of_split)(real k, real f) {
    return OG(mad)(k, OG_LN2, OG(mad)(f * OG_POLY(log, f), f, f));
}

/* log(x) for a positive normal x, with no work spent on any other. */
OG_INLINE real OG(log_of_normal)(real x) {
    OG(split) s = OG(split_bits)(OG(bits)(x));
    return OG(log_of_split)(s.k, s.f);
}

OG_INLINE real OG(log)(real x) {
    OG(split) s = OG(split_positive)(x);
    return OG(log_edges)(x, OG(log_of_split)(s.k, s.f));
}

OG_INLINE real OG(log1p)(real x) {
    OG(split) s = OG(split_bits)(OG(bits)(1 + x));
    /* 1 + x was rounded, so take f from x: x 2^-k + (2^-k - 1). The maximum underflows 2^-k. */
    sword inverse = (sword)(OG(bits)(1) - s.field);
    real f = OG(scale)(x, -s.field) + (OG(from_bits)((word)(inverse > 0 ? inverse : 0)) - 1);
    return OG(log_edges)(1 + x, OG(copysign)(OG(log_of_split)(s.k, f), x));
}

/* log(2^doublings (x.hi + x.lo)), for a normal x.hi. */
OG_INLINE real OG(log_of_pair)(pair x, real doublings) {
    OG(split) s = OG(split_bits)(OG(bits)(x.hi));
    real tail = OG(mad)(s.f * OG_POLY(log, s.f), s.f, x.lo / x.hi);
    return OG(mad)(s.k + doublings, OG_LN2, s.f + tail);
}

/* log(x) for positive finite x, with as many extra bits as pow can lose. */
OG_INLINE pair OG(log_extended)(real x) {
    const real two_thirds = (real)2 / 3;
    const real two_thirds_lo = OG_BY_TYPE(-1.98682149e-8f, 3.700743415417188e-17);
    OG(split) parts = OG(split_positive)(x);
    /* log(1 + f) = 2 atanh(s) = 2s + 2/3 s^3 + s^5 P(s^2), with s = f / (2 + f). */
    pair s = OG(pair_divide)((pair){parts.f, 0}, OG(ordered_sum)(2, parts.f));
    pair square = OG(exact_product)(s.hi, s.hi), cube = OG(exact_product)(square.hi, s.hi);
    pair cubic = OG(exact_product)(cube.hi, two_thirds);
    real low = OG(mad)(OG(mad)(square.lo, s.hi, cube.lo), two_thirds, cubic.lo);
    real twice_slope = OG(mad)(OG(mad)(square.hi, 2, 2), square.hi, 2);
    low = OG(mad)(parts.k, OG_LN2_LO, OG(mad)(s.lo, twice_slope, low));
    low = OG(mad)(cube.hi, OG(mad)(square.hi, OG_POLY(atanh, square.hi), two_thirds_lo), low);
    pair first = OG(ordered_sum)(parts.k * OG_LN2_HI, 2 * s.hi);
    pair second = OG(ordered_sum)(first.hi, cubic.hi);
    return OG(ordered_sum)(second.hi, (first.lo + second.lo) + low);
}

/* The extra bits make the logarithm of an exact power of the base a whole number. */
OG_INLINE real OG(log_in_base)(real x, pair inverse_log_base) {
    pair y = OG(log_extended)(x);
    real low = OG(mad)(y.hi, inverse_log_base.lo, y.lo * inverse_log_base.hi);
    return OG(log_edges)(x, OG(fused)(y.hi, inverse_log_base.hi, low));
}

OG_INLINE real OG(log10)(real x) {
    return OG(log_in_base)(x, (pair){OG_BY_TYPE(0.434294492f, 0.4342944819032518),
                                     OG_BY_TYPE(-1.010305e-8f, 1.098319650216765e-17)});
}

OG_INLINE real OG(log2)(real x) {
    const real log2_e_lo = OG_BY_TYPE(1.92596299e-8f, 2.0355273740931033e-17);
    OG(split) s = OG(split_positive)(x);
    real tail = s.f * OG(mad)(s.f * OG_POLY(log, s.f), OG_LOG2_E, log2_e_lo);
    return OG(log_edges)(x, s.k + OG(fused)(s.f, OG_LOG2_E, tail));
}
