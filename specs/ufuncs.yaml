# NumPy's other real ufuncs, under NumPy's names.
opgen: 1

positive: {doc: A copy of the array., see: https://numpy.org/doc/stable/reference/generated/numpy.positive.html,
  inputs: [x], outputs: {y: "+x"},
  examples: [{x: [-1.5, 0.5, 2], y: [-1.5, 0.5, 2]}]}
absolute: {doc: Absolute value., see: https://numpy.org/doc/stable/reference/generated/numpy.absolute.html,
  inputs: [x], outputs: {y: abs(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [1.5, 0.5, 2]}]}
sign: {doc: "-1, 0 or 1, as x is negative, zero or positive.",
  see: https://numpy.org/doc/stable/reference/generated/numpy.sign.html,
  inputs: [x], outputs: {y: sign(x)},
  examples: [{x: [-0.5, 0, 0.75], y: [-1, 0, 1]}]}
sqrt: {doc: Square root., see: https://numpy.org/doc/stable/reference/generated/numpy.sqrt.html,
  inputs: [x], domain: x >= 0, outputs: {y: sqrt(x)},
  examples: [{x: [0.5, 1, 4], y: [0.707106781, 1, 2]}]}
cbrt: {doc: Real cube root., see: https://numpy.org/doc/stable/reference/generated/numpy.cbrt.html,
  inputs: [x], outputs: {y: cbrt(x)},
  examples: [{x: [-8, 1, 2], y: [-2, 1, 1.25992105]}]}
square: {doc: Square., see: https://numpy.org/doc/stable/reference/generated/numpy.square.html,
  inputs: [x], outputs: {y: x**2},
  examples: [{x: [-1.5, 0.5, 2], y: [2.25, 0.25, 4]}]}
reciprocal: {doc: Reciprocal., see: https://numpy.org/doc/stable/reference/generated/numpy.reciprocal.html,
  inputs: [x], domain: x != 0, outputs: {y: 1 / x},
  examples: [{x: [-1.5, 0.5, 2], y: [-0.666666667, 2, 0.5]}]}
exp2: {doc: 2 raised to the power x., see: https://numpy.org/doc/stable/reference/generated/numpy.exp2.html,
  inputs: [x], outputs: {y: exp2(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [0.353553391, 1.41421356, 4]}]}
expm1: {doc: "The exponential minus 1, accurate near 0.",
  see: https://numpy.org/doc/stable/reference/generated/numpy.expm1.html,
  inputs: [x], outputs: {y: expm1(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [-0.77686984, 0.648721271, 6.3890561]}]}
log2: {doc: Logarithm to base 2., see: https://numpy.org/doc/stable/reference/generated/numpy.log2.html,
  inputs: [x], domain: x > 0, outputs: {y: log2(x)},
  examples: [{x: [0.5, 1, 4], y: [-1, 0, 2]}]}
log10: {doc: Logarithm to base 10., see: https://numpy.org/doc/stable/reference/generated/numpy.log10.html,
  inputs: [x], domain: x > 0, outputs: {y: log10(x)},
  examples: [{x: [0.5, 1, 100], y: [-0.301029996, 0, 2]}]}
log1p: {doc: "Logarithm of 1 + x, accurate near 0.",
  see: https://numpy.org/doc/stable/reference/generated/numpy.log1p.html,
  inputs: [x], domain: x > -1, outputs: {y: log1p(x)},
  examples: [{x: [-0.5, 0, 0.75], y: [-0.693147181, 0, 0.559615788]}]}
sin: {doc: Sine of an angle in radians., see: https://numpy.org/doc/stable/reference/generated/numpy.sin.html,
  inputs: [x], outputs: {y: sin(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [-0.997494987, 0.479425539, 0.909297427]}]}
cos: {doc: Cosine of an angle in radians., see: https://numpy.org/doc/stable/reference/generated/numpy.cos.html,
  inputs: [x], outputs: {y: cos(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [0.0707372017, 0.877582562, -0.416146837]}]}
