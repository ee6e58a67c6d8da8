/* The native back end's math library; docs/native-math.md has the error bounds.
 *
 * og_NAME_f32 and og_NAME_f64 are the functions, and og_NAME picks one by the type of its first
 * argument. They need -ffp-contract=off, and -fno-math-errno -fno-trapping-math to vectorise. */
#ifndef OG_MATH_H
#define OG_MATH_H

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

/* Some functions have a short method for usual arguments, and a long or scalar one for the rest.
 * Given a trial, they run the short one alone, and mark the trial failed if that was not enough;
 * the caller then repeats its work without a trial. Usual arguments get the same bits either way.
 * The macros below pass whichever og_on_trial is in scope. */
typedef int *og_trial;
static const og_trial og_on_trial = 0;

/* Whether the long method can be left out. */
OG_INLINE int og_spared(og_trial trial, int unusual) {
    if (trial) *trial |= unusual;
    return trial != 0;
}

#define og_rarely(condition) \
    __extension__({ const int og_holds = (condition); !og_spared(og_on_trial, og_holds) & og_holds; })

#include "math/coefficients.h"

#define OG_WIDTH 64
#include "math/typed.h"
#define OG_WIDTH 32
#include "math/typed.h"

#include "math/polygamma.h"

#include "math/gamma.h"

/* The first argument goes through a variable, so that nested calls expand it once. */
#define OG_PICK(name) _Generic(og_first, float: name##_f32, default: name##_f64)
#define OG_CALL1(name, x) __extension__({ __auto_type og_first = (x); OG_PICK(name)(og_first); })
#define OG_CALL(name, x, ...) \
    __extension__({ __auto_type og_first = (x); OG_PICK(name)(og_first, __VA_ARGS__); })

#define og_abs(x) OG_CALL1(og_abs, x)
#define og_acos(x) OG_CALL1(og_acos, x)
#define og_acosh(x) OG_CALL1(og_acosh, x)
#define og_asin(x) OG_CALL1(og_asin, x)
#define og_asinh(x) OG_CALL1(og_asinh, x)
#define og_atan(x) OG_CALL1(og_atan, x)
#define og_atanh(x) OG_CALL1(og_atanh, x)
#define og_cbrt(x) OG_CALL1(og_cbrt, x)
#define og_ceil(x) OG_CALL1(og_ceil, x)
#define og_cos(x) OG_CALL(og_cos, x, og_on_trial)
#define og_cosh(x) OG_CALL1(og_cosh, x)
#define og_erf(x) OG_CALL1(og_erf, x)
#define og_erfc(x) OG_CALL1(og_erfc, x)
#define og_erfcinv(x) OG_CALL1(og_erfcinv, x)
#define og_erfcx(x) OG_CALL1(og_erfcx, x)
#define og_erfinv(x) OG_CALL1(og_erfinv, x)
#define og_exp(x) OG_CALL1(og_exp, x)
#define og_exp2(x) OG_CALL1(og_exp2, x)
#define og_expm1(x) OG_CALL1(og_expm1, x)
#define og_floor(x) OG_CALL1(og_floor, x)
#define og_gamma(x) OG_CALL1(og_gamma, x)
#define og_lgamma(x) OG_CALL(og_lgamma, x, og_on_trial)
#define og_log(x) OG_CALL1(og_log, x)
#define og_log10(x) OG_CALL1(og_log10, x)
#define og_log1p(x) OG_CALL1(og_log1p, x)
#define og_log2(x) OG_CALL1(og_log2, x)
#define og_round(x) OG_CALL1(og_round, x)
#define og_sign(x) OG_CALL1(og_sign, x)
#define og_sin(x) OG_CALL(og_sin, x, og_on_trial)
#define og_sinh(x) OG_CALL1(og_sinh, x)
#define og_sqrt(x) OG_CALL1(og_sqrt, x)
#define og_tan(x) OG_CALL(og_tan, x, og_on_trial)
#define og_tanh(x) OG_CALL1(og_tanh, x)
#define og_trunc(x) OG_CALL1(og_trunc, x)

#define og_atan2(x, y) OG_CALL(og_atan2, x, y)
#define og_copysign(x, y) OG_CALL(og_copysign, x, y)
#define og_fmod(x, y) OG_CALL(og_fmod, x, y, og_on_trial)
#define og_hypot(x, y) OG_CALL(og_hypot, x, y)
#define og_maximum(x, y) OG_CALL(og_maximum, x, y)
#define og_minimum(x, y) OG_CALL(og_minimum, x, y)
#define og_mod(x, y) OG_CALL(og_mod, x, y, og_on_trial)
#define og_pow(x, y) OG_CALL(og_pow, x, y)
#define og_polygamma(x, n) OG_CALL(og_polygamma, x, n, og_on_trial)
#define og_fma(a, b, c) OG_CALL(og_fma, a, b, c)

#include "math/special.h"
#define og_special_erfinv OG_PICK(og_erfinv)
#define og_special_erfcinv OG_PICK(og_erfcinv)
#define og_special_erfcx_derivative(x, order) \
    ((order) == 1 ? og_erfcx_slope(x) : og_special_erfcx_derivative(x, order))
#define OG_SPECIAL(name, x, ...) \
    __extension__({ __auto_type og_first = (x); \
                    (__typeof__(og_first))og_special_##name(og_first, ##__VA_ARGS__); })

#endif
