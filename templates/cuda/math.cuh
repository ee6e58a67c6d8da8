/* What a scalar body may use. NVRTC has no standard headers, so this includes none. */

/* Warnings about what a kernel leaves unused would bury its errors. */
#pragma nv_diag_suppress 177, 550

typedef long long og_int;

#define OG_INLINE static __device__ __forceinline__
#define OG_INF __int_as_float(0x7f800000)
#define OG_NAN __int_as_float(0x7fc00000)

template <typename A, typename B> OG_INLINE auto og_where(bool condition, A a, B b) {
    return condition ? a : b;
}

OG_INLINE bool og_rarely(bool condition) { return condition; }

/* A product in which a cotangent of 0 wins, even against inf and NaN. */
template <typename A, typename B> OG_INLINE auto og_gate(A seed, B slope) {
    return og_where(seed == (A)0, (decltype(seed * slope))0, seed * slope);
}

#define OG_UNARY(name, libm)                                 \
    OG_INLINE float og_##name(float x) { return libm##f(x); } \
    OG_INLINE double og_##name(double x) { return libm(x); }
#define OG_BINARY(name)                                                  \
    OG_INLINE float og_##name(float a, float b) { return name##f(a, b); } \
    OG_INLINE double og_##name(double a, double b) { return name(a, b); }

OG_UNARY(exp, exp)
OG_UNARY(exp2, exp2)
OG_UNARY(expm1, expm1)
OG_UNARY(log, log)
OG_UNARY(log1p, log1p)
OG_UNARY(log2, log2)
OG_UNARY(log10, log10)
OG_UNARY(sqrt, sqrt)
OG_UNARY(cbrt, cbrt)
OG_UNARY(sin, sin)
OG_UNARY(cos, cos)
OG_UNARY(tan, tan)
OG_UNARY(asin, asin)
OG_UNARY(acos, acos)
OG_UNARY(atan, atan)
OG_UNARY(sinh, sinh)
OG_UNARY(cosh, cosh)
OG_UNARY(tanh, tanh)
OG_UNARY(asinh, asinh)
OG_UNARY(acosh, acosh)
OG_UNARY(atanh, atanh)
OG_UNARY(erf, erf)
OG_UNARY(erfc, erfc)
OG_UNARY(erfcx, erfcx)
OG_UNARY(gamma, tgamma)
OG_UNARY(lgamma, lgamma)
OG_UNARY(abs, fabs)
OG_UNARY(floor, floor)
OG_UNARY(ceil, ceil)
OG_UNARY(trunc, trunc)
OG_UNARY(round, rint)
OG_BINARY(pow)
OG_BINARY(hypot)
OG_BINARY(atan2)
OG_BINARY(copysign)
OG_BINARY(fmod)

OG_INLINE float og_fma(float a, float b, float c) { return fmaf(a, b, c); }
OG_INLINE double og_fma(double a, double b, double c) { return fma(a, b, c); }

/* Not fmax and fmin, which drop a NaN. */
template <typename V> OG_INLINE V og_maximum(V a, V b) { return a > b || a != a ? a : b; }
template <typename V> OG_INLINE V og_minimum(V a, V b) { return a < b || a != a ? a : b; }

template <typename V> OG_INLINE V og_sign(V x) {
    return x > (V)0 ? (V)1 : x < (V)0 ? (V)-1 : x == (V)0 ? (V)0 : x;
}

/* The remainder with the sign of the divisor, as in Python. */
template <typename V> OG_INLINE V og_mod(V a, V b) {
    const V rest = og_fmod(a, b);
    if (rest == (V)0) return og_copysign((V)0, b);
    return (rest < (V)0) != (b < (V)0) ? rest + b : rest;
}
