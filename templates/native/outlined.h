/* For very long bodies. Their math functions are called, not inlined, and give the same bits. */
#ifndef OG_OUTLINED_H
#define OG_OUTLINED_H

/* GCC makes a copy of each function that takes whole vectors, so the loop is still vectorised. */
#if defined(__x86_64__) && !defined(__clang__)
#define OG_APART static __attribute__((noinline, const, unused, simd("notinbranch")))
#else
#define OG_APART static __attribute__((noinline, const, unused))
#endif

#define OG_OUTLINE1(name)                                                    \
    OG_APART float og_outlined_##name##_f32(float x) { return og_##name(x); } \
    OG_APART double og_outlined_##name##_f64(double x) { return og_##name(x); }
#define OG_OUTLINE2(name)                                                                \
    OG_APART float og_outlined_##name##_f32(float x, float y) { return og_##name(x, y); } \
    OG_APART double og_outlined_##name##_f64(double x, double y) { return og_##name(x, y); }

#define OG_OUTLINED(name, x, ...) \
    __extension__({ __auto_type og_first = (x); OG_PICK(og_outlined_##name)(og_first, ##__VA_ARGS__); })

/* These passes take quadratic time. Before GCC 12, the pragma would also reset other flags. */
#if __GNUC__ >= 12 && !defined(__clang__)
#define OG_BEGIN_LONG \
    _Pragma("GCC push_options") _Pragma("GCC optimize(\"no-gcse,no-dse,no-tree-pta\")")
#define OG_END_LONG _Pragma("GCC pop_options")
#else
#define OG_BEGIN_LONG
#define OG_END_LONG
#endif

#endif
