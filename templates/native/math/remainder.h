/* fmod and mod. Part of typed.h. */

OG_INLINE real OG(fmod)(real x, real y, og_trial trial) {
    /* While whole numbers are exact, the quotient is right or 1 too large, and so r is exact. */
    real a = OG(abs)(x), b = OG(abs)(y), quotient = OG(trunc)(a / b);
    real r = OG(fma)(-quotient, b, a);
    /* The product makes NaN of an infinite divisor. */
    int unusual = !OG_HAS_FMA || !(OG(mad)(b, 0, quotient) < OG_BY_TYPE(0x1p24f, 0x1p53));
    if (!og_spared(trial, unusual) && unusual) return OG_BUILTIN(fmod)(x, y);
    return OG(copysign)(r < 0 ? r + b : r, x);
}

/* The remainder with the divisor's sign, as in Python. */
OG_INLINE real OG(mod)(real x, real y, og_trial trial) {
    real r = OG(fmod)(x, y, trial);
    return OG(copysign)(OG(flip_sign)(r, y) < 0 ? r + y : r, y);
}
