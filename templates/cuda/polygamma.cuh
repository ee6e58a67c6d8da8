/* Follows native/math/polygamma.h, which both back ends share. */

OG_INLINE float og_polygamma(float x, float order) { return (float)og_special_polygamma(x, order); }
OG_INLINE double og_polygamma(double x, double order) { return og_special_polygamma(x, order); }
