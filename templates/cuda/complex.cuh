/* The holomorphic functions of CuPy's complex type. Follows loops.cuh.
 * opgen/runtime/cuda/headers.py lists them. */

#ifdef __CUDACC__
#include <cupy/complex.cuh>
#endif

#define OG_COMPLEX(name) \
    template <typename R> OG_INLINE complex<R> og_##name(complex<R> z) { return name(z); }

OG_COMPLEX(exp)
OG_COMPLEX(log)
OG_COMPLEX(log10)
OG_COMPLEX(sqrt)
OG_COMPLEX(sin)
OG_COMPLEX(cos)
OG_COMPLEX(tan)
OG_COMPLEX(asin)
OG_COMPLEX(acos)
OG_COMPLEX(atan)
OG_COMPLEX(sinh)
OG_COMPLEX(cosh)
OG_COMPLEX(tanh)
OG_COMPLEX(asinh)
OG_COMPLEX(acosh)
OG_COMPLEX(atanh)

#define OG_LN2 0.6931471805599453

template <typename R> OG_INLINE complex<R> og_exp2(complex<R> z) { return exp(z * (R)OG_LN2); }
template <typename R> OG_INLINE complex<R> og_log2(complex<R> z) { return log(z) / (R)OG_LN2; }

/* CuPy's own expm1 and log1p cancel near 0. */
template <typename R> OG_INLINE complex<R> og_expm1(complex<R> z) {
    const R x = z.real(), y = z.imag(), half_sine = og_sin(y / 2);
    return complex<R>(og_expm1(x) * og_cos(y) - 2 * half_sine * half_sine,
                      y == 0 ? y : og_exp(x) * og_sin(y));
}

template <typename R> OG_INLINE complex<R> og_log1p(complex<R> z) {
    const R x = z.real(), y = z.imag();
    if (!(og_hypot(x, y) < (R)0.5)) return log(complex<R>(1 + x, y));
    return complex<R>(og_log1p(x * (2 + x) + y * y) / 2, og_atan2(y, 1 + x));
}

template <typename R> OG_INLINE complex<R> og_pow(complex<R> z, complex<R> power) {
    const complex<R> zero(0);
    if (power == zero) return complex<R>(1);
    return z == zero && power.real() > 0 ? zero : exp(log(z) * power);
}

/* Not holomorphic, but guards use it to ask whether a value is infinite. */
template <typename R> OG_INLINE complex<R> og_abs(complex<R> z) {
    return complex<R>(og_hypot(z.real(), z.imag()));
}

template <typename R> OG_INLINE complex<R> og_fma(complex<R> a, complex<R> b, complex<R> c) {
    return a * b + c;
}

template <typename R> struct og_is_complex<complex<R>> { enum { value = true }; };

template <typename R> struct og_powers_of_two<complex<R>> {
    OG_INLINE complex<R> split(complex<R> z, int *exponent) {
        frexp(og_maximum(og_abs(z.real()), og_abs(z.imag())), exponent);
        return times(z, -*exponent);
    }
    OG_INLINE complex<R> times(complex<R> z, int exponent) {
        return complex<R>(ldexp(z.real(), exponent), ldexp(z.imag(), exponent));
    }
};

template <typename R> struct og_warp<complex<R>> {
    OG_INLINE complex<R> exchange(complex<R> z, int distance) {
        const R real = og_warp<R>::exchange(z.real(), distance);
        return complex<R>(real, og_warp<R>::exchange(z.imag(), distance));
    }
};
