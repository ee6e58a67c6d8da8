/* erf, erfc, erfcx and the inverses. Part of typed.h. */

OG_INLINE real OG(erf)(real x) {
    real a = OG(abs)(x);
    real near = OG(mad)(OG_POLY(erf, x * x), a, a);
    /* The fourth root of erfc is smooth enough for a short polynomial, which saves an exp. */
    real root = OG_POLY(erf_far, OG(clamp_positive)(a, OG_BY_TYPE(4, 6)) - 1), square = root * root;
    real far = OG(mad)(-square, square, 1);
    return OG(copysign)(a > 1 ? far : near, x);
}

/* For a >= 0, erfcx(a) = u/2 exp(t + P(t)), with u = 2.5 / (a + 2), t = u - 13/16 and a small P.
 * The u at hand is rounded and leaves residual = 2.5 - u (a + 2); this adds the effect of that to
 * the exponent's small part. Both come multiplied by `unit`. */
OG_INLINE real OG(erfc_correct)(real small, real u, real residual, real unit) {
    return OG(mad)(residual, OG(mad)(u, 0.4f / unit / unit, 0.4f / unit), small);
}

/* u exp(r) */
OG_INLINE real OG(times_exp)(real u, real r) {
    return OG(mad)(u, OG(mad)(r * OG_POLY(exp_wide, r), r, r), u);
}

OG_INLINE real OG(erfc)(real x) {
    /* u is scaled down and the power of two up, so that their product can round to a subnormal.
     * At the limit that power has a field of 0, whatever u is, and nothing underflows. */
    const int room = OG_FRACTION_BITS + 2;
    const real unit = (real)1 / ((word)1 << room), limit = OG_BY_TYPE(10.196f, 27.2957);
    real whole = OG(abs)(x), a = OG(clamp_positive)(whole, limit);
    /* Going through 2.5 - 2u drops the bits of u that would make that, or t, inexact. */
    real complement = OG(mad)(2.5f * unit / (whole + 2), -2, 2.5f * unit);
    real u = OG(mad)(complement, -0.5f, 1.25f * unit), t = OG(mad)(u, 1 / unit, -0.8125f);
    real small = OG(erfc_correct)(OG_POLY(erfc, t), u, OG(fused)(-u, a, complement), unit);
    /* One exponential serves for exp(-a^2) too, and a^2 is not rounded before it is reduced. */
    OG(exponent) e = OG(offset_exponent)(OG(mad)(-a, a, t), OG_LOG2_E, OG_EXPONENT_BIAS + room - 1);
    real r = (OG(fused)(-a, a, e.n * -OG_LN2_HI) + t) + OG(mad)(e.n, -OG_LN2_LO, small);
    real reflection = OG(from_bits)((OG(bits)(x) & OG_SIGN_BIT) >> 1); /* 2 if x is negative */
    return OG(mad)(OG(times_exp)(u, r), OG(flip_sign)(OG(from_bits)(e.field), x), reflection);
}

OG_INLINE real OG(erfcx)(real x) {
    real a = OG(abs)(x);
    pair divisor = OG(exact_sum)(a, 2);
    real u = 2.5f / divisor.hi;
    real residual = OG(mad)(-u, divisor.lo, OG(fused)(-u, divisor.hi, 2.5f));
    pair t = OG(exact_sum)(u, -0.8125f);
    real small = OG(erfc_correct)(OG_POLY(erfcx, t.hi), u, residual, 1) + t.lo;
    OG(exponent) e = OG(nearest_exponent)(t.hi, OG_LOG2_E);
    real r = OG(mad)(e.n, -OG_LN2_HI, t.hi) + OG(mad)(e.n, -OG_LN2_LO, small);
    real positive = OG(times_exp)(u, r) * OG(scale)(0.5f, e.field);
    positive = a == OG_INF ? 0 : positive;

    /* erfcx(-a) = 2 exp(a^2) - erfcx(a) */
    real clamped = OG(clamp_positive)(a, OG_BY_TYPE(9.4f, 26.635));
    e = OG(nearest_exponent)(clamped * clamped, OG_LOG2_E);
    r = OG(mad)(e.n, -OG_LN2_LO, OG(fused)(clamped, clamped, e.n * -OG_LN2_HI));
    real q = OG(mad)(r * OG_POLY(exp, r), r, r), power = OG(scale)(1, e.field);
    pair head = OG(ordered_sum)(power, -0.5f * positive);
    real negative = 2 * (head.hi + OG(mad)(power, q, head.lo));
    return x < 0 ? negative : positive;
}

#if OG_WIDTH == 64
/* The derivative of erfcx, 2x erfcx(x) - 2/sqrt(pi). For larger x that form would cancel. */
OG_INLINE double og_erfcx_slope(double x) {
    pair divisor = OG(exact_sum)(OG(clamp_positive)(OG(abs)(x), 0x1p600), 4);
    double u = 4 / divisor.hi, factor = OG_POLY(erfcx_slope, u - 0.25);
    /* The rounding of u, times a rough value of the result's sensitivity to u. */
    double residual = OG(mad)(-u, divisor.lo, OG(fused)(-u, divisor.hi, 4));
    double positive = OG(mad)(factor, u, factor * u * residual * OG(mad)(u, 1.1, 0.45)) * u;
    return x > 0.4 ? positive : OG(mad)(2 * x, OG(erfcx)(x), -1.1283791670955126);
}
#endif

/* The y >= 0 with erf(y) = a and erfc(y) = rest. Only the smaller of the two need be exact. */
OG_INLINE real OG(inverse_erf)(real a, real rest) {
    real w = -OG(log)(OG(mad)(rest, a, rest)), root = OG(sqrt)(w);
    real near = a * OG(mad)(w, OG_POLY(erfinv, w - 2), OG_BY_TYPE(0.886226925f, 0.886226925452758));
    real far = root + OG_POLY(erfinv_far, 1 / (root + 1) - 0.1875f);
    return w < 5 ? near : far;
}

OG_INLINE real OG(erfinv)(real x) {
    return OG(copysign)(OG(inverse_erf)(OG(abs)(x), 1 - OG(abs)(x)), x);
}

OG_INLINE real OG(erfcinv)(real x) {
    return OG(copysign)(OG(inverse_erf)(OG(abs)(1 - x), x < 1 ? x : 2 - x), 1 - x);
}
