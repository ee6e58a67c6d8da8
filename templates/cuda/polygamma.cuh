/* Follows native/math/polygamma.h, which both back ends share. */

OG_INLINE float og_polygamma(float x, float order) { return og_polygamma_f32(x, order); }
OG_INLINE double og_polygamma(double x, double order) { return og_polygamma_f64(x, order); }
