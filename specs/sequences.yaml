opgen: 1

embedding:
  doc: The rows of weight that input names. The row padding_idx gets no gradient.
  see: https://pytorch.org/docs/stable/generated/torch.nn.functional.embedding.html
  inputs:
    input: int[...]
    weight: float[v, d]
  params:
    padding_idx: {type: int, default: null}
  prebuilt: examples
  let:
    row: weight[input, d]
    held: where(input == padding_idx % len(v), stop_gradient(row), row)
  outputs:
    y[..., d]: row if padding_idx is None else require(-len(v) <= padding_idx < len(v), held)
  examples: [{input: [1, 1, 0], weight: [[1, 2], [3, 4]], y: [[3, 4], [3, 4], [1, 2]]}]

causal_conv1d:
  doc: Convolve each channel with its own filter, whose last tap lies on the current step.
  see: https://github.com/Dao-AILab/causal-conv1d
  inputs:
    x: {type: "float[b, c, t]", outside: 0}
    weight: float[c, k]
    bias: {type: "float[c]", optional: true}
  params:
    activation: {default: null, choices: [null, silu, swish]}
  signature: [x, weight, bias, "*", activation]
  prebuilt: examples
  let:
    z: sum(weight * x[b, c, t + k - (len(k) - 1)], k) + (0 if bias is None else bias)
  outputs:
    y[b, c, t]: z if activation is None else silu(z)
  examples: [{x: [[[1, 2, 3]]], weight: [[10, 1]], y: [[[1, 12, 23]]]}]

selective_scan:
  doc: Mamba's state-space recurrence, whose step delta and matrices B and C change along the sequence.
  see: https://arxiv.org/abs/2312.00752
  inputs:
    u: float[b, c, t]
    delta: float[b, c, t]
    A: float[c, n]
    B: float[b, n, t]
    C: float[b, n, t]
    D: {type: "float[c]", optional: true}
    z: {type: "float[b, c, t]", optional: true}
    delta_bias: {type: "float[c]", optional: true}
  params:
    delta_softplus: false
  prebuilt: examples
  let:
    biased: delta if delta_bias is None else delta + delta_bias
    step: softplus(biased) if delta_softplus else biased
    h[b, c, t, n]: exp(step * A) * h[b, c, t - 1, n] + step * u * B
    read: sum(C * h, n) + (0 if D is None else D * u)
  outputs:
    y[b, c, t]: read if z is None else read * silu(z)
  examples:
    - {u: [[[1, 2]]], delta: [[[1, 1]]], A: [[-1]], B: [[[1, 1]]], C: [[[1, 1]]], y: [[[1, 2.36787944]]]}

wkv:
  doc: >
    RWKV-4's attention, a mean of the values so far with the weights exp(key). Each step back
    multiplies a weight by exp(-exp(time_decay)), and time_first is added to the current key.
  see: https://arxiv.org/abs/2305.13048
  inputs:
    time_decay: float[c]
    time_first: float[c]
    key: float[b, t, c]
    value: float[b, t, c]
  let:
    kept: exp(-exp(time_decay))
    a[b, t, c]: kept * a[b, t - 1, c] + exp(key) * value
    w[b, t, c]: kept * w[b, t - 1, c] + exp(key)
    now: exp(time_first + key)
  outputs:
    y[b, t, c]: (a[b, t - 1, c] + now * value) / (w[b, t - 1, c] + now)
  examples: [{time_decay: [0], time_first: [0], key: [[[0], [0]]], value: [[[1], [3]]], y: [[[1], [2]]]}]
