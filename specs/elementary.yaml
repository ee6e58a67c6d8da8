opgen: 1

subtract: {doc: Difference of two arrays., see: https://numpy.org/doc/stable/reference/generated/numpy.subtract.html,
  inputs: [x1, x2], outputs: {y: x1 - x2},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [-3.5, 4.5, 5]}]}
multiply: {doc: Product of two arrays., see: https://numpy.org/doc/stable/reference/generated/numpy.multiply.html,
  inputs: [x1, x2], outputs: {y: x1 * x2},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [-3, -2, 14]}]}
divide: {doc: Quotient of two arrays., see: https://numpy.org/doc/stable/reference/generated/numpy.divide.html,
  inputs: [x1, x2], domain: x2 != 0, outputs: {y: x1 / x2},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [-0.75, -0.125, 3.5]}]}
true_divide: {doc: Quotient of two arrays; the same as divide.,
  see: https://numpy.org/doc/stable/reference/generated/numpy.true_divide.html,
  inputs: [x1, x2], domain: x2 != 0, outputs: {y: x1 / x2},
  examples: [{x1: [-1.5, 0.5, 7], x2: [2, -4, 2], y: [-0.75, -0.125, 3.5]}]}
power: {doc: x1 raised to the power x2., see: https://numpy.org/doc/stable/reference/generated/numpy.power.html,
  inputs: [x1, x2], domain: x1 > 0, outputs: {y: x1**x2},
  examples: [{x1: [2, 4, 0.5], x2: [3, 0.5, -2], y: [8, 2, 4]}]}
negative: {doc: Negation., see: https://numpy.org/doc/stable/reference/generated/numpy.negative.html,
  inputs: [x], outputs: {y: "-x"},
  examples: [{x: [-1.5, 0.5, 2], y: [1.5, -0.5, -2]}]}
exp: {doc: Exponential function., see: https://numpy.org/doc/stable/reference/generated/numpy.exp.html,
  inputs: [x], outputs: {y: exp(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [0.22313016, 1.64872127, 7.3890561]}]}
log: {doc: Natural logarithm., see: https://numpy.org/doc/stable/reference/generated/numpy.log.html,
  inputs: [x], domain: x > 0, outputs: {y: log(x)},
  examples: [{x: [0.5, 1, 4], y: [-0.693147181, 0, 1.38629436]}]}
sinh: {doc: Hyperbolic sine., see: https://numpy.org/doc/stable/reference/generated/numpy.sinh.html,
  inputs: [x], outputs: {y: sinh(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [-2.12927946, 0.521095305, 3.62686041]}]}
cosh: {doc: Hyperbolic cosine., see: https://numpy.org/doc/stable/reference/generated/numpy.cosh.html,
  inputs: [x], outputs: {y: cosh(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [2.35240962, 1.12762597, 3.76219569]}]}
tanh: {doc: Hyperbolic tangent., see: https://numpy.org/doc/stable/reference/generated/numpy.tanh.html,
  inputs: [x], outputs: {y: tanh(x)},
  examples: [{x: [-1.5, 0.5, 2], y: [-0.905148254, 0.462117157, 0.96402758]}]}
where: {doc: "x where the condition holds, and y elsewhere.",
  see: https://numpy.org/doc/stable/reference/generated/numpy.where.html,
  inputs: {condition: bool, x: float, y: float}, outputs: {z: "where(condition, x, y)"},
  examples: [{condition: [true, false], x: [1, 2], y: [3, 4], z: [1, 4]}]}
rsqrt: {doc: Reciprocal of the square root., see: https://pytorch.org/docs/stable/generated/torch.rsqrt.html,
  inputs: [x], domain: x > 0, outputs: {y: 1 / sqrt(x)},
  examples: [{x: [0.25, 1, 2], y: [2, 1, 0.707106781]}]}
fix: {doc: Round towards zero; the same as trunc., see: https://numpy.org/doc/stable/reference/generated/numpy.fix.html,
  inputs: [x], outputs: {y: fix(x)},
  examples: [{x: [-1.5, 0.5, 2.75], y: [-1, 0, 2]}]}

clip:
  doc: Limit x to the interval from x_min to x_max. A bound of None leaves that side open.
  see: https://numpy.org/doc/stable/reference/generated/numpy.clip.html
  inputs: [x]
  params:
    x_min: null
    x_max: {default: null, range: x_min < x_max}
  outputs:
    y: clip(x, x_min, x_max)
  examples: [{x: [-2, 0.5, 3], x_min: -1, x_max: 1, y: [-1, 0.5, 1]}]

linear_interpolate: {doc: The point a fraction p of the way from y to x.,
  see: https://en.wikipedia.org/wiki/Linear_interpolation,
  inputs: [p, x, y], broadcast: false, outputs: {z: p * x + (1 - p) * y},
  examples: [{p: [0, 0.25], x: [1, 8], y: [3, 4], z: [3, 5]}]}

xlogy:
  doc: input times the logarithm of other; 0 where input is 0, unless other is NaN.
  see: https://pytorch.org/docs/stable/generated/torch.xlogy.html
  inputs: [input, other]
  domain: other > 0
  outputs:
    y: where(input == 0 and (other <= 0 or other == inf), 0, input * log(other))
  examples: [{input: [0, 2], other: [0, 3], y: [0, 2.19722458]}]
