# Each entry is an op. Write its formula as the paper prints it, and run `opgen build`.
opgen: 1

swish:
  doc: Self-gated activation.
  see: https://arxiv.org/abs/1710.05941
  inputs: [x]
  params: {beta: 1.0}
  outputs:
    y: x * sigmoid(beta * x)
  examples:
    - {x: [-2, 0, 1], y: [-0.238405844, 0, 0.731058579]}
