/* Hurwitz's zeta and the polygamma functions, in double. Also compiles as CUDA C++: the includer
 * defines OG_INLINE, OG_INF and OG_NAN. It includes nothing: NVRTC has no standard headers. */
#ifndef OG_MATH_POLYGAMMA_H
#define OG_MATH_POLYGAMMA_H

#ifdef __CUDACC__
#define OG_LIBM(name) name
/* Inlined for each entry of a pack, these take NVRTC seconds. */
#define OG_SCALAR static __device__ __noinline__
#else
#define OG_LIBM(name) __builtin_##name
/* These never vectorise, so inlining them at each call would only slow the compiler. */
#define OG_SCALAR static inline
#endif

/* Euler and Maclaurin's correction to the integral of x^-s from `far` on, over far^-s, as its
 * Taylor coefficients in s up to degree `top`. Its own degree is 15. */
OG_INLINE void og_euler_maclaurin(double far, double s, int top, double *series) {
    /* B(2k) / (2k)! */
    const double bernoulli[] = {1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600, 1.0 / 47900160,
                                -691.0 / 1307674368000.0, 1.0 / 74724249600.0,
                                -3617.0 / 10670622842880000.0};
    const double inverse = 1 / far;
    for (int i = 0; i <= top; i++) series[i] = 0;
    for (int k = 14; k >= 0; k--) {
        if (k % 2 == 0) series[0] += bernoulli[k / 2];
        for (int i = top; i >= 0; i--)
            series[i] = series[i] * ((s + k) * inverse) + (i ? series[i - 1] * inverse : 0);
    }
    series[0] += 0.5;
}

/* The sum of ((q + k) / unit)^-s (-log(q + k))^n over k >= 0, for q > 0. */
OG_SCALAR double og_hurwitz_sum(double q, double s, int n, double unit) {
    double reach = 11 + 2 * s + 2 * n - q, sum = 0;
    /* For a large s the terms die out long before the series would hold. */
    double enough = s > 8 + 2 * n ? q * OG_LIBM(expm1)(45 / s) + 3 : OG_INF;
    int steps = (int)(reach < 0 ? 0 : reach < enough ? reach : enough);
    if (reach < enough) {
        double far = q + steps, series[16], pole = 1 / (s - 1), falling = 1;
        og_euler_maclaurin(far, s, n < 15 ? n : 15, series);
        for (int i = 0; i <= n; i++) {
            double part = falling * (pole + (i < 16 ? series[i] / far : 0));
            sum = i ? part - sum * OG_LIBM(log)(far) : part;
            falling *= n - i;
            pole /= 1 - s;
        }
        sum *= unit * OG_LIBM(pow)(far / unit, 1 - s);
    }
    /* Smallest terms first. */
    for (int k = steps - 1; k >= 0; k--) {
        double term = OG_LIBM(pow)((q + k) / unit, -s);
        sum += n ? term * OG_LIBM(pow)(-OG_LIBM(log)(q + k), (double)n) : term;
    }
    return sum;
}

/* The same with n = 0, for a finite q < 0 between poles and a whole s. The sum over all whole k
 * has period 1, so q moves to t in [-1/2, 1/2]. */
OG_SCALAR double og_hurwitz_reflected(double q, double s, double unit) {
    double t = q - OG_LIBM(rint)(q), a = OG_LIBM(fabs)(t), sum = 0;
    double parity = OG_LIBM(rint)(s / 2) == s / 2 ? 1 : -1, side = t < 0 ? parity : 1;
    if (parity < 0 && a == 0.5) side = 0;
    for (int k = side ? 0 : 2; k < 3; k++) {
        double part = og_hurwitz_sum(k == 0 ? a : k == 1 ? 1 - a : 1 - q, s, 0, unit);
        if (sum - sum != 0) break; /* the nearest pole has overflowed, and decides the sign */
        sum += part * (k == 0 ? side : k == 1 ? side * parity : -parity);
    }
    return sum;
}

