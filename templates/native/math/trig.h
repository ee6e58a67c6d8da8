/* sin, cos and tan. Every argument, however large, takes the same path: it is multiplied by those
 * digits of 1/pi that do not just add whole turns, as in Payne and Hanek's reduction. Selects pick
 * the digits, because gathers are slow or missing. */
#ifndef OG_MATH_TRIG_H
#define OG_MATH_TRIG_H

#define OG_POLY_F64(name, t) \
    og_polynomial_f64(t, og_##name##_terms_f64, OG_COUNT(og_##name##_terms_f64))

/* float: computed in double, which has room for the product. */

/* |x| = pi (n + fraction), with |fraction| < 0.57; parity is the sign bit if n is odd. */
typedef struct {
    double fraction, parity;
} og_half_turns;

OG_INLINE og_half_turns og_reduce_angle_f32(float x) {
    const double *windows = og_half_turn_windows, rounder = 0x1.8p52;
    double a = og_abs_f32(x), hi = windows[0], lo = windows[1];
    hi = a >= 0x1p51 ? windows[2] : hi, lo = a >= 0x1p51 ? windows[3] : lo;
    hi = a >= 0x1p77 ? windows[4] : hi, lo = a >= 0x1p77 ? windows[5] : lo;
    hi = a >= 0x1p103 ? windows[6] : hi, lo = a >= 0x1p103 ? windows[7] : lo;
    double shifted = og_fused_f64(a, hi, rounder);
    double fraction = og_fused_f64(a, lo, og_fused_f64(a, hi, rounder - shifted));
    return (og_half_turns){fraction, og_from_bits_f64(og_bits_f64(shifted) << 63)};
}

OG_INLINE double og_sinpi_rough(double t) { return t * OG_POLY_F64(sinpi, t * t); }
OG_INLINE double og_cospi_rough(double t) { return og_sinpi_rough(0.5 - og_abs_f64(t)); }

OG_INLINE float og_sin_f32(float x) {
    og_half_turns angle = og_reduce_angle_f32(x);
    double y = og_flip_sign_f64(og_sinpi_rough(angle.fraction), angle.parity);
    return og_flip_sign_f32((float)y, x);
}

OG_INLINE float og_cos_f32(float x) {
    og_half_turns angle = og_reduce_angle_f32(x);
    return (float)og_flip_sign_f64(og_cospi_rough(angle.fraction), angle.parity);
}

OG_INLINE float og_tan_f32(float x) {
    double fraction = og_reduce_angle_f32(x).fraction;
    return og_flip_sign_f32((float)(og_sinpi_rough(fraction) / og_cospi_rough(fraction)), x);
}

/* double */

/* |x| = quadrant pi/2 + r; sin and cos are those of r, and only quadrant's low bits count. */
typedef struct {
    og_pair_f64 sin, cos;
    uint64_t quadrant;
} og_quarter_turns;

OG_INLINE double og_drop_turns(double turns) { return turns - og_round_f64(turns); }

/* Exact here, because the sum so far is always a multiple of the term's last place. */
OG_INLINE og_pair_f64 og_accumulate(og_pair_f64 total, double term) {
    og_pair_f64 sum = og_ordered_sum_f64(total.hi, term);
    return (og_pair_f64){sum.hi, total.lo + sum.lo};
}

/* If a is so large that the first `count` digits only add whole turns, drops them, leaving `kept`,
 * and rescales a to match; scale is 2^(-50 count). */
OG_INLINE double og_skip_digits(double a, double *digits, int count, int kept, double scale) {
    int skip = a >= 0x1p52 / scale;
#pragma GCC unroll 14
    for (int i = 0; i < kept; i++) {
        double stays = digits[i], moves = digits[i + count];
        digits[i] = skip ? moves : stays;
    }
    return skip ? a * scale : a;
}

OG_INLINE og_quarter_turns og_reduce_angle_f64(double x) {
    double a = og_abs_f64(x), digits[OG_COUNT(og_turn_digits)];
#pragma GCC unroll 24
    for (int i = 0; i < OG_COUNT(digits); i++) digits[i] = og_turn_digits[i];
    a = og_skip_digits(a, digits, 10, 14, 0x1p-500);
    a = og_skip_digits(a, digits, 5, 9, 0x1p-250);
    a = og_skip_digits(a, digits, 2, 7, 0x1p-100);
    a = og_skip_digits(a, digits, 1, 6, 0x1p-50);
    a = og_skip_digits(a, digits, 1, 5, 0x1p-50);

    /* Five digits, because a double can lie within 2^-61 of a multiple of pi/2. */
    og_pair_f64 first = og_exact_product_f64(a * 0x1p-50, digits[0]);
    og_pair_f64 second = og_exact_product_f64(a * 0x1p-100, digits[1]);
    og_pair_f64 third = og_exact_product_f64(a * 0x1p-150, digits[2]);
    og_pair_f64 fourth = og_exact_product_f64(a * 0x1p-200, digits[3]);
    first = (og_pair_f64){og_drop_turns(first.hi), og_drop_turns(first.lo)};
    second.hi = og_drop_turns(second.hi);

    /* The quadrant comes off first, so that what cancels does so before anything is rounded. */
    double rough = (first.hi + first.lo) + (second.hi + second.lo) + third.hi;
    double shifted = rough + 0x1.8p50;
    og_pair_f64 turns = og_ordered_sum_f64(first.hi - (shifted - 0x1.8p50), first.lo);
    turns = og_accumulate(og_accumulate(turns, second.hi), second.lo);
    turns = og_accumulate(og_accumulate(turns, third.hi), third.lo);
    turns = og_accumulate(turns, fourth.hi);
    turns.lo += og_mad_f64(a * 0x1p-250, digits[4], fourth.lo);
    turns = og_exact_sum_f64(turns.hi, turns.lo);

    const double two_pi = 6.283185307179586, two_pi_lo = 2.4492935982947064e-16;
    og_pair_f64 r = og_exact_product_f64(turns.hi, two_pi);
    r.lo = og_mad_f64(turns.hi, two_pi_lo, og_mad_f64(turns.lo, two_pi, r.lo));
    double square = r.hi * r.hi;
    og_pair_f64 cos = og_ordered_sum_f64(1, -0.5 * square);
    og_pair_f64 sin = {r.hi, og_mad_f64(r.hi * square, OG_POLY_F64(sin, square), r.lo * cos.hi)};
    cos.lo = og_mad_f64(square * square, OG_POLY_F64(cos, square), og_mad_f64(-r.hi, r.lo, cos.lo));
    return (og_quarter_turns){sin, cos, og_bits_f64(shifted)};
}

/* Takes a if the quadrant is odd, else b. */
OG_INLINE double og_if_odd(uint64_t quadrant, double a, double b) {
    uint64_t odd = -(quadrant & 1);
    return og_from_bits_f64((og_bits_f64(a) & odd) | (og_bits_f64(b) & ~odd));
}

OG_INLINE double og_sin_in_quadrant(og_quarter_turns angle, uint64_t quadrant) {
    double y = og_if_odd(quadrant, angle.cos.hi + angle.cos.lo, angle.sin.hi + angle.sin.lo);
    return og_flip_sign_f64(y, og_from_bits_f64(quadrant << 62));
}

OG_INLINE double og_sin_f64(double x) {
    og_quarter_turns angle = og_reduce_angle_f64(x);
    double y = og_flip_sign_f64(og_sin_in_quadrant(angle, angle.quadrant), x);
    return og_abs_f64(x) < 0x1p-27 ? x : y;
}

OG_INLINE double og_cos_f64(double x) {
    og_quarter_turns angle = og_reduce_angle_f64(x);
    return og_sin_in_quadrant(angle, angle.quadrant + 1);
}

OG_INLINE double og_tan_f64(double x) {
    og_quarter_turns angle = og_reduce_angle_f64(x);
    uint64_t q = angle.quadrant;
    og_pair_f64 sin = og_ordered_sum_f64(angle.sin.hi, angle.sin.lo);
    og_pair_f64 cos = og_ordered_sum_f64(angle.cos.hi, angle.cos.lo);
    og_pair_f64 above = {og_if_odd(q, -cos.hi, sin.hi), og_if_odd(q, -cos.lo, sin.lo)};
    og_pair_f64 below = {og_if_odd(q, sin.hi, cos.hi), og_if_odd(q, sin.lo, cos.lo)};
    og_pair_f64 ratio = og_pair_divide_f64(above, below);
    double y = og_flip_sign_f64(ratio.hi + ratio.lo, x);
    return og_abs_f64(x) < 0x1p-27 ? x : y;
}

#endif
