opgen: 1

gaussian:
  doc: Sample a normal distribution, differentiably in its mean and log variance.
  see: https://arxiv.org/abs/1312.6114
  inputs: [mean, ln_var]
  broadcast: false
  random: {eps: normal}
  outputs: {y: mean + exp(ln_var / 2) * eps}
  examples: [{mean: [1, 0], ln_var: [0, 2], eps: [0.5, -1], y: [1.5, -2.71828183]}]

zoneout:
  doc: In training, keep each element of the previous state h with probability ratio, else take x.
  see: https://arxiv.org/abs/1606.01305
  inputs: [h, x]
  params:
    ratio: {default: 0.5, range: 0 <= ratio <= 1}
  random:
    keep: bernoulli(1 - ratio)
  outputs:
    y: where(keep, x, h)
  inference:
    y: x
  examples: [{h: [1, 2], x: [3, 4], keep: [true, false], y: [3, 2]}]

dropout:
  doc: In training, zero each element with probability ratio, and scale the rest to keep the mean.
  see: https://arxiv.org/abs/1207.0580
  inputs: [x]
  params:
    ratio: {default: 0.5, range: 0 <= ratio < 1}
  random:
    mask: bernoulli(1 - ratio) / (1 - ratio)
  outputs: {y: x * mask}
  inference:
    y: x
  examples: [{x: [1, 2, 3], mask: [2, 0, 2], y: [2, 0, 6]}]

gumbel_softmax:
  doc: A differentiable, nearly one-hot sample of the categories whose log-probabilities are log_pi.
  see: https://arxiv.org/abs/1611.01144
  inputs: [log_pi]
  params:
    tau: {default: 0.1, range: tau > 0}
    axis: {type: axis, default: -1}
  random: {g: gumbel}
  outputs:
    y: softmax((log_pi + g) / tau, axis)
  examples: [{log_pi: [-1, -1], tau: 0.5, g: [0, 0.5], y: [0.268941421, 0.731058579]}]

rrelu:
  doc: Leaky relu whose slope is drawn between l and u in training, and is their mean otherwise.
  see: https://arxiv.org/abs/1505.00853
  inputs: [x]
  params:
    l: {default: 1/8, range: l >= 0}
    u: {default: 1/3, range: l < u < 1}
  random:
    r: uniform(l, u)
  outputs:
    y: where(x >= 0, x, r * x)
  inference:
    y: where(x >= 0, x, (l + u) / 2 * x)
  examples: [{x: [-2, 3], r: [0.25, 0.25], y: [-0.5, 3]}]
