# Formulas that no framework ships and the catalogue lacks, written as their papers print them.
serf:
  inputs: [x]
  outputs:
    y: x * erf(log(1 + exp(x)))

tanh_exp:
  inputs: [x]
  outputs:
    y: x * tanh(exp(x))

periodic:
  inputs: [x]
  params: {alpha: 1.5}
  outputs:
    y: x + sin(alpha * x)**2 / alpha

log_cosh:
  inputs: [prediction, target]
  outputs:
    y: log(cosh(prediction - target))

capped_softmax:
  inputs: {x: "float[..., k]"}
  params: {cap: 30.0}
  let:
    z: cap * tanh(x / cap)
  outputs:
    y: exp(z) / sum(exp(z), k)

entropy:
  inputs: {x: "float[..., k]"}
  let:
    p: exp(x) / sum(exp(x), k)
  outputs:
    y: -sum(p * log(p), k)
