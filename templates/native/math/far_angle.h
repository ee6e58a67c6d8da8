/* Reduces an angle of any size, by multiplying it with those digits of 1/pi that do not just add
 * whole turns, after Payne and Hanek. Selects pick the digits, because gathers are slow or missing.
 * Part of trig.h. */

#if OG_WIDTH == 32

/* A double has room for the product. */
OG_INLINE og_angle_f32 og_far_angle_f32(float angle) {
    const double *windows = og_half_turn_windows, rounder = 0x1.8p52;
    double a = angle, hi = windows[0], lo = windows[1];
    hi = a >= 0x1p51 ? windows[2] : hi, lo = a >= 0x1p51 ? windows[3] : lo;
    hi = a >= 0x1p77 ? windows[4] : hi, lo = a >= 0x1p77 ? windows[5] : lo;
    hi = a >= 0x1p103 ? windows[6] : hi, lo = a >= 0x1p103 ? windows[7] : lo;
    double whole = og_fused_f64(a, hi, rounder), head = og_fused_f64(a, hi, rounder - whole);
    double halves = og_mad_f64(a, lo, head) + rounder / 2;
    double r = og_fused_f64(a, lo, head - (halves - rounder / 2)) * 3.141592653589793;
    uint32_t quadrant = (uint32_t)(2 * og_bits_f64(whole) + og_bits_f64(halves));
    return (og_angle_f32){{(float)r, (float)(r - (float)r)}, quadrant};
}

#else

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

OG_INLINE og_angle_f64 og_far_angle_f64(double a) {
    double digits[OG_COUNT(og_turn_digits)];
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
    return (og_angle_f64){og_ordered_sum_f64(r.hi, r.lo), og_bits_f64(shifted)};
}

#endif
