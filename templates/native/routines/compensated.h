/* Kahan's summation, so that the error does not grow with the repeats of an index. */
#ifndef OG_ADD_COMPENSATED
#define OG_ADD_COMPENSATED(Type, term, sum, excess)                       \
    {                                                                     \
        Type *const total = (Type *)(sum), *const over = (Type *)(excess); \
        const Type corrected = (term) - *over, next = *total + corrected; \
        const Type gained = (next - *total) - corrected;                  \
        *over = gained - gained == 0 ? gained : 0, *total = next;         \
    }
#endif
