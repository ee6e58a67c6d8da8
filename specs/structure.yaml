opgen: 1

add:
  doc: Sum of one or more arrays.
  see: https://numpy.org/doc/stable/reference/generated/numpy.add.html
  inputs:
    xs: {variadic: 2}
  outputs:
    y: total(xs)
  examples:
    - {xs: [[-1.5, 0.5, 7], [2, -4, 2]], y: [0.5, -3.5, 9]}

identity:
  doc: A copy of an array, or a tuple with a copy of each of several.
  see: https://docs.chainer.org/en/v7.8.1/reference/generated/chainer.functions.identity.html
  inputs:
    inputs: {variadic: 1}
  outputs:
    y: inputs
  examples:
    - {inputs: [[1, -2]], y: [1, -2]}

cast:
  doc: Convert to the float dtype typ. The gradient has the dtype of x.
  see: https://numpy.org/doc/stable/reference/generated/numpy.ndarray.astype.html
  inputs:
    x: float | int | bool
  params:
    typ: dtype
  outputs:
    y: {formula: x, dtype: typ}
  examples:
    - {x: [0.5, -2.0], typ: float32, y: [0.5, -2]}

sum_to:
  doc: Undo broadcasting, by summing down to a shape.
  see: https://docs.chainer.org/en/v7.8.1/reference/generated/chainer.functions.sum_to.html
  inputs: [x]
  params:
    shape: shape
  axes:
    copies: stretched(shape)
  outputs:
    y: sum(x, copies)
  examples:
    - {x: [[[1, 2], [3, 4]], [[5, 6], [7, 8]]], shape: [2, 1], y: [[14], [22]]}

average:
  doc: Another name for mean.
  see: https://numpy.org/doc/stable/reference/generated/numpy.average.html
  inputs:
    x: float
    weights: {type: "float[axis]", optional: true}
  params:
    axis: {type: axis, default: null}
  signature: [x, axis, weights]
  domain: weights > 0
  outputs:
    y: mean(x, axis) if weights is None else sum(x * weights, axis) / sum(weights, axis)
  examples:
    - {x: [[1, 2], [3, 4]], axis: 0, weights: [3, 1], y: [1.5, 2.5]}

batch_l2_norm_squared:
  doc: Sum of the squares in each sample.
  see: https://en.wikipedia.org/wiki/Norm_(mathematics)
  inputs:
    x: float[batch, feature, ...]
  outputs:
    y: sum(x**2, (feature, ...))
  examples:
    - {x: [[1, 2], [3, 4]], y: [5, 25]}

maxout:
  doc: Largest of each run of pool_size neighbours along an axis. Ties share the gradient evenly.
  see: https://arxiv.org/abs/1302.4389
  inputs:
    x: float[:axis, (unit, pool), ...]
  params:
    pool_size: {type: int, range: pool_size > 0}
    axis: {type: axis, default: 1}
  lengths: {pool: pool_size}
  outputs:
    y: max(x, pool)
  examples:
    - {x: [[1, 5, 4, 2]], pool_size: 2, y: [[5, 4]]}

hinge:
  doc: One-versus-rest hinge loss of the scores x for the labels t.
  see: https://en.wikipedia.org/wiki/Hinge_loss
  inputs:
    x: float[batch, label]
    t: int[batch]
  params:
    norm: {default: L1, choices: [L1, L2]}
    reduce: {default: mean, choices: [mean, "no"]}
  let:
    margin: maximum(1 - (2 * one_hot(t, label) - 1) * x, 0)
    loss: margin if norm == "L1" else margin**2
  outputs:
    y: sum(loss) / maximum(size(x, batch), 1) if reduce == "mean" else loss
  examples:
    - {x: [[-2, 3, 0.5], [5, 2, -0.5]], t: [1, 0], y: 2.5}
    - {x: [[-2, 3, 0.5]], t: [2], norm: L2, reduce: "no", y: [[0, 16, 0.25]]}

rotary_embedding:
  doc: Rotate the two halves of the last axis, as pairs, by the angles whose cos and sin are given.
  see: https://arxiv.org/abs/2104.09864
  inputs:
    x: float[..., (half, frequency)]
    cos: float[..., frequency]
    sin: float[..., frequency]
  lengths: {half: 2}
  let:
    x1, x2: unstack(x, half)
  outputs:
    y: stack((x1 * cos - x2 * sin, x1 * sin + x2 * cos), half)
  examples:
    - {x: [1, 2, 3, 4], cos: [1, 0], sin: [0, 1], y: [1, -4, 3, 2]}

cumsum:
  doc: Running sum along an axis.
  see: https://pytorch.org/docs/stable/generated/torch.cumsum.html
  inputs: [x]
  params:
    dim: axis
  outputs:
    y: cumsum(x, dim)
  examples:
    - {x: [1, 2, 3], dim: 0, y: [1, 3, 6]}

logcumsumexp:
  doc: Logarithm of the running sum of exponentials along an axis.
  see: https://pytorch.org/docs/stable/generated/torch.logcumsumexp.html
  inputs: [x]
  params:
    dim: axis
  outputs:
    y: log(cumsum(exp(x), dim))
  examples:
    - {x: [1, 2, 3], dim: 0, y: [1, 2.31326169, 3.40760596]}
