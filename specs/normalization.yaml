opgen: 1

layer_normalization:
  doc: Standardise along the last axis, then scale by gamma and shift by beta.
  see: https://arxiv.org/abs/1607.06450
  inputs:
    x: float[..., channel]
    gamma: float[channel]
    beta: float[channel]
  params:
    eps: {default: 1e-5, range: eps >= 0}
  outputs:
    y:
      formula: gamma * (x - mean(x, channel)) / sqrt(var(x, channel) + eps) + beta
      dtype: x
  examples: [{x: [[1, 3]], gamma: [1, 2], beta: [0, 1], y: [[-0.999995, 2.99999]]}]

rms_norm:
  doc: Divide by the root mean square along the last axis, then scale by weight.
  see: https://arxiv.org/abs/1910.07467
  inputs:
    x: float[..., channel]
    weight: float[channel]
  params:
    eps: {default: 1e-6, range: eps >= 0}
  outputs:
    y:
      formula: x / sqrt(mean(x**2, channel) + eps) * weight
      dtype: x
  examples: [{x: [[1, 7]], weight: [1, 2], y: [[0.199999996, 2.79999994]]}]

add_rms_norm:
  doc: Add a residual and apply rms_norm, in one pass. Returns the result and the sum.
  see: https://arxiv.org/abs/1910.07467
  inputs:
    x: float[..., channel]
    residual: float[..., channel]
    weight: float[channel]
  params:
    eps: {default: 1e-6, range: eps >= 0}
  outputs:
    y:
      formula: rms_norm(x + residual, weight, eps)
      dtype: x
    total: {formula: x + residual, dtype: residual}
  examples: [{x: [[1, 3]], residual: [[0, 4]], weight: [1, 2], y: [[0.199999996, 2.79999994]]}]

normalize:
  doc: Divide by the Euclidean length along the given axes, plus eps.
  see: https://en.wikipedia.org/wiki/Unit_vector
  inputs: [x]
  params:
    eps: {default: 1e-5, range: eps >= 0}
    axis: {type: axis, default: 1}
  outputs:
    y: x / (sqrt(sum(x**2, axis)) + eps)
  examples: [{x: [[3, 4]], y: [[0.5999988, 0.7999984]]}]
