opgen: 1

bias:
  doc: Add y, whose axes line up with those of x from `axis` on.
  see: https://docs.chainer.org/en/v7.8.1/reference/generated/chainer.functions.bias.html
  inputs:
    x: float
    y: float[along]
  params:
    axis: {type: axis, default: 1}
  axes:
    along: aligned(y, axis)
  outputs:
    z: x + y
  examples:
    - {x: [[1, 2], [3, 4]], y: [10, 20], axis: 0, z: [[11, 12], [23, 24]]}

scale:
  doc: Multiply by y, whose axes line up with those of x from `axis` on.
  see: https://docs.chainer.org/en/v7.8.1/reference/generated/chainer.functions.scale.html
  inputs:
    x: float
    y: float[along]
  params:
    axis: {type: axis, default: 1}
  axes:
    along: aligned(y, axis)
  outputs:
    z: x * y
  examples:
    - {x: [[1, 2], [3, 4]], y: [10, 20], z: [[10, 40], [30, 80]]}

prelu:
  doc: ReLU with a learnt slope W on the left, lined up with x from axis 1 on.
  see: https://arxiv.org/abs/1502.01852
  inputs:
    x: float
    W: float[channel]
  axes:
    channel: aligned(W, 1)
  outputs:
    y: where(x >= 0, x, W * x)
  examples:
    - {x: [[-1, -2], [3, -4]], W: [0.5, 0.25], y: [[-0.5, -0.5], [3, -1]]}

swish:
  doc: SiLU with a learnt sharpness beta, lined up with x from axis 1 on.
  see: https://arxiv.org/abs/1710.05941
  inputs:
    x: float
    beta: float[channel]
  axes:
    channel: aligned(beta, 1)
  outputs:
    y: x * sigmoid(beta * x)
  examples:
    - {x: [[1, 2]], beta: [1, 0], y: [[0.731058579, 1]]}
