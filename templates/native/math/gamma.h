/* gamma, lgamma and polygamma, computed in double. Positive normal arguments of lgamma, digamma and
 * trigamma take a polynomial below 8 and an asymptotic form above; the rest is scalar code. */
#ifndef OG_MATH_GAMMA_H
#define OG_MATH_GAMMA_H

#define OG_POLY_F64(name, t) \
    og_polynomial_f64(t, og_##name##_terms_f64, OG_COUNT(og_##name##_terms_f64))

OG_INLINE int og_positive_normal(double x) { return og_between_f64(x, 0x1p-1022, OG_INF); }

OG_INLINE double og_gamma_f64(double x) { return __builtin_tgamma(x); }
OG_INLINE float og_gamma_f32(float x) { return (float)__builtin_tgamma(x); }

/* Strict C11 hides this form; plain lgamma writes the global signgam, which threads would share. */
double lgamma_r(double x, int *sign);

OG_INLINE double og_lgamma_f64(double x, og_trial trial) {
    int sign, unusual = !og_positive_normal(x);
    if (!og_spared(trial, unusual) && unusual) return lgamma_r(x, &sign);
    const double ln2 = 0.6931471805599453, half_log_two_pi_less_half = 0.41893853320467274;
    og_split_f64 s = og_split_bits_f64(og_bits_f64(x));
    double log_fraction = og_mad_f64(s.f * OG_POLY_F64(log, s.f), s.f, s.f);

    /* lgamma(1 + p) has its roots as factors. Below 1/2, lgamma(x) = lgamma(1 + x) - log(x). */
    double p = x < 0.5 ? x : x - 1, t = (x < 8 ? p - 1 : 1) / (x < 8 ? p + 3 : x);
    double near = og_mad_f64(og_fused_f64(p, p, -p), OG_POLY_F64(lgamma, t),
                             og_zero_if_f64(x >= 0.5, og_mad_f64(s.k, -ln2, -log_fraction)));

    double log_less_one = og_fused_f64(s.k, ln2, -1) + log_fraction;
    double series = og_mad_f64(t, OG_POLY_F64(lgamma_far, t * t), half_log_two_pi_less_half);
    return x < 8 ? near : og_mad_f64(x - 0.5, log_less_one, series);
}

OG_INLINE float og_lgamma_f32(float x, og_trial trial) { return (float)og_lgamma_f64(x, trial); }

OG_INLINE double og_polygamma_f64(double x, double order, og_trial trial) {
    int unusual = !og_positive_normal(order * (order - 1) == 0 ? x : 0);
    if (!og_spared(trial, unusual) && unusual) return og_special_polygamma(x, order);
    const double root = 1.4616321449683622, root_low = 9.549995429965697e-17;
    double u = (x - 2) / (x + 4), inverse = 1 / x, square = inverse * inverse;

    double digamma = ((x - root) - root_low) * OG_POLY_F64(digamma, u) * inverse;
    double series = og_mad_f64(OG_POLY_F64(digamma_far, square), inverse, -0.5);
    digamma = x < 8 ? digamma : og_mad_f64(series, inverse, og_log_of_normal_f64(x));

    double trigamma = OG_POLY_F64(trigamma, u) * square;
    series = og_mad_f64(OG_POLY_F64(trigamma_far, square), inverse, 0.5);
    trigamma = x < 8 ? trigamma : og_mad_f64(series, square, inverse);
    return order == 0 ? digamma : trigamma;
}

OG_INLINE float og_polygamma_f32(float x, float order, og_trial trial) {
    return (float)og_polygamma_f64(x, order, trial);
}

#endif
