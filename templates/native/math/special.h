/* The rarer special functions, in double. Follows polygamma.h, and like it also compiles as CUDA
 * C++. The includer defines og_erfcx, and OG_SPECIAL(name, x, ...), which calls og_special_name
 * and rounds to the type of x. opgen/runtime/special*.py has the same methods in NumPy. */
#ifndef OG_MATH_SPECIAL_H
#define OG_MATH_SPECIAL_H

#define OG_HALF_ROOT_PI 0.886226925452758

/* The derivatives of erfcx obey f[k + 1] = 2x f[k] + 2k f[k - 1]. That cancels for x > 0, so there
 * it runs backwards, as a continued fraction for the ratios -f[k] / f[k - 1]. */
OG_SCALAR double og_special_erfcx_derivative(double x, double order) {
    int n = (int)order;
    double value = og_erfcx(x);
    if (x > 0.625) {
        int depth = n + 6 + (int)((22 + 6 * n + 110 / x) / x);
        double ratio = 2 * depth / (x + OG_LIBM(sqrt)(x * x + 2 * depth + 1));
        for (int k = depth - 1; k > 0; k--) {
            ratio = k / (x + ratio / 2);
            if (k <= n) value *= -ratio;
        }
        return value;
    }
    double source = -1 / OG_HALF_ROOT_PI;
    for (int k = 1; k <= n; k++) {
        double next = OG_LIBM(fma)(2 * x, value, source);
        source = 2 * k * value;
        value = next;
    }
    return value;
}

/* The n-th derivative of exp(-x) I(x), for x >= 0 and the Bessel function I of order nu, 0 or 1. */
OG_SCALAR double og_scaled_bessel(int nu, double x, int n) {
    const double pi = 3.141592653589793;
    double sum = 0;
    if (!(x >= 0)) return OG_NAN;
    if (x >= 20 + 3 * n) { /* the asymptotic series, differentiated term by term */
        for (int k = 8 + n + (int)((700 + 100 * n) / x); k > 0; k--) {
            double h = k - 0.5;
            sum = (1 + sum) * ((h * h - nu) * (h + n) / (2 * h * k) / x);
        }
        sum = (0.3989422804014327 + 0.3989422804014327 * sum) / OG_LIBM(sqrt)(x);
        for (int k = 0; k < n; k++) sum *= -(k + 0.5) / x;
        return sum;
    }
    /* With u = 1 - cos t, the function is the mean over t of exp(-xu), times x sin^2 t if nu is 1.
     * The midpoint rule converges faster than geometrically on that. */
    int nodes = 5 + n + (int)(4.4 * OG_LIBM(sqrt)(x));
    double lost = 0;
    for (int k = nodes - 1; k >= 0; k--) {
        double half = OG_LIBM(sin)(pi * (k + 0.5) / (2 * nodes)), u = 2 * half * half;
        double term = OG_LIBM(exp)(-x * u) * (nu ? (2 - u) * (x * u - n) : 1);
        for (int i = 0; i < n; i++) term *= -u;
        double next = sum + term;
        lost += term - (next - sum);
        sum = next;
    }
    return (sum + lost) / nodes;
}

OG_SCALAR double og_special_i0e_derivative(double x, double order) {
    return og_scaled_bessel(0, x, (int)order);
}

OG_SCALAR double og_special_i1e_derivative(double x, double order) {
    return og_scaled_bessel(1, x, (int)order);
}

OG_SCALAR double og_special_i0_derivative(double x, double order) {
    int n = (int)order, odd = n % 2;
    double a = OG_LIBM(fabs)(x), sum = 0, factor = 1;
    if (a < 20 + 3 * n) { /* the power series, whose terms are all positive */
        for (int k = 11 + (int)(1.25 * a); k > 0; k--) {
            double power = 2 * k + odd, whole = power + n;
            sum = (1 + sum) * (a * a * ((whole - 1) / (whole * power * (power - 1))));
        }
        for (int k = 1; k < n + odd; k += 2) factor *= k / (k + 1.0);
        return (factor + factor * sum) * (odd ? x : 1);
    }
    if (a > 800) return odd ? x * OG_INF : OG_INF;
    for (int k = 0; k <= n; k++) {
        sum += factor * og_scaled_bessel(0, a, k);
        factor = factor * (n - k) / (k + 1);
    }
    double root = OG_LIBM(exp)(a / 2);
    return (odd && x < 0 ? -root : root) * sum * root;
}

#endif
