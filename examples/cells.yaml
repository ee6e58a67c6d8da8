# Cells that no framework ships. Build them with `opgen build examples/cells.yaml -o cells`.
opgen: 1

zoneout_gru_cell:
  doc: A gated recurrent unit in which each entry of the state sits out a step at random.
  see: https://arxiv.org/abs/1606.01305
  inputs: {x: float, h: float, w: list(6), b: list(6)}
  params:
    ratio: {default: 0.1, range: 0 <= ratio <= 1}
  random:
    update: bernoulli(1 - ratio)
  let:
    candidate: gru_cell(x, h, w, b)
  outputs:
    h_next: where(update, candidate, h)
  inference:
    h_next: ratio * h + (1 - ratio) * candidate

n_step_zoneout_gru:
  doc: Layers of gated recurrent units with zoneout, drawn afresh at each step.
  scan: {cell: zoneout_gru_cell, over: x, carry: {h: h_next}, emit: h_next, layers: true}

# The cells below have no matrix product, so each scan is one kernel with the time loop inside.

min_gru_cell:
  doc: A minimal GRU. The gate k and the candidate v are projections of the input alone.
  see: https://arxiv.org/abs/2410.01201
  inputs: [h, k, v]
  let:
    z: sigmoid(k)
  outputs:
    h_next: (1 - z) * h + z * v

min_gru:
  doc: A minimal GRU over (batch, time, hidden).
  scan: {cell: min_gru_cell, over: [k, v], axis: 1, carry: {h: h_next}, emit: h_next}

selective_cell:
  doc: A diagonal state-space step whose step size and projections depend on the input.
  see: https://arxiv.org/abs/2312.00752
  inputs: [h, x, delta, b, c, a]
  domain: [delta > 0, a < 0]
  outputs:
    h_next: exp(delta * a) * h + delta * b * x
    y: c * h_next

selective_scan:
  doc: A selective state-space model over (batch, time, channel).
  scan: {cell: selective_cell, over: [x, delta, b, c], axis: 1, carry: {h: h_next}, emit: y}

lif_cell:
  doc: A leaky integrate-and-fire neuron. It resets by subtraction, and `spike` gives its gradient.
  see: https://arxiv.org/abs/1901.09948
  inputs: [v, current]
  params:
    decay: {default: 0.9, range: 0 <= decay <= 1}
    threshold: 1.0
  let:
    charged: decay * v + current
  outputs:
    fired: spike(charged - threshold)
    v_next: charged - threshold * fired

lif:
  doc: Leaky integrate-and-fire neurons over (batch, time, neuron).
  scan: {cell: lif_cell, over: current, axis: 1, carry: {v: v_next}, emit: fired}
