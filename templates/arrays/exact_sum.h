/* Sums are kept in double, and for double terms with their rounding errors beside them, so their
 * error does not grow with their length. */
OG_INLINE void add(double *sum, double *error, double term) {
    const double next = *sum + term, taken = next - *sum;
    const double lost = *error + ((*sum - (next - taken)) + (term - taken));
    /* Once a sum is infinite its error is NaN. Adding -0 changes nothing, not even -0. */
    *error = sizeof(T) == sizeof(double) && __builtin_islessgreater(lost, 0) ? lost : -0.0;
    *sum = next;
}

