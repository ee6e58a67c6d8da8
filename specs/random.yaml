opgen: 1

gaussian:
  doc: Sample a normal distribution, differentiably in its mean and log variance.
  see: https://arxiv.org/abs/1312.6114
  inputs: [mean, ln_var]
  broadcast: false
  random: {eps: normal}
  outputs:
    y: mean + exp(ln_var / 2) * eps
  examples:
    - {mean: [1, 0], ln_var: [0, 2], eps: [0.5, -1], y: [1.5, -2.71828183]}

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
  examples:
    - {h: [1, 2], x: [3, 4], keep: [true, false], y: [3, 2]}

dropout:
  doc: In training, zero each element with probability ratio, and scale the rest to keep the mean.
  see: https://arxiv.org/abs/1207.0580
  inputs: [x]
  params:
    ratio: {default: 0.5, range: 0 <= ratio < 1}
  random:
    mask: bernoulli(1 - ratio) / (1 - ratio)
  outputs:
    y: x * mask
  inference:
    y: x
  examples:
    - {x: [1, 2, 3], mask: [2, 0, 2], y: [2, 0, 6]}
