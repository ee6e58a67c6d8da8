/* Defines every inline function for one float type. math.h includes this twice, with OG_WIDTH
 * set to 64 and to 32, so the files below have no include guards. In them:
 *
 *   real, word, sword   the float type, and the unsigned and signed integers of its size
 *   pair                an unevaluated sum of two reals, for twice the precision
 *   OG(name)            og_name_f32 or og_name_f64
 *   OG_BY_TYPE(a, b)    a for float, b for double
 *
 * Literals there are integers or exact floats, so that they never widen a float to double. */
#pragma push_macro("real")
#pragma push_macro("word")
#pragma push_macro("sword")
#pragma push_macro("pair")
#pragma push_macro("OG")
#undef real
#undef word
#undef sword
#undef pair
#undef OG

#if OG_WIDTH == 32
#define OG(name) og_##name##_f32
#define OG_BY_TYPE(f32, f64) f32
#else
#define OG(name) og_##name##_f64
#define OG_BY_TYPE(f32, f64) f64
#endif
#define real OG_BY_TYPE(float, double)
#define word OG_BY_TYPE(uint32_t, uint64_t)
#define sword OG_BY_TYPE(int32_t, int64_t)
#define pair OG(pair)

#include "base.h"
#include "exact.h"

#include "exp.h"
#include "log.h"

#include "erf.h"
#include "hyperbolic.h"
#include "inverse_trig.h"
#include "power.h"
#include "remainder.h"
#include "trig.h"

#undef OG_BY_TYPE
#undef OG_WIDTH
#pragma pop_macro("real")
#pragma pop_macro("word")
#pragma pop_macro("sword")
#pragma pop_macro("pair")
#pragma pop_macro("OG")
