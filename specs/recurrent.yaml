# Recurrent cells, and the scans that run them in layers over packed sequences.
# `expit` is the built-in logistic function: beside these specs, `sigmoid` means the op of that name.
opgen: 1

rnn_cell:
  doc: One step of an Elman network.
  see: https://doi.org/10.1207/s15516709cog1402_1
  inputs: {x: float, h: float, w: list(2), b: list(2)}
  params:
    activation: {default: tanh, choices: [tanh, relu]}
  let:
    a: x @ w[0].T + b[0] + h @ w[1].T + b[1]
  outputs:
    h_next: tanh(a) if activation == "tanh" else relu(a)
  examples:
    - {x: [[1]], h: [[2]], w: [[[0.5]], [[-1]]], b: [[1], [1]], h_next: [[0.46211716]]}

gru_cell:
  doc: One step of a gated recurrent unit. The reset gate acts after the product, as in cuDNN.
  see: https://arxiv.org/abs/1406.1078
  inputs: {x: float, h: float, w: list(6), b: list(6)}
  let:
    r: expit(x @ w[0].T + b[0] + h @ w[3].T + b[3])
    z: expit(x @ w[1].T + b[1] + h @ w[4].T + b[4])
    n: tanh(x @ w[2].T + b[2] + r * (h @ w[5].T + b[5]))
  outputs:
    h_next: (1 - z) * n + z * h
  examples:
    - x: [[1]]
      h: [[1]]
      w: [[[1]], [[-1]], [[1]], [[-1]], [[1]], [[2]]]
      b: [[0], [0], [0], [0], [0], [0]]
      h_next: [[0.98201379]]

lstm_cell:
  doc: One step of a long short-term memory, with input, forget, cell and output gates in that order.
  see: https://doi.org/10.1162/neco.1997.9.8.1735
  inputs: {x: float, h: float, c: float, w: list(8), b: list(8)}
  let:
    i: expit(x @ w[0].T + b[0] + h @ w[4].T + b[4])
    f: expit(x @ w[1].T + b[1] + h @ w[5].T + b[5])
    a: tanh(x @ w[2].T + b[2] + h @ w[6].T + b[6])
    o: expit(x @ w[3].T + b[3] + h @ w[7].T + b[7])
  outputs:
    c_next: f * c + i * a
    h_next: o * tanh(c_next)
  examples:
    - x: [[1]]
      h: [[0]]
      c: [[2]]
      w: [[[0]], [[0]], [[1]], [[0]], [[1]], [[1]], [[1]], [[1]]]
      b: [[0], [0], [0], [0], [0], [0], [0], [0]]
      c_next: [[1.38079708]]
      h_next: [[0.44056481]]

n_step_rnn:
  doc: Layers of Elman networks.
  see: https://docs.chainer.org/en/v7.8.1/reference/generated/chainer.functions.n_step_rnn.html
  scan: {cell: rnn_cell, over: x, carry: {h: h_next}, emit: h_next, layers: true}
  examples:
    - n_layers: 1
      dropout_ratio: 0
      hx: [[[0], [1]]]
      ws: [[[[1]], [[2]]]]
      bs: [[[0], [0]]]
      xs: [[[1], [3]], [[-1]]]
      activation: relu
      hy: [[[1], [5]]]
      ys: [[[1], [5]], [[1]]]

n_step_birnn:
  doc: Layers of Elman networks that read each sequence in both directions.
  see: https://docs.chainer.org/en/v7.8.1/reference/generated/chainer.functions.n_step_birnn.html
  scan: {cell: rnn_cell, over: x, carry: {h: h_next}, emit: h_next, layers: true, bidirectional: true}
  examples:
    - n_layers: 1
      dropout_ratio: 0
      hx: [[[0]], [[0]]]
      ws: [[[[1]], [[2]]], [[[1]], [[3]]]]
      bs: [[[0], [0]], [[0], [0]]]
      xs: [[[1]], [[2]]]
      activation: relu
      hy: [[[4]], [[7]]]
      ys: [[[1, 7]], [[4, 2]]]

n_step_gru:
  doc: Layers of gated recurrent units.
  see: https://docs.chainer.org/en/v7.8.1/reference/generated/chainer.functions.n_step_gru.html
  scan: {cell: gru_cell, over: x, carry: {h: h_next}, emit: h_next, layers: true}
  examples:
    # With zero weights every gate is half open, so each step halves the state.
    - n_layers: 1
      dropout_ratio: 0
      hx: [[[4], [8]]]
      ws: [[[[0]], [[0]], [[0]], [[0]], [[0]], [[0]]]]
      bs: [[[0], [0], [0], [0], [0], [0]]]
      xs: [[[1], [2]], [[3]]]
      hy: [[[1], [4]]]
      ys: [[[2], [4]], [[1]]]

n_step_bigru:
  doc: Layers of gated recurrent units that read each sequence in both directions.
  see: https://docs.chainer.org/en/v7.8.1/reference/generated/chainer.functions.n_step_bigru.html
  scan: {cell: gru_cell, over: x, carry: {h: h_next}, emit: h_next, layers: true, bidirectional: true}
  examples:
    - n_layers: 1
      dropout_ratio: 0
      hx: [[[4]], [[8]]]
      ws: [[[[0]], [[0]], [[0]], [[0]], [[0]], [[0]]], [[[0]], [[0]], [[0]], [[0]], [[0]], [[0]]]]
      bs: [[[0], [0], [0], [0], [0], [0]], [[0], [0], [0], [0], [0], [0]]]
      xs: [[[1]], [[2]]]
      hy: [[[1]], [[2]]]
      ys: [[[2, 2]], [[1, 4]]]

n_step_lstm:
  doc: Layers of long short-term memories.
  see: https://docs.chainer.org/en/v7.8.1/reference/generated/chainer.functions.n_step_lstm.html
  scan: {cell: lstm_cell, over: x, carry: {h: h_next, c: c_next}, emit: h_next, layers: true}
  examples:
    - n_layers: 1
      dropout_ratio: 0
      hx: [[[1]]]
      cx: [[[4]]]
      ws: [[[[0]], [[0]], [[0]], [[0]], [[0]], [[0]], [[0]], [[0]]]]
      bs: [[[0], [0], [0], [0], [0], [0], [0], [0]]]
      xs: [[[1]], [[2]]]
      cy: [[[1]]]
      ys: [[[0.48201379]], [[0.38079708]]]

n_step_bilstm:
  doc: Layers of long short-term memories that read each sequence in both directions.
  see: https://docs.chainer.org/en/v7.8.1/reference/generated/chainer.functions.n_step_bilstm.html
  scan:
    cell: lstm_cell
    over: x
    carry: {h: h_next, c: c_next}
    emit: h_next
    layers: true
    bidirectional: true
  examples:
    - n_layers: 1
      dropout_ratio: 0
      hx: [[[1]], [[1]]]
      cx: [[[4]], [[2]]]
      ws:
        - [[[0]], [[0]], [[0]], [[0]], [[0]], [[0]], [[0]], [[0]]]
        - [[[0]], [[0]], [[0]], [[0]], [[0]], [[0]], [[0]], [[0]]]
      bs: [[[0], [0], [0], [0], [0], [0], [0], [0]], [[0], [0], [0], [0], [0], [0], [0], [0]]]
      xs: [[[1]]]
      cy: [[[2]], [[1]]]
      ys: [[[0.48201379, 0.38079708]]]
