/* atan, atan2, asin and acos. Part of typed.h. */

#define OG_HALF_PI OG_BY_TYPE(1.57079637f, 1.5707963267948966)
#define OG_HALF_PI_LO OG_BY_TYPE(-4.37113900e-8f, 6.123233995736766e-17)

/* quadrants * pi/2 + factor * angle, where the first term is zero or the larger. */
OG_INLINE real OG(from_axis)(real quadrants, real factor, pair angle) {
    pair head = OG(ordered_sum)(quadrants * OG_HALF_PI, factor * angle.hi);
    return head.hi + OG(mad)(factor, angle.lo, OG(mad)(quadrants, OG_HALF_PI_LO, head.lo));
}

/* For t in [0, 1]. */
OG_INLINE pair OG(atan_near_zero)(real t) {
    real square = t * t;
    return (pair){t, t * square * OG_POLY(atan, square)};
}

OG_INLINE real OG(atan)(real x) {
    real a = OG(abs)(x), inverse = 1 / a;
    pair angle = OG(atan_near_zero)(a > 1 ? inverse : a);
    return OG(copysign)(OG(from_axis)(a > 1 ? 1 : 0, a > 1 ? -1 : 1, angle), x);
}

OG_INLINE real OG(atan2)(real y, real x) {
    real a = OG(abs)(x), b = OG(abs)(y);
    real ratio = (b > a ? a : b) / (b > a ? b : a);
    real diagonal = a == 0 ? 0 : 1; /* stands for 0/0 and inf/inf */
    pair angle = OG(atan_near_zero)(a == b ? diagonal : ratio);
    real side = OG(copysign)(1, x);
    return OG(copysign)(OG(from_axis)(b > a ? 1 : 1 - side, b > a ? -side : side, angle), y);
}

/* asin(a) up to a = 1/2; beyond, acos(a) / 2 = asin(sqrt((1 - a) / 2)). */
OG_INLINE pair OG(asin_reduced)(real a) {
    real square = a > 0.5f ? OG(mad)(a, -0.5f, 0.5f) : a * a;
    pair root = OG(pair_sqrt)((pair){square, 0});
    real t = a > 0.5f ? root.hi : a;
    return (pair){t, OG(mad)(t * square, OG_POLY(asin, square), a > 0.5f ? root.lo : 0)};
}

OG_INLINE real OG(asin)(real x) {
    real a = OG(abs)(x);
    real y = OG(from_axis)(a > 0.5f ? 1 : 0, a > 0.5f ? -2 : 1, OG(asin_reduced)(a));
    return OG(copysign)(y, x);
}

OG_INLINE real OG(acos)(real x) {
    real a = OG(abs)(x), side = OG(copysign)(1, x);
    return OG(from_axis)(a > 0.5f ? 1 - side : 1, a > 0.5f ? 2 * side : -side, OG(asin_reduced)(a));
}
