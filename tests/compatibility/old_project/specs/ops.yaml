opgen: 1

leak:
  inputs: [x]
  params: {alpha: 0.5}
  outputs:
    y: where(x >= 0, x, alpha * (exp(x) - 1))

decay_cell:
  inputs: [h, x]
  outputs:
    h_next: h / 2 + x

decay:
  scan: {cell: decay_cell, over: x, carry: {h: h_next}, emit: h_next}
