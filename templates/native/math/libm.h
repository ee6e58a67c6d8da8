/* The functions that call the C library. A loop that holds one of them does not vectorise. */
#ifndef OG_MATH_LIBM_H
#define OG_MATH_LIBM_H

/* Strict C11 hides this form; plain lgamma writes the global signgam, which threads would share. */
double lgamma_r(double x, int *sign);

OG_INLINE double og_lgamma_f64(double x) {
    int sign;
    return lgamma_r(x, &sign);
}
OG_INLINE float og_lgamma_f32(float x) { return (float)og_lgamma_f64(x); }

OG_INLINE double og_gamma_f64(double x) { return __builtin_tgamma(x); }
OG_INLINE float og_gamma_f32(float x) { return (float)__builtin_tgamma(x); }

OG_INLINE double og_fmod_f64(double x, double y) { return __builtin_fmod(x, y); }
OG_INLINE float og_fmod_f32(float x, float y) { return __builtin_fmodf(x, y); }

/* The remainder with the divisor's sign, as in Python. */
OG_INLINE double og_mod_f64(double x, double y) {
    double r = og_fmod_f64(x, y);
    return r == 0 ? og_copysign_f64(0, y) : (r < 0) != (y < 0) ? r + y : r;
}
OG_INLINE float og_mod_f32(float x, float y) {
    float r = og_fmod_f32(x, y);
    return r == 0 ? og_copysign_f32(0, y) : (r < 0) != (y < 0) ? r + y : r;
}

#endif
