/* Bit casts, multiply-add, and the functions that are one or two instructions. */
#ifndef OG_MATH_BASE_H
#define OG_MATH_BASE_H

#include <stdint.h>

#ifndef OG_INLINE
#define OG_INLINE static inline __attribute__((always_inline))
#endif

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMA)
#define OG_HAS_FMA 1
#else
#define OG_HAS_FMA 0
#endif

#define OG_INF __builtin_inff()
#define OG_NAN __builtin_nanf("")

/* Defines, for one float type T with libm suffix LIBM, what reads the same in both. */
#define OG_DEFINE_BASE(T, S, LIBM, UINT)                                                          \
    OG_INLINE UINT og_bits_##S(T x) { return (union { T f; UINT u; }){.f = x}.u; }                \
    OG_INLINE T og_from_bits_##S(UINT u) { return (union { T f; UINT u; }){.u = u}.f; }           \
    OG_INLINE T og_abs_##S(T x) { return __builtin_fabs##LIBM(x); }                               \
    OG_INLINE T og_sqrt_##S(T x) { return __builtin_sqrt##LIBM(x); }                              \
    OG_INLINE T og_floor_##S(T x) { return __builtin_floor##LIBM(x); }                            \
    OG_INLINE T og_ceil_##S(T x) { return __builtin_ceil##LIBM(x); }                              \
    OG_INLINE T og_trunc_##S(T x) { return __builtin_trunc##LIBM(x); }                            \
    OG_INLINE T og_round_##S(T x) { return __builtin_rint##LIBM(x); }                             \
    OG_INLINE T og_copysign_##S(T x, T y) { return __builtin_copysign##LIBM(x, y); }              \
    OG_INLINE T og_fma_##S(T a, T b, T c) { return __builtin_fma##LIBM(a, b, c); }                \
    OG_INLINE T og_sign_##S(T x) { return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x; }              \
    OG_INLINE T og_maximum_##S(T a, T b) { T m = a > b ? a : b; return a != a ? a : m; }          \
    OG_INLINE T og_minimum_##S(T a, T b) { T m = a < b ? a : b; return a != a ? a : m; }

OG_DEFINE_BASE(float, f32, f, uint32_t)
OG_DEFINE_BASE(double, f64, , uint64_t)

#endif
