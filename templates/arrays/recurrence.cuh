/* The time loop of an elementwise recurrence, along the middle axis of (outer, length, inner).
 * A thread takes one column, with its states in registers. */
struct og_strided {
    char *data;
    og_int outer, pace;

    __device__ T &at(og_int row, og_int time, og_int column) const {
        return ((T *)(data + row * outer + time * pace))[column];
    }
};

struct og_request {
    og_int outer, length, inner, reverse;
    og_strided arrays[STATES + OPERANDS + STATES];
    double scalars[SCALARS + 1];
};

#define OG_STATE(k) states[k]
#define OG_OPERAND(k) r.arrays[STATES + k].at(row, time, column)
#define OG_NEXT(k) next[k]

extern "C" __global__ void OG_NAME(const og_request r) {
    const og_int item = (og_int)blockIdx.x * blockDim.x + threadIdx.x;
    if (item >= r.outer * r.inner) return;
    const og_int row = item / r.inner, column = item % r.inner;
    double scalars[SCALARS + 1];
    T states[STATES], next[STATES];
#pragma unroll
    for (int k = 0; k < SCALARS; k++) scalars[k] = r.scalars[k];
#pragma unroll
    for (int k = 0; k < STATES; k++) states[k] = r.arrays[k].at(row, 0, column);
    for (og_int step = 0; step < r.length; step++) {
        const og_int time = r.reverse ? r.length - 1 - step : step;
        OG_STEP;
#pragma unroll
        for (int k = 0; k < STATES; k++)
            r.arrays[STATES + OPERANDS + k].at(row, time, column) = states[k] = next[k];
    }
}
