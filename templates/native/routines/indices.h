/* What lookups and nests share. */
#ifndef OG_INDICES_H
#define OG_INDICES_H

OG_INLINE int og_is_on(double index, word length) { return (index >= 0) & (index < (double)length); }

/* Kahan's summation, so that the error does not grow with the repeats of an index. */
#define OG_ADD_COMPENSATED(Type, term, sum, excess)                        \
    {                                                                      \
        Type *const total = (Type *)(sum), *const over = (Type *)(excess); \
        const Type corrected = (term) - *over, next = *total + corrected;  \
        const Type gained = (next - *total) - corrected;                   \
        *over = gained - gained == 0 ? gained : 0, *total = next;          \
    }

#endif
