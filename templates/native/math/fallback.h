#include "base.h"
OG_INLINE float og_exp_f32(float x) { return __builtin_expf(x); }
OG_INLINE double og_exp_f64(double x) { return __builtin_exp(x); }
OG_INLINE float og_exp2_f32(float x) { return __builtin_exp2f(x); }
OG_INLINE double og_exp2_f64(double x) { return __builtin_exp2(x); }
OG_INLINE float og_expm1_f32(float x) { return __builtin_expm1f(x); }
OG_INLINE double og_expm1_f64(double x) { return __builtin_expm1(x); }
OG_INLINE float og_log_f32(float x) { return __builtin_logf(x); }
OG_INLINE double og_log_f64(double x) { return __builtin_log(x); }
OG_INLINE float og_log2_f32(float x) { return __builtin_log2f(x); }
OG_INLINE double og_log2_f64(double x) { return __builtin_log2(x); }
OG_INLINE float og_log10_f32(float x) { return __builtin_log10f(x); }
OG_INLINE double og_log10_f64(double x) { return __builtin_log10(x); }
OG_INLINE float og_log1p_f32(float x) { return __builtin_log1pf(x); }
OG_INLINE double og_log1p_f64(double x) { return __builtin_log1p(x); }
OG_INLINE float og_sinh_f32(float x) { return __builtin_sinhf(x); }
OG_INLINE double og_sinh_f64(double x) { return __builtin_sinh(x); }
OG_INLINE float og_cosh_f32(float x) { return __builtin_coshf(x); }
OG_INLINE double og_cosh_f64(double x) { return __builtin_cosh(x); }
OG_INLINE float og_tanh_f32(float x) { return __builtin_tanhf(x); }
OG_INLINE double og_tanh_f64(double x) { return __builtin_tanh(x); }
OG_INLINE float og_asinh_f32(float x) { return __builtin_asinhf(x); }
OG_INLINE double og_asinh_f64(double x) { return __builtin_asinh(x); }
OG_INLINE float og_acosh_f32(float x) { return __builtin_acoshf(x); }
OG_INLINE double og_acosh_f64(double x) { return __builtin_acosh(x); }
OG_INLINE float og_atanh_f32(float x) { return __builtin_atanhf(x); }
OG_INLINE double og_atanh_f64(double x) { return __builtin_atanh(x); }
OG_INLINE float og_erf_f32(float x) { return __builtin_erff(x); }
OG_INLINE double og_erf_f64(double x) { return __builtin_erf(x); }
OG_INLINE float og_erfc_f32(float x) { return __builtin_erfcf(x); }
OG_INLINE double og_erfc_f64(double x) { return __builtin_erfc(x); }
OG_INLINE double og_erfcx_f64(double x) { return (double)(__builtin_expl((long double)x * x) * __builtin_erfcl(x)); }
OG_INLINE float og_erfcx_f32(float x) { return (float)og_erfcx_f64(x); }
OG_INLINE float og_sin_f32(float x) { return __builtin_sinf(x); }
OG_INLINE double og_sin_f64(double x) { return __builtin_sin(x); }
OG_INLINE float og_cos_f32(float x) { return __builtin_cosf(x); }
OG_INLINE double og_cos_f64(double x) { return __builtin_cos(x); }
OG_INLINE float og_tan_f32(float x) { return __builtin_tanf(x); }
OG_INLINE double og_tan_f64(double x) { return __builtin_tan(x); }
OG_INLINE float og_asin_f32(float x) { return __builtin_asinf(x); }
OG_INLINE double og_asin_f64(double x) { return __builtin_asin(x); }
OG_INLINE float og_acos_f32(float x) { return __builtin_acosf(x); }
OG_INLINE double og_acos_f64(double x) { return __builtin_acos(x); }
OG_INLINE float og_atan_f32(float x) { return __builtin_atanf(x); }
OG_INLINE double og_atan_f64(double x) { return __builtin_atan(x); }
OG_INLINE float og_cbrt_f32(float x) { return __builtin_cbrtf(x); }
OG_INLINE double og_cbrt_f64(double x) { return __builtin_cbrt(x); }
OG_INLINE float og_pow_f32(float x, float y) { return __builtin_powf(x, y); }
OG_INLINE double og_pow_f64(double x, double y) { return __builtin_pow(x, y); }
OG_INLINE float og_atan2_f32(float x, float y) { return __builtin_atan2f(x, y); }
OG_INLINE double og_atan2_f64(double x, double y) { return __builtin_atan2(x, y); }
OG_INLINE float og_hypot_f32(float x, float y) { return __builtin_hypotf(x, y); }
OG_INLINE double og_hypot_f64(double x, double y) { return __builtin_hypot(x, y); }
