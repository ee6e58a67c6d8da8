opgen: 1

batch_normalization:
  doc: Standardise over the batch, then scale and shift. Training updates the running statistics, and evaluation uses them.
  see: https://arxiv.org/abs/1502.03167
  inputs:
    x: float
    gamma: float[feature]
    beta: float[feature]
    running_mean: {type: "float[feature]", optional: true, const: true}
    running_var: {type: "float[feature]", optional: true, const: true}
  params:
    eps: {default: 2e-5, range: eps >= 0}
    decay: {default: 0.9, range: 0 <= decay <= 1}
    axis: {type: axis, default: null}
  signature: [x, gamma, beta, "*", eps, running_mean, running_var, decay, axis]
  axes:
    feature: aligned(gamma, 1) if axis is None else others(axis)
    batch: others(feature)
  domain: running_var >= 0
  let:
    m: mean(x, batch)
    v: var(x, batch)
    n: size(x, batch)
    known_mean: m if running_mean is None else running_mean
    known_var: v if running_var is None else running_var
  outputs:
    y:
      formula: gamma * (x - m) / sqrt(v + eps) + beta
      dtype: x
  inference:
    y: gamma * (x - known_mean) / sqrt(known_var + eps) + beta
  updates:
    running_mean: decay * running_mean + (1 - decay) * m
    running_var: decay * running_var + (1 - decay) * v * n / maximum(n - 1, 1)
  examples:
    - {x: [[1], [3]], gamma: [2], beta: [1], y: [[-0.99998], [2.99998]]}

fixed_batch_normalization:
  doc: Standardise with given statistics, then scale and shift.
  see: https://arxiv.org/abs/1502.03167
  inputs:
    x: float
    gamma: float[feature]
    beta: float[feature]
    mean: float[feature]
    var: float[feature]
  params:
    eps: {default: 2e-5, range: eps >= 0}
    axis: {type: axis, default: null}
  axes:
    feature: aligned(gamma, 1) if axis is None else others(axis)
  domain: var >= 0
  outputs:
    y:
      formula: gamma * (x - mean) / sqrt(var + eps) + beta
      dtype: x
  examples:
    - {x: [[1], [5]], gamma: [2], beta: [1], mean: [3], var: [4], eps: 0, y: [[-1], [3]]}

batch_renormalization:
  doc: Batch normalization, corrected towards the running statistics by at most rmax and dmax.
  see: https://arxiv.org/abs/1702.03275
  inputs:
    x: float
    gamma: float[feature]
    beta: float[feature]
    running_mean: {type: "float[feature]", const: true}
    running_var: {type: "float[feature]", const: true}
  params:
    rmax: {type: float, range: rmax >= 1}
    dmax: {type: float, range: dmax >= 0}
    eps: {default: 2e-5, range: eps >= 0}
    decay: {default: 0.9, range: 0 <= decay <= 1}
    update_statistics: false
  signature: [x, gamma, beta, rmax, dmax, eps, running_mean, running_var, decay, update_statistics]
  axes:
    feature: aligned(gamma, 1)
    batch: others(feature)
  domain: running_var >= 0
  let:
    m: mean(x, batch)
    v: var(x, batch)
    n: size(x, batch)
    s: sqrt(v + eps)
    running_s: sqrt(running_var + eps)
    r: stop_gradient(clip(s / running_s, 1 / rmax, rmax))
    d: stop_gradient(clip((m - running_mean) / running_s, -dmax, dmax))
    next_mean: decay * running_mean + (1 - decay) * m
    next_var: decay * running_var + (1 - decay) * v * n / maximum(n - 1, 1)
  outputs:
    y:
      formula: gamma * ((x - m) / s * r + d) + beta
      dtype: x
  inference:
    y: gamma * (x - running_mean) / running_s + beta
  updates:
    running_mean: next_mean if update_statistics else running_mean
    running_var: next_var if update_statistics else running_var
  examples:
    - {x: [[1], [3]], gamma: [2], beta: [1], rmax: 3, dmax: 5, eps: 0,
       running_mean: [0], running_var: [4], y: [[2], [4]]}

fixed_batch_renormalization:
  doc: Batch renormalization at test time, which is fixed_batch_normalization.
  see: https://arxiv.org/abs/1702.03275
  inputs:
    x: float
    gamma: float[feature]
    beta: float[feature]
    mean: float[feature]
    var: float[feature]
  params:
    eps: {default: 2e-5, range: eps >= 0}
  axes:
    feature: aligned(gamma, 1)
  domain: var >= 0
  outputs:
    y:
      formula: gamma * (x - mean) / sqrt(var + eps) + beta
      dtype: x
  examples:
    - {x: [[1], [5]], gamma: [2], beta: [1], mean: [3], var: [4], eps: 0, y: [[-1], [3]]}

group_normalization:
  doc: Standardise each group of channels in each sample, then scale and shift each channel.
  see: https://arxiv.org/abs/1803.08494
  inputs:
    x: float[batch, (group, member), ...]
    gamma: float[(group, member)]
    beta: float[(group, member)]
  params:
    groups: {type: int, range: groups > 0}
    eps: {default: 1e-5, range: eps >= 0}
  signature: [x, groups, gamma, beta, eps]
  lengths: {group: groups}
  outputs:
    y:
      formula: gamma * (x - mean(x, (member, ...))) / sqrt(var(x, (member, ...)) + eps) + beta
      dtype: x
  examples:
    - {x: [[1, 3, 0, 8]], groups: 2, gamma: [1, 2, 3, 4], beta: [0, 0, 1, 1], eps: 0,
       y: [[-1, 2, -2, 5]]}
