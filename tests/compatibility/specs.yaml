opgen: 1

leak:
  inputs: [x]
  params:
    alpha: {default: 0.5, range: alpha > 0}
  outputs:
    y: where(x >= 0, x, alpha * (exp(x) - 1))
  examples:
    - {x: [-1, 2], y: [-0.31606028, 2]}

functions:
  doc: Calls each function of the math libraries.
  inputs: [x]
  domain: 0.1 < x < 0.9
  stabilize: false
  outputs:
    y: >
      acos(x) + 2*acosh(1 + x) + 3*asin(x) + asinh(x) + atan(x) + atan2(x, 2) + atanh(x) + cbrt(x)
      + cos(x) + cosh(x) + sin(x) + sinh(x) + tan(x) + tanh(x) + exp(x) + exp2(x) + expm1(x)
      + log(x) + log2(x) + log10(x) + log1p(x) + sqrt(x) + x**x + hypot(x, 2)
      + erf(x) + 2*erfc(x) + erfcx(x) + erfinv(x) + 2*erfcinv(x) + lgamma(x) + digamma(x) + zeta(3, x)
      + abs(x) + sign(x) + copysign(2, x) + ceil(x) + floor(x + 1) + round(x + 2) + trunc(x + 3)
      + fmod(x, 2) + x % 2 + maximum(x, 2) + minimum(x, 2)

weigh:
  inputs:
    x: float
    w: {type: float, optional: true, const: true}
  params:
    reduce: {default: mean, choices: [mean, none]}
  let:
    error: x if w is None else w * x
  outputs:
    y: mean(error) if reduce == "mean" else error

share:
  inputs: [x]
  params:
    axis: {type: axis, default: -1}
  outputs:
    y: exp(x) / sum(exp(x), axis)

margin:
  inputs:
    x: float[batch, classes]
    t: int[batch]
  outputs:
    y: max(x, classes) - pick(x, t, classes)

jitter:
  inputs: [x]
  params: {ratio: 0.25}
  random:
    keep: bernoulli(1 - ratio)
    noise: normal
  outputs:
    y: where(keep, x + noise, 0)
  inference:
    y: (1 - ratio) * x

step:
  inputs: [x]
  params:
    typ: {type: dtype, default: float64}
  outputs:
    y: {formula: "where(x >= 0, 1, 0)", dtype: typ}
  backward:
    x: grad(y) / (1 + x**2)

center:
  inputs:
    x: float
    average: {type: "float[feature]", const: true}
  axes:
    feature: aligned(average, 1)
    batch: others(feature)
  outputs:
    y: x - average
  updates:
    average: (average + mean(x, batch)) / 2

gate:
  inputs:
    state: float[batch, unit]
    x: float[batch, (half, unit)]
  lengths: {half: 2}
  let:
    value, opening: unstack(x, half)
  outputs:
    y: {formula: state + value * opening, extra_rows: state}

ramp:
  inputs: [x]
  outputs:
    y: cumsum(x, -1) + position(-1)

add_up:
  inputs:
    xs: {variadic: 2}
  outputs:
    y: total((index(xs) + 1) * xs)

dense_cell:
  inputs: {x: float, h: float, w: list(2)}
  outputs:
    h_next: tanh(x @ w[0].T + h @ w[1].T)

dense_layers:
  scan: {cell: dense_cell, over: x, carry: {h: h_next}, emit: h_next, layers: true}

decay_cell:
  inputs: [h, x]
  outputs:
    h_next: h / 2 + x

decay:
  scan: {cell: decay_cell, over: x, carry: {h: h_next}, emit: h_next}
