/* Mends what cuBLAS left of a guarded product. Follows storage.cuh. */

#define OG_PRODUCTS_PER_THREAD 8

/* The strides of a stack of matrices, in entries. */
struct og_steps { og_int matrix, row, column; };

/* Takes again each entry of the products `a @ b` that is NaN, letting a zero of `a` win. If they
 * are `steep`, one of `b` wins too. */
template <typename T, typename S>
__global__ void og_mend_products(const S *a, const S *b, T *products, og_int stack, og_int rows,
                                 og_int depth, og_int columns, og_steps in_a, og_steps in_b,
                                 og_steps own, bool steep) {
    const bool by_rows = own.column == 1;
    const og_int length = by_rows ? columns : rows, lines = by_rows ? rows : columns;
    const og_int step = by_rows ? own.row : own.column, pace = by_rows ? 1 : own.row;
    const bool is_dense =
        pace == 1 && (lines == 1 || step == length) && (stack == 1 || own.matrix == lines * length);
    const auto place = [&](og_int item) {
        if (is_dense) return item;
        const og_int line = item / length;
        return line / lines * own.matrix + line % lines * step + item % length * pace;
    };
    const og_int first = (og_int)blockIdx.x * blockDim.x * OG_PRODUCTS_PER_THREAD + threadIdx.x;
    unsigned lost = 0;
#pragma unroll
    for (int n = 0; n < OG_PRODUCTS_PER_THREAD; n++) {
        const og_int item = first + n * blockDim.x;
        const T found = item < stack * rows * columns ? products[place(item)] : (T)0;
        lost |= (found != found) << n;
    }
    for (og_int item = first; lost; item += blockDim.x, lost >>= 1) {
        if (!(lost & 1)) continue;
        const og_int matrix = item / length / lines, line = item / length % lines;
        const S *const left = a + matrix * in_a.matrix + (by_rows ? line : item % length) * in_a.row;
        const S *const right =
            b + matrix * in_b.matrix + (by_rows ? item % length : line) * in_b.column;
        const T zero = (T)0;
        T sum = zero;
        for (og_int k = 0; k < depth; k++) {
            const T seed = og_get(left[k * in_a.column]), slope = og_get(right[k * in_b.row]);
            if (seed != zero && !(steep && slope == zero && seed == seed)) sum += seed * slope;
        }
        products[place(item)] = sum;
    }
}
