/* Bit casts, polynomials, and the functions that are an instruction or two. Part of typed.h. */

#define OG_FRACTION_BITS OG_BY_TYPE(23, 52)
#define OG_EXPONENT_BIAS OG_BY_TYPE(127, 1023)
#define OG_SIGN_BIT ((word)1 << (OG_WIDTH - 1))
#define OG_SMALLEST_NORMAL OG_BY_TYPE(0x1p-126f, 0x1p-1022)
/* Adding this rounds a small number to an integer, and leaves that integer in the low bits. */
#define OG_ROUNDER OG_BY_TYPE(0x1.8p23f, 0x1.8p52)
/* Below this, x^3 is lost against x. */
#define OG_TINY OG_BY_TYPE(0x1p-12f, 0x1p-27)

#define OG_BUILTIN(name) OG_BY_TYPE(__builtin_##name##f, __builtin_##name)

OG_INLINE word OG(bits)(real x) { return (union { real f; word u; }){.f = x}.u; }
OG_INLINE real OG(from_bits)(word u) { return (union { real f; word u; }){.u = u}.f; }

OG_INLINE real OG(abs)(real x) { return OG_BUILTIN(fabs)(x); }
OG_INLINE real OG(sqrt)(real x) { return OG_BUILTIN(sqrt)(x); }
OG_INLINE real OG(floor)(real x) { return OG_BUILTIN(floor)(x); }
OG_INLINE real OG(ceil)(real x) { return OG_BUILTIN(ceil)(x); }
OG_INLINE real OG(trunc)(real x) { return OG_BUILTIN(trunc)(x); }
OG_INLINE real OG(round)(real x) { return OG_BUILTIN(rint)(x); }
OG_INLINE real OG(copysign)(real x, real y) { return OG_BUILTIN(copysign)(x, y); }
OG_INLINE real OG(fma)(real a, real b, real c) { return OG_BUILTIN(fma)(a, b, c); }

OG_INLINE real OG(sign)(real x) {
    real unsigned_result = x == 0 ? 0 : x;
    return OG(abs)(x) > 0 ? OG(copysign)(1, x) : unsigned_result;
}

OG_INLINE real OG(maximum)(real a, real b) {
    real larger = a > b ? a : b;
    return a != a ? a : larger;
}

OG_INLINE real OG(minimum)(real a, real b) {
    real smaller = a < b ? a : b;
    return a != a ? a : smaller;
}

/* Whether x lies strictly between two bounds of one sign, the nearer to zero first. GCC can fail
 * to vectorise two comparisons joined by &, when x comes from a select with a constant. */
OG_INLINE int OG(between)(real x, real low, real high) {
    return OG(bits)(x) - OG(bits)(low) - 1 < OG(bits)(high) - OG(bits)(low) - 1;
}

/* x, negated if the sign bit of y is set. */
OG_INLINE real OG(flip_sign)(real x, real y) {
    return OG(from_bits)(OG(bits)(x) ^ (OG(bits)(y) & OG_SIGN_BIT));
}

/* Unlike a select, this stays where it is written: the compiler does not move it past the
 * arithmetic that it shields. */
OG_INLINE real OG(zero_if)(int condition, real x) {
    return OG(from_bits)(OG(bits)(x) & -(word) !condition);
}

/* Whether the compiler can prove that x is not above 0, as it can for -|t|. The probe is never
 * evaluated, and is constant only if its comparison is known to be false. */
OG_INLINE int OG(known_not_positive)(real x) {
    extern const int og_never_defined;
    real negated = -x;
    return __builtin_constant_p((negated < 0) & og_never_defined);
}

/* Limits the magnitude of x if it has the limit's sign, NaN included. An integer minimum is one
 * instruction; GCC makes two of a float one, and may then run the code after it unclamped. */
OG_INLINE real OG(clamp_positive)(real x, real limit) {
    sword a = (sword)OG(bits)(x), b = (sword)OG(bits)(limit);
    return OG(from_bits)((word)(a < b ? a : b));
}

OG_INLINE real OG(clamp_negative)(real x, real limit) {
    word a = OG(bits)(x), b = OG(bits)(limit);
    return OG(from_bits)(a < b ? a : b);
}

/* a * b + c, rounded once or twice, whichever is faster. */
OG_INLINE real OG(mad)(real a, real b, real c) {
#if OG_HAS_FMA
    return OG(fma)(a, b, c);
#else
    return a * b + c;
#endif
}

/* Horner's rule. A long polynomial runs its upper terms as two chains, to halve their latency. */
OG_INLINE real OG(polynomial)(real t, const real *terms, int count) {
    real sum = terms[--count];
    if (count > 10) {
        real square = t * t, lower = terms[--count];
#pragma GCC unroll 16
        for (; count > 4; count -= 2) {
            sum = OG(mad)(sum, square, terms[count - 1]);
            lower = OG(mad)(lower, square, terms[count - 2]);
        }
        sum = OG(mad)(sum, t, lower);
    }
#pragma GCC unroll 16
    for (; count > 0; count--) sum = OG(mad)(sum, t, terms[count - 1]);
    return sum;
}

#define OG_COUNT(array) ((int)(sizeof(array) / sizeof(*array)))
/* The polynomial that coefficients.h holds under this name. */
#define OG_POLY(name, t) OG(polynomial)(t, OG(name##_terms), OG_COUNT(OG(name##_terms)))
