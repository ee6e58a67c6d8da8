/* exp, exp2 and expm1. Part of typed.h. */

#define OG_LOG2_E OG_BY_TYPE(1.44269504f, 1.4426950408889634)
#define OG_LN2 OG_BY_TYPE(0.693147181f, 0.6931471805599453)
/* The high part is short enough for its product with any exponent to be exact. */
#define OG_LN2_HI OG_BY_TYPE(0x1.62e4p-1f, 0x1.62e42fefa38p-1)
#define OG_LN2_LO OG_BY_TYPE(1.42860682e-6f, 5.497923018708371e-14)
/* Just outside the range where exp is finite and not zero. */
#define OG_EXP_HIGHEST OG_BY_TYPE(89.0f, 710.0)
#define OG_EXP_LOWEST OG_BY_TYPE(-104.0f, -745.2)

/* An integer n, and n moved to the exponent field: adding that to a real's bits scales by 2^n. */
typedef struct {
    real n;
    word field;
} OG(exponent);

/* The integer nearest to x * factor. */
OG_INLINE OG(exponent) OG(nearest_exponent)(real x, real factor) {
    real shifted = OG(mad)(x, factor, OG_ROUNDER);
    return (OG(exponent)){shifted - OG_ROUNDER, OG(bits)(shifted) << OG_FRACTION_BITS};
}

/* factor * 2^n, which must be a normal number. */
OG_INLINE real OG(scale)(real factor, word field) {
    return OG(from_bits)(OG(bits)(factor) + field);
}

/* x - n log(2) */
OG_INLINE real OG(exp_remainder)(real x, real n) {
    return OG(mad)(n, -OG_LN2_LO, OG(mad)(n, -OG_LN2_HI, x));
}

/* p * 2^n for p near 1, where x is the argument of the exponential and decides what is out of
 * range; there p and n may be anything. Most of the scaling is an integer addition, and one
 * multiplication then overflows or rounds to a subnormal. Below the range it multiplies zero,
 * because subnormal intermediates cost over 100 cycles on many processors. */
OG_INLINE real OG(exp_finish)(real p, word field, real x, real lowest, real highest) {
    const word up = OG(bits)(OG_BY_TYPE(0x1p122f, 0x1p1015)), down = OG(bits)(0x1p-64f);
    word last = up ^ ((up ^ down) & (word)((sword)OG(bits)(x) >> (OG_WIDTH - 1)));
    real partial = OG(scale)(p, field + OG(bits)(1) - last);
    word kept = OG(bits)(x <= highest ? partial : x) & -(word) !(x < lowest);
    return OG(from_bits)(kept) * OG(from_bits)(last);
}

OG_INLINE real OG(exp_near_zero)(real r) {
    return OG(mad)(OG(mad)(OG_POLY(exp, r), r, 1), r, 1);
}

OG_INLINE real OG(exp)(real x) {
    OG(exponent) e = OG(nearest_exponent)(x, OG_LOG2_E);
    real p = OG(exp_near_zero)(OG(exp_remainder)(x, e.n));
    return OG(exp_finish)(p, e.field, x, OG_EXP_LOWEST, OG_EXP_HIGHEST);
}

OG_INLINE real OG(exp2)(real x) {
    OG(exponent) e = OG(nearest_exponent)(x, 1);
    real p = OG(exp_near_zero)((x - e.n) * OG_LN2);
    return OG(exp_finish)(p, e.field, x, OG_BY_TYPE(-150, -1075), OG_EXPONENT_BIAS + 1);
}

OG_INLINE real OG(expm1)(real x) {
    real clamped = OG(clamp_negative)(OG(clamp_positive)(x, OG_EXP_HIGHEST), OG_BY_TYPE(-20, -40));
    OG(exponent) e = OG(nearest_exponent)(clamped, OG_LOG2_E);
    real r = OG(exp_remainder)(clamped, e.n);
    /* 2^(n - 1) times 2 (exp(r) - 2^-n), because 2^n itself may overflow. */
    real twice = r + r, linear = twice + (2 - OG(scale)(2, -e.field));
    real y = OG(mad)(r * OG_POLY(exp, r), twice, linear) * OG(scale)(0.5f, e.field);
    return __builtin_islessgreater(x, 0) ? y : x; /* keeps -0 and NaN */
}
