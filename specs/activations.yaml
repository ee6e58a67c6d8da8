opgen: 1

elu:
  doc: Exponential linear unit.
  see: https://arxiv.org/abs/1511.07289
  inputs: [x]
  params: {alpha: 1.0}
  outputs:
    y: where(x >= 0, x, alpha * (exp(x) - 1))
  examples:
    - {x: [[-1, 0], [2, -3]], y: [[-0.63212055, 0], [2, -0.95021296]]}

sigmoid:
  doc: Logistic function.
  see: https://en.wikipedia.org/wiki/Logistic_function
  inputs: [x]
  outputs:
    y: 1 / (1 + exp(-x))
  examples:
    - {x: [-2, 0, 1], y: [0.119202922, 0.5, 0.731058579]}

softplus:
  doc: Smooth approximation of relu, which it approaches as beta grows.
  see: https://en.wikipedia.org/wiki/Softplus
  inputs: [x]
  params:
    beta: {default: 1.0, range: beta > 0}
  outputs:
    y: log(1 + exp(beta * x)) / beta
  examples:
    - {x: [-2, 0, 1], y: [0.126928011, 0.693147181, 1.31326169]}
    - {x: [0, 1], beta: 2, y: [0.34657359, 1.06346401]}

relu:
  doc: Rectified linear unit.
  see: https://en.wikipedia.org/wiki/Rectifier_(neural_networks)
  inputs: [x]
  outputs:
    # NaN fails every comparison, so with the test this way round it passes through.
    y: where(x <= 0, 0, x)
  examples:
    - {x: [-2, 0, 1.5], y: [0, 0, 1.5]}

silu:
  doc: Sigmoid linear unit, also called swish.
  see: https://arxiv.org/abs/1702.03118
  inputs: [x]
  outputs:
    y: x * sigmoid(x)
  examples:
    - {x: [-2, 0, 1], y: [-0.238405844, 0, 0.731058579]}

mish:
  doc: Self-regularised, non-monotonic activation.
  see: https://arxiv.org/abs/1908.08681
  inputs: [x]
  outputs:
    y: x * tanh(softplus(x))
  examples:
    - {x: [-2, 0, 1], y: [-0.252501483, 0, 0.865098388]}

gelu:
  doc: Gaussian error linear unit.
  see: https://arxiv.org/abs/1606.08415
  inputs: [x]
  outputs:
    y: x / 2 * (1 + erf(x / sqrt(2)))
  examples:
    - {x: [-1, 0, 1], y: [-0.158655254, 0, 0.841344746]}

gelu_tanh:
  doc: Gaussian error linear unit, in its tanh approximation.
  see: https://arxiv.org/abs/1606.08415
  inputs: [x]
  outputs:
    y: 0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))
  examples:
    - {x: [-1, 0, 1], y: [-0.158808009, 0, 0.841191991]}
