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

/* The integer n nearest to x * factor. The field holds n + offset, which costs nothing. */
OG_INLINE OG(exponent) OG(offset_exponent)(real x, real factor, int offset) {
    real shifted = OG(mad)(x, factor, OG_ROUNDER + offset);
    return (OG(exponent)){shifted - (OG_ROUNDER + offset), OG(bits)(shifted) << OG_FRACTION_BITS};
}

OG_INLINE OG(exponent) OG(nearest_exponent)(real x, real factor) {
    return OG(offset_exponent)(x, factor, 0);
}

/* The same, with a field that is the bits of 2^n. */
OG_INLINE OG(exponent) OG(nearest_power)(real x, real factor) {
    return OG(offset_exponent)(x, factor, OG_EXPONENT_BIAS);
}

/* factor * 2^n, which must be a normal number. */
OG_INLINE real OG(scale)(real factor, word field) {
    return OG(from_bits)(OG(bits)(factor) + field);
}

/* x - n log(2) */
OG_INLINE real OG(exp_remainder)(real x, real n) {
    return OG(mad)(n, -OG_LN2_LO, OG(mad)(n, -OG_LN2_HI, x));
}

/* p * 2^n for p near 1 and the bits of 2^n, where x is the argument of the exponential and decides
 * what is out of range; there p and n may be anything. Most of the scaling is an integer addition,
 * and one multiplication then overflows or rounds to a subnormal. Below the range it multiplies
 * zero, because subnormal intermediates cost over 100 cycles on many processors. */
OG_INLINE real OG(exp_finish)(real p, word power, real x, real lowest, real highest) {
    const word up = OG(bits)(OG_BY_TYPE(0x1p122f, 0x1p1015)), down = OG(bits)(0x1p-64f);
    word last = down ^ ((up ^ down) & -(word)(x > 0));
    real partial = OG(scale)(p, power - last);
    return OG(zero_if)(x < lowest, x <= highest ? partial : x) * OG(from_bits)(last);
}

/* unit * exp(r), for a power of two `unit` that the compiler folds into the coefficients. */
OG_INLINE real OG(exp_near_zero)(real r, real unit) {
    int count = OG_COUNT(OG(exp_terms));
    real sum = unit * OG(exp_terms)[--count];
#pragma GCC unroll 16
    while (count--) sum = OG(mad)(sum, r, unit * OG(exp_terms)[count]);
    return OG(mad)(OG(mad)(sum, r, unit), r, unit);
}

/* For x <= 0 or NaN: the same bits as exp in fewer steps, because one factor spans that range. */
OG_INLINE real OG(decay)(real x) {
    const int room = OG_BY_TYPE(26, 54); /* Even, so that ties round as they do in exp. */
    int vanishes = x < OG_EXP_LOWEST;
    x = OG(zero_if)(vanishes, x);
    OG(exponent) e = OG(offset_exponent)(x, OG_LOG2_E, OG_EXPONENT_BIAS + room);
    real p = OG(exp_near_zero)(OG(exp_remainder)(x, e.n), (real)1 / ((word)1 << room));
    return p * OG(zero_if)(vanishes, OG(from_bits)(e.field));
}

OG_INLINE real OG(exp)(real x) {
    if (OG(known_not_positive)(x)) return OG(decay)(x);
    OG(exponent) e = OG(nearest_power)(x, OG_LOG2_E);
    real p = OG(exp_near_zero)(OG(exp_remainder)(x, e.n), 1);
    return OG(exp_finish)(p, e.field, x, OG_EXP_LOWEST, OG_EXP_HIGHEST);
}

OG_INLINE real OG(exp2)(real x) {
    OG(exponent) e = OG(nearest_power)(x, 1);
    real p = OG(exp_near_zero)((x - e.n) * OG_LN2, 1);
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