/* The n-th derivative of zeta(s, q) by s. */
OG_SCALAR double og_special_zeta_derivative(double q, double s, double n) {
    if (!(s > 0) || !(q > -OG_INF)) return OG_NAN;
    if (q == OG_INF) return s == 1 ? OG_INF : 0;
    if (q > 0) return og_hurwitz_sum(q, s, (int)n, 1);
    if (n == 0 && q == OG_LIBM(rint)(q)) return OG_INF;
    return n == 0 && s == OG_LIBM(rint)(s) && s < OG_INF ? og_hurwitz_reflected(q, s, 1) : OG_NAN;
}

OG_SCALAR double og_special_zeta(double q, double s) { return og_special_zeta_derivative(q, s, 0); }

/* digamma(x) near its positive root r, as (x - r) times the sum of 1 / ((x + k)(r + k)), which
 * does not cancel. */
OG_SCALAR double og_digamma_near_root(double x) {
    const double root = 1.4616321449683622, root_low = 9.549995429965697e-17;
    /* B(2k) / 2k, from the asymptotic series. */
    const double bernoulli[] = {1.0 / 12, -1.0 / 120, 1.0 / 252, -1.0 / 240, 1.0 / 132,
                                -691.0 / 32760};
    double offset = (x - root) - root_low, u = 1 / (x + 16), v = 1 / (root + 16);
    /* slope = (u^2k - v^2k) / (u - v), built up by its recurrence. */
    double slope = u + v, v_power = v * v, series = 0.5;
    for (int k = 0; k < 6; k++) {
        series += bernoulli[k] * slope;
        slope = slope * u * u + v_power * (u + v);
        v_power *= v * v;
    }
    double sum = series * u * v;
    for (int k = 15; k >= 0; k--) sum += 1 / ((x + k) * (root + k));
    return offset * sum + OG_LIBM(log1p)(offset * v);
}

/* digamma(x) for x > 0. */
OG_SCALAR double og_digamma_positive(double x) {
    if (x > 0.5 && x < 8) return og_digamma_near_root(x);
    int steps = x < 12 ? 12 - (int)x : 0;
    double far = x + steps, series;
    og_euler_maclaurin(far, 1, 0, &series);
    double sum = OG_LIBM(log)(far) - series / far;
    for (int k = steps - 1; k >= 0; k--) sum -= 1 / (x + k);
    return sum;
}

OG_SCALAR double og_digamma(double x) {
    const double pi = 3.141592653589793;
    double mirrored = og_digamma_positive(x > 0 ? x : 1 - x);
    if (x > 0) return mirrored;
    double t = x - OG_LIBM(rint)(x), a = OG_LIBM(fabs)(t);
    double whole = a < 0.25 ? pi / OG_LIBM(tan)(pi * a) : pi * OG_LIBM(tan)(pi * (0.5 - a));
    return mirrored - (t < 0 ? -whole : whole);
}

OG_SCALAR double og_special_polygamma(double x, double n) {
    if (!(n >= 0 && n < OG_INF) || n != OG_LIBM(rint)(n) || !(x > -OG_INF)) return OG_NAN;
    double sign = OG_LIBM(rint)(n / 2) == n / 2 ? -1 : 1;
    if (x == 0) return sign > 0 ? OG_INF : -1 / x;
    if (x < 0 && x == OG_LIBM(rint)(x)) return sign > 0 ? OG_INF : OG_NAN;
    if (n == 0) return og_digamma(x);

    double factorial = 1, unit = 1;
    for (int k = 2; k <= n && k <= 170; k++) factorial *= k;
    /* Where n! overflows or the sum underflows, the terms take n! in as unit^(n + 1). */
    if (n > 170 || (n > 1 && n * OG_LIBM(log)(OG_LIBM(fabs)(x)) > 690)) {
        double stirling = (n + 0.5) * OG_LIBM(log)(n) - n + 0.9189385332046728 +
                          (1.0 / 12 - (1.0 / 360 - 1 / (1260 * n * n)) / (n * n)) / n;
        unit = OG_LIBM(exp)((n > 170 ? stirling : OG_LIBM(log)(factorial)) / (n + 1));
        factorial = 1;
    }
    double sum = x > 0 ? og_hurwitz_sum(x, n + 1, 0, unit) : og_hurwitz_reflected(x, n + 1, unit);
    return sign * factorial * sum;
}

#endif
