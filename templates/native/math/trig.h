/* sin, cos and tan. Part of typed.h. */

/* quadrant pi/2 + r, where only the two lowest bits of quadrant count. */
typedef struct {
    pair r;
    word quadrant;
} OG(angle);

#include "far_angle.h"

/* Reduces a >= 0. Up to a limit, three parts of pi/2 do; r.lo is only computed if `precise`. */
OG_INLINE OG(angle) OG(reduce_angle)(real a, int precise, og_trial trial) {
    const real limit = OG_BY_TYPE(0x1p18f, 0x1p40);
    const real half_pi_last = OG_BY_TYPE(-1.71512451e-15f, -1.4973849048591698e-33);
    real shifted = OG(mad)(a, OG_BY_TYPE(0.636619772f, 0.6366197723675814), OG_ROUNDER);
    real n = shifted - OG_ROUNDER, head = OG(fused)(n, -OG_HALF_PI, a);
    pair r = {OG(mad)(n, -half_pi_last, OG(fused)(n, -OG_HALF_PI_LO, head)), 0};
    if (precise) {
        pair second = OG(exact_product)(n, -OG_HALF_PI_LO), sum = OG(ordered_sum)(head, second.hi);
        r = OG(ordered_sum)(sum.hi, sum.lo + OG(mad)(n, -half_pi_last, second.lo));
    }
    if (og_spared(trial, a > limit)) return (OG(angle)){r, OG(bits)(shifted)};
    OG(angle) far = OG(far_angle)(a);
    r = (pair){a > limit ? far.r.hi : r.hi, a > limit ? far.r.lo : r.lo};
    return (OG(angle)){r, a > limit ? far.quadrant : OG(bits)(shifted)};
}

/* For |r| up to pi/4 and a little beyond. */
OG_INLINE real OG(sin_near_zero)(real r) { return OG(mad)(r * (r * r), OG_POLY(sin, r * r), r); }

OG_INLINE real OG(cos_near_zero)(real r) {
    return OG(mad)(OG(mad)(OG_POLY(cos, r * r), r * r, -0.5f), r * r, 1);
}

OG_INLINE real OG(if_odd)(word quadrant, real odd, real even) { return quadrant & 1 ? odd : even; }

OG_INLINE real OG(sin)(real x, og_trial trial) {
    OG(angle) angle = OG(reduce_angle)(OG(abs)(x), 0, trial);
    real r = angle.r.hi, y = OG(if_odd)(angle.quadrant, OG(cos_near_zero)(r), OG(sin_near_zero)(r));
    return OG(flip_sign)(y, OG(from_bits)(angle.quadrant << (OG_WIDTH - 2) ^ OG(bits)(x)));
}

OG_INLINE real OG(cos)(real x, og_trial trial) {
    OG(angle) angle = OG(reduce_angle)(OG(abs)(x), 0, trial);
    real r = angle.r.hi, y = OG(if_odd)(angle.quadrant, OG(sin_near_zero)(r), OG(cos_near_zero)(r));
    return OG(flip_sign)(y, OG(from_bits)((angle.quadrant + 1) << (OG_WIDTH - 2)));
}

OG_INLINE real OG(tan)(real x, og_trial trial) {
    OG(angle) angle = OG(reduce_angle)(OG(abs)(x), 1, trial);
    pair r = angle.r;
    real square = r.hi * r.hi;
    pair cos = OG(ordered_sum)(1, -0.5f * square);
    real sin_tail = OG(mad)(r.hi * square, OG_POLY(sin, square), r.lo * cos.hi);
    real cos_tail = OG(mad)(square * square, OG_POLY(cos, square), OG(mad)(-r.hi, r.lo, cos.lo));
    pair sin = OG(ordered_sum)(r.hi, sin_tail);
    cos = OG(ordered_sum)(cos.hi, cos_tail);
    word q = angle.quadrant;
    pair above = {OG(if_odd)(q, cos.hi, sin.hi), OG(if_odd)(q, cos.lo, sin.lo)};
    pair below = {OG(if_odd)(q, sin.hi, cos.hi), OG(if_odd)(q, sin.lo, cos.lo)};
    pair ratio = OG(pair_divide)(above, below);
    return OG(flip_sign)(ratio.hi + ratio.lo, OG(from_bits)(q << (OG_WIDTH - 1) ^ OG(bits)(x)));
}
