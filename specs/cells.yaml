opgen: 1

lstm:
  doc: One LSTM step from the interleaved gates x. Rows of c_prev that x lacks pass through to c.
  see: https://doi.org/10.1162/neco.1997.9.8.1735
  inputs:
    c_prev: float[batch, unit, ...]
    x: float[batch, (unit, gate), ...]
  lengths: {gate: 4}
  let:
    a, i, f, o: unstack(x, gate)
  outputs:
    c: {formula: tanh(a) * sigmoid(i) + sigmoid(f) * c_prev, extra_rows: c_prev}
    h: sigmoid(o) * tanh(c)
  examples:
    - {c_prev: [[2]], x: [[1, 0, 0, 0]], c: [[1.38079708]], h: [[0.440564814]]}

slstm:
  doc: One S-LSTM step, which merges two children of a binary tree. The gates are as in lstm.
  see: https://arxiv.org/abs/1503.04881
  inputs:
    c_prev1: float[batch, unit, ...]
    c_prev2: float[batch, unit, ...]
    x1: float[batch, (unit, gate), ...]
    x2: float[batch, (unit, gate), ...]
  lengths: {gate: 4}
  let:
    a1, i1, f1, o1: unstack(x1, gate)
    a2, i2, f2, o2: unstack(x2, gate)
    c1: tanh(a1) * sigmoid(i1) + sigmoid(f1) * c_prev1
    c2: tanh(a2) * sigmoid(i2) + sigmoid(f2) * c_prev2
  outputs:
    c: c1 + c2
    h: sigmoid(o1 + o2) * tanh(c)
  examples:
    - {c_prev1: [[2]], c_prev2: [[4]], x1: [[1, 0, 0, 0]], x2: [[0, 0, 0, 0]], c: [[3.38079708]]}

tree_lstm:
  doc: One N-ary Tree-LSTM step. x has the blocks a, i and o, then a forget gate for each child.
  see: https://arxiv.org/abs/1503.00075
  inputs:
    cs: {type: "float[batch, unit, ...]", variadic: 2}
    x: float[batch, (gate, unit), ...]
  lengths: {gate: 3 + len(cs)}
  let:
    gates: unstack(x, gate)
  outputs:
    c: tanh(gates[0]) * sigmoid(gates[1]) + total(sigmoid(gates[3 + index(cs)]) * cs)
    h: sigmoid(gates[2]) * tanh(c)
  examples:
    - {cs: [[[2]], [[4]]], x: [[1, 0, 0, 0, 0]], c: [[3.38079708]]}

simplified_dropconnect:
  doc: A linear layer on the flattened samples of x, which drops each weight with probability ratio.
  see: https://proceedings.mlr.press/v28/wan13.html
  inputs:
    x: float[batch, feature, ...]
    W: float[unit, (feature, ...)]
    b: {type: "float[unit]", optional: true}
    mask: {type: "bool[batch?, unit, (feature, ...)]", optional: true}
  params:
    ratio: {default: 0.5, range: 0 <= ratio < 1}
    train: true
    use_batchwise_mask: true
  signature: [x, W, b, ratio, train, mask, use_batchwise_mask]
  random:
    keep: bernoulli(1 - ratio)
  let:
    drawn: keep if use_batchwise_mask else sum(keep * (batch == 0), batch)
    kept: mask if mask is not None else drawn if train else 1
    product: sum(W * kept * x, (feature, ...)) / (1 - ratio if train else 1)
  outputs:
    y: product if b is None else product + b
  examples:
    - {x: [[1, 2]], W: [[3, 4]], b: [1], keep: [[[false, true]]], y: [[17]]}