tan: {doc: Tangent of an angle in radians., see: https://numpy.org/doc/stable/reference/generated/numpy.tan.html,
  inputs: [x], outputs: {y: tan(x)},
  examples: [{x: [-0.5, 0, 0.75], y: [-0.54630249, 0, 0.93159646]}]}
arcsin: {doc: Inverse sine., see: https://numpy.org/doc/stable/reference/generated/numpy.arcsin.html,
  inputs: [x], domain: -1 <= x <= 1, outputs: {y: arcsin(x)},
  examples: [{x: [-0.5, 0, 0.75], y: [-0.523598776, 0, 0.848062079]}]}
arccos: {doc: Inverse cosine., see: https://numpy.org/doc/stable/reference/generated/numpy.arccos.html,
  inputs: [x], domain: -1 <= x <= 1, outputs: {y: arccos(x)},
  examples: [{x: [-0.5, 0, 0.75], y: [2.0943951, 1.57079633, 0.722734248]}]}
arctan: {doc: Inverse tangent., see: https://numpy.org/doc/stable/reference/generated/numpy.arctan.html,
  inputs: [x], outputs: {y: arctan(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [-0.982793723, 0.463647609, 1.10714872]}]}
arctan2: {doc: "Angle of the point (x2, x1), from -pi to pi.",
  see: https://numpy.org/doc/stable/reference/generated/numpy.arctan2.html,
  inputs: [x1, x2], outputs: {y: "arctan2(x1, x2)"},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [-0.643501109, 3.01723766, 1.29249667]}]}
hypot: {doc: "Length of the vector (x1, x2).", see: https://numpy.org/doc/stable/reference/generated/numpy.hypot.html,
  inputs: [x1, x2], outputs: {y: "hypot(x1, x2)"},
  examples: [{x1: [3, -5], x2: [4, 12], y: [5, 13]}]}
arcsinh: {doc: Inverse hyperbolic sine., see: https://numpy.org/doc/stable/reference/generated/numpy.arcsinh.html,
  inputs: [x], outputs: {y: arcsinh(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [-1.19476322, 0.481211825, 1.44363548]}]}
arccosh: {doc: Inverse hyperbolic cosine., see: https://numpy.org/doc/stable/reference/generated/numpy.arccosh.html,
  inputs: [x], domain: x >= 1, outputs: {y: arccosh(x)},
  examples: [{x: [1, 1.5, 4], y: [0, 0.96242365, 2.06343707]}]}
arctanh: {doc: Inverse hyperbolic tangent., see: https://numpy.org/doc/stable/reference/generated/numpy.arctanh.html,
  inputs: [x], domain: -1 < x < 1, outputs: {y: arctanh(x)},
  examples: [{x: [-0.5, 0, 0.75], y: [-0.549306144, 0, 0.972955075]}]}
floor: {doc: Round down., see: https://numpy.org/doc/stable/reference/generated/numpy.floor.html,
  inputs: [x], outputs: {y: floor(x)},
  examples: [{x: [-1.5, 0.5, 2.75], y: [-2, 0, 2]}]}
ceil: {doc: Round up., see: https://numpy.org/doc/stable/reference/generated/numpy.ceil.html,
  inputs: [x], outputs: {y: ceil(x)},
  examples: [{x: [-1.5, 0.5, 2.75], y: [-1, 1, 3]}]}
trunc: {doc: Round towards zero., see: https://numpy.org/doc/stable/reference/generated/numpy.trunc.html,
  inputs: [x], outputs: {y: trunc(x)},
  examples: [{x: [-1.5, 0.5, 2.75], y: [-1, 0, 2]}]}
rint: {doc: "Round to the nearest whole number, half to even.",
  see: https://numpy.org/doc/stable/reference/generated/numpy.rint.html,
  inputs: [x], outputs: {y: rint(x)},
  examples: [{x: [-1.5, 0.5, 2.75], y: [-2, 0, 3]}]}
maximum: {doc: The larger of two values; NaN if either is.,
  see: https://numpy.org/doc/stable/reference/generated/numpy.maximum.html,
  inputs: [x1, x2], outputs: {y: "maximum(x1, x2)"},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [2, 0.5, 7]}]}
