/* Follows native/math/special.h, which both back ends share. */

template <typename V> OG_INLINE V og_rounded_like(V, double value) { return (V)value; }
#define OG_SPECIAL_FIRST(x, ...) (x)
#define OG_SPECIAL(name, ...) \
    og_rounded_like(OG_SPECIAL_FIRST(__VA_ARGS__, 0), og_special_##name(__VA_ARGS__))
