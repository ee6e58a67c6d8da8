/* pow, cbrt and hypot. Part of typed.h. */

OG_INLINE real OG(pow)(real x, real y) {
    real a = OG(abs)(x);
    pair log = OG(log_extended)(a);
    log.hi = OG(log_edges)(a, log.hi);
    /* |x| = 1 gives 1 whatever y is, so keep an infinite or huge y out of the product. */
    real exponent = a == 1 ? 0 : y;
    pair z = OG(exact_product)(log.hi, exponent);
    OG(exponent) e = OG(nearest_power)(z.hi, OG_LOG2_E);
    real low = OG(mad)(e.n, -OG_LN2_LO, OG(mad)(log.lo, exponent, z.lo));
    real high = OG(mad)(e.n, -OG_LN2_HI, z.hi), r = high + low;
    /* Only the last addition rounds by much, so a result that is representable comes out exact. */
    pair head = OG(ordered_sum)(1, high);
    real p = head.hi + OG(mad)(r * OG_POLY(exp, r), r, head.lo + low);
    real magnitude = OG(exp_finish)(p, e.field, z.hi, OG_EXP_LOWEST, OG_EXP_HIGHEST);

    real fraction = y - 2 * OG(round)(0.5f * y); /* +-1 for odd y, 0 for even, NaN for infinite */
    real result = OG(abs)(fraction) == 1 ? OG(flip_sign)(magnitude, x) : magnitude;
    real if_fractional = OG(between)(x, -0.0f, -OG_INF) ? OG_NAN : result;
    result = OG(round)(y) != y ? if_fractional : result;
    return y == 0 ? 1 : result;
}

OG_INLINE real OG(cbrt_step)(real root, real cube) {
    real square = root * root;
    return root - OG(fused)(square, root, -cube) / (3 * square);
}

OG_INLINE real OG(cbrt)(real x) {
    real a = OG(abs)(x);
    OG(split) s = OG(split_positive)(a);
    OG(exponent) e = OG(nearest_exponent)(s.k, (real)1 / 3);
    /* For j = -1, 0, 1, these parabolas give 2^j and its cube root. */
    real j = OG(mad)(e.n, -3, s.k);
    real cube = (1 + s.f) * OG(mad)(OG(mad)(j, 0.25f, 0.75f), j, 1);
    real root = OG_POLY(cbrt, s.f) * OG(mad)(OG(mad)(j, 0.02681079f, 0.23311026f), j, 1);
    root = OG(cbrt_step)(root, cube);
#if OG_WIDTH == 64
    root = OG(cbrt_step)(root, cube);
#endif
    real y = OG(copysign)(OG(scale)(root, e.field), x);
    return __builtin_islessgreater(x + x, x) ? y : x;
}

OG_INLINE real OG(hypot)(real x, real y) {
    const real large = OG_BY_TYPE(0x1p50f, 0x1p450), factor = OG_BY_TYPE(0x1p100f, 0x1p700);
    real a = OG(abs)(x), b = OG(abs)(y), larger = a > b ? a : b;
    real scale = larger > large ? 1 / factor : 1;
    scale = larger < 1 / large ? factor : scale;
    real inverse = OG(from_bits)(2 * OG(bits)(1) - OG(bits)(scale));
    real result = OG(sqrt)(OG(mad)(a * scale, a * scale, (b * scale) * (b * scale))) * inverse;
    result = a == OG_INF ? a : result; /* even against NaN */
    return b == OG_INF ? b : result;
}