minimum: {doc: The smaller of two values; NaN if either is.,
  see: https://numpy.org/doc/stable/reference/generated/numpy.minimum.html,
  inputs: [x1, x2], outputs: {y: "minimum(x1, x2)"},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [-1.5, -4, 2]}]}
fmax: {doc: "The larger of two values, ignoring a NaN.",
  see: https://numpy.org/doc/stable/reference/generated/numpy.fmax.html,
  inputs: [x1, x2], outputs: {y: "where(isnan(x2), x1, where(isnan(x1), x2, maximum(x1, x2)))"},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [2, 0.5, 7]}]}
fmin: {doc: "The smaller of two values, ignoring a NaN.",
  see: https://numpy.org/doc/stable/reference/generated/numpy.fmin.html,
  inputs: [x1, x2], outputs: {y: "where(isnan(x2), x1, where(isnan(x1), x2, minimum(x1, x2)))"},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [-1.5, -4, 2]}]}
remainder: {doc: Remainder with the sign of the divisor.,
  see: https://numpy.org/doc/stable/reference/generated/numpy.remainder.html,
  inputs: [x1, x2], domain: x2 != 0, outputs: {y: x1 % x2},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [0.5, -3.5, 1]}]}
fmod: {doc: Remainder with the sign of the dividend.,
  see: https://numpy.org/doc/stable/reference/generated/numpy.fmod.html,
  inputs: [x, divisor], domain: divisor != 0, outputs: {y: "fmod(x, divisor)"},
  examples: [{x: [-1.5, 0.5, 7], divisor: [2, -4, 2], y: [-1.5, 0.5, 1]}]}
floor_divide: {doc: "Quotient, rounded down.",
  see: https://numpy.org/doc/stable/reference/generated/numpy.floor_divide.html,
  inputs: [x1, x2], domain: x2 != 0, outputs: {y: x1 // x2},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [-1, -1, 3]}]}
copysign: {doc: The magnitude of x1 with the sign of x2.,
  see: https://numpy.org/doc/stable/reference/generated/numpy.copysign.html,
  inputs: [x1, x2], outputs: {y: "copysign(x1, x2)"},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [1.5, -0.5, 7]}]}
heaviside: {doc: "Step from 0 to 1, with the value x2 where x1 is 0.",
  see: https://numpy.org/doc/stable/reference/generated/numpy.heaviside.html,
  inputs: [x1, x2], outputs: {y: "heaviside(x1, x2)"},
  examples: [{x1: [-1.5, 0, 2], x2: [0.5, 0.5, 0.5], y: [0, 0.5, 1]}]}
logaddexp: {doc: Logarithm of the sum of two exponentials.,
  see: https://numpy.org/doc/stable/reference/generated/numpy.logaddexp.html,
  inputs: [input, other], outputs: {y: "logaddexp(input, other)"},
  examples: [{input: [-1.5, 0.5, 7], other: [2, -4, 2], y: [2.02975042, 0.511047745, 7.00671535]}]}
logaddexp2: {doc: Logarithm to base 2 of the sum of two powers of 2.,
  see: https://numpy.org/doc/stable/reference/generated/numpy.logaddexp2.html,
  inputs: [x1, x2], outputs: {y: "logaddexp(x1 * log(2), x2 * log(2)) / log(2)"},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [2.12219342, 0.562390014, 7.04439412]}]}
deg2rad: {doc: Degrees to radians., see: https://numpy.org/doc/stable/reference/generated/numpy.deg2rad.html,
  inputs: [x], outputs: {y: x * (pi / 180)},
  examples: [{x: [-90, 0, 45], y: [-1.57079633, 0, 0.785398163]}]}
rad2deg: {doc: Radians to degrees., see: https://numpy.org/doc/stable/reference/generated/numpy.rad2deg.html,
  inputs: [x], outputs: {y: x * (180 / pi)},
  examples: [{x: [-1.5, 0.5, 2], y: [-85.9436693, 28.6478898, 114.591559]}]}
