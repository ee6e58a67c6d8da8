/* Prints the largest error of one float function over every bit pattern, against its double
 * version, which test_math.py holds to mpmath. Too slow for the suite. To run it:
 *
 * cc -O3 -march=native -ffp-contract=off -fno-math-errno -fno-trapping-math \
 *     -DFUNCTION=exp tests/native/sweep_float32.c -o sweep -lm && ./sweep */
#include <stdio.h>

#include "../../templates/native/math.h"

#define JOIN(name, x) og_##name(x)
#define CALL(name, x) JOIN(name, x)

/* In ULP. NaN, an infinity or a sign that should not be there counts as infinite. */
OG_INLINE float error_at(float x) {
    float y = CALL(FUNCTION, x);
    double truth = CALL(FUNCTION, (double)x);
    double binade = og_from_bits_f64(og_bits_f64(truth) & og_bits_f64(OG_INF));
    float error = (float)(og_abs(y - truth) / (og_maximum(binade, 0x1p-126) * 0x1p-23));
    int same = og_bits_f32(y) == og_bits_f32((float)truth), both_nan = (y != y) & (truth != truth);
    int wrong_sign = (og_bits_f32(y) ^ og_bits_f32((float)truth)) >> 31;
    error = ((error != error) | wrong_sign) ? OG_INF : error;
    return (same | both_nan) ? 0 : error;
}

int main(void) {
    uint32_t worst = 0, worst_block = 0;
    for (uint32_t block = 0; block < 1 << 16; block++) {
        static float inputs[1 << 16];
        static uint32_t errors[1 << 16];
        for (uint32_t i = 0; i < 1 << 16; i++) inputs[i] = og_from_bits_f32(block << 16 | i);
        for (uint32_t i = 0; i < 1 << 16; i++) errors[i] = og_bits_f32(error_at(inputs[i]));
        uint32_t largest = 0;
        for (uint32_t i = 0; i < 1 << 16; i++) largest = errors[i] > largest ? errors[i] : largest;
        if (largest > worst) worst = largest, worst_block = block;
    }
    printf("%.3f ULP near %g\n", og_from_bits_f32(worst), og_from_bits_f32(worst_block << 16));
}
