/* Follows native/math/special.h, which both back ends share. */

template <typename V> OG_INLINE V og_rounded_like(V, double value) { return (V)value; }
#define OG_SPECIAL_FIRST(x, ...) (x)
#define OG_SPECIAL(name, ...) \
    og_rounded_like(OG_SPECIAL_FIRST(__VA_ARGS__, 0), og_special_##name(__VA_ARGS__))

/* The y >= 0 with erf(y) = x and erfc(y) = rest. Only the smaller of the two need be exact. */
OG_SCALAR double og_inverse_erf(double x, double rest) {
    if (!(rest > 0)) return rest == 0 ? OG_INF : OG_NAN;
    if (x < 1e-9) return x * OG_HALF_ROOT_PI;
    /* Winitzki's approximation has three digits, and each of Halley's steps triples that. */
    double w = x < 0.5 ? -OG_LIBM(log1p)(-x * x) : -OG_LIBM(log)(rest * (1 + x));
    double b = 4.33 - w / 2, root = OG_LIBM(sqrt)(b * b + w / 0.147);
    double y = OG_LIBM(sqrt)(b > 0 ? w / 0.147 / (root + b) : root - b);
    for (int k = 0; k < 2; k++) {
        if (y < 3) {
            double excess = x < 0.5 ? OG_LIBM(erf)(y) - x : rest - OG_LIBM(erfc)(y);
            double step = excess * OG_HALF_ROOT_PI * OG_LIBM(exp)(y * y);
            y -= step / (1 + y * step);
        } else { /* on the logarithm, which is nearly a parabola and never subnormal */
            double scaled = og_erfcx(y), run = OG_HALF_ROOT_PI * scaled;
            double step = (OG_LIBM(fma)(y, y, OG_LIBM(log)(rest)) - OG_LIBM(log)(scaled)) * run;
            y -= step / (1 + (y - 0.5 / run) * step);
        }
    }
    return y;
}

OG_SCALAR double og_special_erfinv(double x) {
    double a = OG_LIBM(fabs)(x);
    return OG_LIBM(copysign)(og_inverse_erf(a, 1 - a), x);
}

OG_SCALAR double og_special_erfcinv(double x) {
    return OG_LIBM(copysign)(og_inverse_erf(OG_LIBM(fabs)(1 - x), x < 1 ? x : 2 - x), 1 - x);
}
