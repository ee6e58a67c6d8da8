/* For a kernel whose results all have 16 bits, and which has no reduction. Follows math.cuh.
 *
 * CUDA's erfc takes longer than such a kernel's memory does. This one errs by 3e-7, and by the
 * rounding of z * z, which comes to 1e-5 where it underflows. */

/* erfc(z) = t 2^(u Q(u)) exp(-z^2), with t = 1 / (1 + z / 2) and u = 1 - t. Q is a minimax fit. */
OG_INLINE float og_quick_erfc(float x) {
    const float z = fabsf(x), q[] = {0.104800694f, -0.0795261338f, -0.336082876f, 0.290858328f,
                                     0.198190525f, 0.248343602f,   -0.438840508f, -1.81307888f};
    float t, sum = q[0];
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(t) : "f"(fmaf(z, 0.5f, 1)));
#pragma unroll
    for (int n = 1; n < 8; n++) sum = fmaf(sum, 1 - t, q[n]);
    const float tail = t * exp2f(fmaf(z * z, -1.44269504f, sum * (1 - t)));
    return x < 0 ? 2 - tail : tail;
}

OG_INLINE double og_quick_erfc(double x) { return erfc(x); }

#define og_erfc og_quick_erfc
