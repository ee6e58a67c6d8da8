opgen: 1

elu:
  doc: Exponential linear unit.
  see: https://arxiv.org/abs/1511.07289
  inputs: [x]
  params: {alpha: 1.0}
  outputs:
    y: where(x > 0, x, alpha * (exp(x) - 1))
  examples: [{x: [[-1, 0], [2, -3]], y: [[-0.63212055, 0], [2, -0.95021296]]}]

sigmoid:
  doc: Logistic function.
  see: https://en.wikipedia.org/wiki/Logistic_function
  inputs: [x]
  outputs: {y: 1 / (1 + exp(-x))}
  examples: [{x: [-2, 0, 1], y: [0.119202922, 0.5, 0.731058579]}]

softplus:
  doc: Smooth approximation of relu, which it approaches as beta grows.
  see: https://en.wikipedia.org/wiki/Softplus
  inputs: [x]
  params:
    beta: {default: 1.0, range: beta > 0}
  outputs: {y: log(1 + exp(beta * x)) / beta}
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
  examples: [{x: [-2, 0, 1.5], y: [0, 0, 1.5]}]

silu:
  doc: Sigmoid linear unit, also called swish.
  see: https://arxiv.org/abs/1702.03118
  inputs: [input]
  outputs: {y: input * sigmoid(input)}
  examples: [{input: [-2, 0, 1], y: [-0.238405844, 0, 0.731058579]}]

mish:
  doc: Self-regularised, non-monotonic activation.
  see: https://arxiv.org/abs/1908.08681
  inputs: [input]
  outputs: {y: input * tanh(softplus(input))}
  examples: [{input: [-2, 0, 1], y: [-0.252501483, 0, 0.865098388]}]

gelu:
  doc: Gaussian error linear unit.
  see: https://arxiv.org/abs/1606.08415
  inputs: [input]
  params: {approximate: {default: none, choices: [none, tanh]}}
  outputs:
    y: gelu_tanh(input) if approximate == "tanh" else input / 2 * (1 + erf(input / sqrt(2)))
  examples: [{input: [-1, 0, 1], y: [-0.158655254, 0, 0.841344746]}]

gelu_tanh:
  doc: Gaussian error linear unit, in its tanh approximation.
  see: https://arxiv.org/abs/1606.08415
  inputs: [x]
  outputs: {y: 0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))}
  examples: [{x: [-1, 0, 1], y: [-0.158808009, 0, 0.841191991]}]

relu6:
  doc: Rectified linear unit, capped at 6.
  see: https://arxiv.org/abs/1704.04861
  inputs: [x]
  outputs:
    y: minimum(relu(x), 6)
  examples: [{x: [-2, 1.5, 7], y: [0, 1.5, 6]}]

clipped_relu:
  doc: Rectified linear unit, capped at z.
  see: https://arxiv.org/abs/1412.5567
  inputs: [x]
  params:
    z: {default: 20.0, range: z > 0}
  outputs:
    y: minimum(relu(x), z)
  examples: [{x: [-2, 1.5, 30], y: [0, 1.5, 20]}]

leaky_relu:
  doc: Rectified linear unit with a small slope left of zero.
  see: https://en.wikipedia.org/wiki/Rectifier_(neural_networks)
  inputs: [x]
  params: {slope: 0.2}
  outputs:
    y: where(x > 0, x, slope * x)
  examples: [{x: [-2, 0, 1.5], y: [-0.4, 0, 1.5]}]

selu:
  doc: Scaled exponential linear unit, whose defaults preserve a mean of 0 and a variance of 1.
  see: https://arxiv.org/abs/1706.02515
  inputs: [x]
  params: {alpha: 1.6732632423543772, scale: 1.0507009873554805}
  outputs:
    y: scale * elu(x, alpha)
  examples: [{x: [-1, 0, 2], y: [-1.11133074, 0, 2.10140197]}]

hard_sigmoid:
  doc: Piecewise linear approximation of the logistic function.
  see: https://en.wikipedia.org/wiki/Hard_sigmoid
  inputs: [x]
  outputs:
    y: clip(0.2 * x + 0.5, 0, 1)
  examples: [{x: [-3, 1, 3], y: [0, 0.7, 1]}]

hardswish:
  doc: Piecewise quadratic approximation of silu.
  see: https://arxiv.org/abs/1905.02244
  inputs: [input]
  outputs:
    y: Piecewise((0, input <= -3), (input, input >= 3), (input * (input + 3) / 6, True))
  examples: [{input: [-4, -1.5, 4], y: [0, -0.375, 4]}]

log_sigmoid:
  doc: Logarithm of the logistic function.
  see: https://pytorch.org/docs/stable/generated/torch.nn.LogSigmoid.html
  inputs: [input]
  outputs: {y: -log(1 + exp(-input))}
  examples: [{input: [-2, 0, 1], y: [-2.12692801, -0.693147181, -0.313261688]}]

softsign:
  doc: Squash to (-1, 1), approaching the ends more slowly than tanh.
  see: https://pytorch.org/docs/stable/generated/torch.nn.Softsign.html
  inputs: [input]
  outputs: {y: input / (1 + abs(input))}
  examples: [{input: [-3, 0, 1], y: [-0.75, 0, 0.5]}]

softcap:
  doc: Bound logits smoothly to (-cap, cap).
  see: https://arxiv.org/abs/2408.00118
  inputs: [x]
  params:
    cap: {default: 30.0, range: cap > 0}
  outputs: {y: cap * tanh(x / cap)}
  examples: [{x: [-30, 0, 60], y: [-22.8478247, 0, 28.9208274]}]

swiglu:
  doc: Gated linear unit with a silu gate.
  see: https://arxiv.org/abs/2002.05202
  inputs: [gate, up]
  outputs: {y: silu(gate) * up}
  examples: [{gate: [-2, 1], up: [1, 2], y: [-0.238405844, 1.46211716]}]

geglu:
  doc: Gated linear unit with a gelu gate.
  see: https://arxiv.org/abs/2002.05202
  inputs: [gate, up]
  outputs: {y: gelu(gate) * up}
  examples: [{gate: [-1, 1], up: [1, 2], y: [-0.158655254, 1.68268949]}]

snake:
  doc: Periodic activation with a learnt frequency for each channel.
  see: https://arxiv.org/abs/2006.08195
  inputs:
    x: float[batch, channel, ...]
    alpha: float[channel]
  outputs:
    y: {formula: x + sin(alpha * x)**2 / alpha, dtype: x}
  examples: [{x: [[1, 1]], alpha: [1, 2], y: [[1.70807342, 1.41341091]]}]
