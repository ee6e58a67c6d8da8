/* The polygamma functions, computed in double. Also compiles as CUDA C++: the includer defines
 * OG_INLINE. It includes nothing, because NVRTC has no standard headers. */
#ifndef OG_MATH_POLYGAMMA_H
#define OG_MATH_POLYGAMMA_H

#ifdef __CUDACC__
#define OG_LIBM(name) name
#else
#define OG_LIBM(name) __builtin_##name
#endif

/* The sum of (x + k)^-(n + 1) over k >= 0, for x > 0; at n = 0 its finite part, -digamma(x). */
OG_INLINE double og_hurwitz_sum(double x, int n) {
    /* B(2k) / (2k)!, for the Euler-Maclaurin tail. */
    const double bernoulli[] = {1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600, 1.0 / 47900160,
                                -691.0 / 1307674368000.0, 1.0 / 74724249600.0,
                                -3617.0 / 10670622842880000.0};
    int steps = x < 12 + 2 * n ? 12 + 2 * n - (int)x : 0;
    double far = x + steps, inverse_square = 1 / (far * far), series = 0;
    for (int k = 7; k >= 0; k--)
        series = bernoulli[k] + series * inverse_square * (n + 2 * k + 2) * (n + 2 * k + 3);
    series = (0.5 + (n + 1) * series / far) / far;
    double sum = n ? OG_LIBM(pow)(far, (double)-n) * (1.0 / n + series)
                   : series - OG_LIBM(log)(far);
    /* Smallest terms first. */
    for (int k = steps - 1; k >= 0; k--)
        sum += n ? OG_LIBM(pow)(x + k, -1.0 - n) : 1 / (x + k);
    return sum;
}

/* digamma(x) near its positive root r, as (x - r) times the sum of 1 / ((x + k)(r + k)), which
 * does not cancel. */
OG_INLINE double og_digamma_near_root(double x) {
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

OG_INLINE double og_polygamma_f64(double x, double order) {
    const double pi = 3.141592653589793;
    int n = (int)order;
    double factor = -1; /* (-1)^(n + 1) n! */
    for (int k = 1; k <= n; k++) factor *= -k;
    if (x != x) return x;
    if (n == 0 && x > 0.5 && x < 8) return og_digamma_near_root(x);
    if (x > 0) return factor * og_hurwitz_sum(x, n);
    if (x == 0) return factor * OG_LIBM(pow)(x, -1.0 - n);

    /* Reflection: the sum over all whole k has period 1, so move x to t in [-1/2, 1/2]. */
    double t = x - OG_LIBM(rint)(x), a = OG_LIBM(fabs)(t), whole;
    if (t != t) return t;
    if (t == 0) return n % 2 ? 1 / a : t / t; /* a pole has a sign only at odd n */
    if (n == 0)
        whole = a < 0.25 ? pi / OG_LIBM(tan)(pi * a) : pi * OG_LIBM(tan)(pi * (0.5 - a));
    else
        whole = og_hurwitz_sum(a, n) + (n % 2 ? 1 : -1) * og_hurwitz_sum(1 - a, n);
    double mirrored = og_hurwitz_sum(1 - x, n);
    return factor * (n % 2 ? whole - mirrored : (t < 0 ? -whole : whole) + mirrored);
}

OG_INLINE float og_polygamma_f32(float x, float order) { return (float)og_polygamma_f64(x, order); }

#endif
