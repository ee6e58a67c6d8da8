# Ops whose gradient is declared, because the true one is of no use for training.
opgen: 1

spike:
  doc: A spiking neuron's step, with the slope of an arctangent as its surrogate gradient.
  see: https://arxiv.org/abs/1901.09948
  inputs: [v]
  outputs:
    y: where(v >= 0, 1, 0)
  backward:
    v: grad(y) / (1 + (pi * v)**2)
  examples: [{v: [-0.5, 0, 2], y: [0, 1, 1]}]

round_ste:
  doc: Round half to even, and pass the gradient straight through.
  see: https://arxiv.org/abs/1308.3432
  inputs: [x]
  outputs: {y: round(x)}
  backward:
    x: grad(y)
  examples: [{x: [-1.25, 0.5, 1.5], y: [-1, 0, 2]}]

lower_bound:
  doc: The larger of x and bound. Below the bound, a gradient passes only if descent would raise x.
  see: https://github.com/tensorflow/compression
  inputs: [x]
  params: {bound: 0.0}
  outputs:
    y: maximum(x, bound)
  backward:
    x: where(x >= bound or grad(y) < 0, grad(y), 0)
  examples: [{x: [-1, 0.25, 2], bound: 0.5, y: [0.5, 0.5, 2]}]
