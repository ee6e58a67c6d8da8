# Ops and cells of every form that the compiler tells apart.

mlp:
  inputs: {x: float, w: list(2), b: {optional: true}}
  let:
    a: x @ w[0].T if b is None else x @ w[0].T + b
  outputs:
    y: log(1 + exp(a)) @ w[1]
    energy: sum(a**2, -1)

attention:
  inputs: [q, k, v]
  let:
    s: q @ k.T / sqrt(size(q, -1))
  outputs:
    y: (exp(s) / sum(exp(s), -1)) @ v

cosine:
  inputs: [x, w]
  outputs:
    y: (x @ w.T) / (sqrt(sum(x**2, -1)) * sqrt(sum(w**2, -1)).T)

maxout:
  inputs: [x, w]
  params:
    pool: {type: int, default: 2}
  outputs:
    y: max(reshape(x @ w.T, (size(x, 0), -1, pool)), axis=-1)

norm:
  inputs: [a]
  outputs:
    y: (a - mean(a, -1)) / sqrt(var(a, -1) + 0.1)

normed_cell:
  inputs: {x: float, h: float, c: float, w: list(5), gain: float}
  params: {leak: 0.25}
  let:
    f: 1 / (1 + exp(-norm(x @ w[0].T) - gain * norm(h @ w[1].T)))
  outputs:
    c_next: f * c + (1 - f) * tanh(x @ w[2].T + h @ w[3].T)
    h_next: leak * h + tanh(norm(c_next)) @ w[4]
normed:
  scan: {cell: normed_cell, over: x, carry: {h: h_next, c: c_next}, emit: h_next, layers: true, bidirectional: true}

chained_cell:
  inputs: {x: float, h: float, w: list(5), rate: float}
  random: {noise: normal}
  let:
    r: sigmoid(x @ w[0].T + (h @ w[1].T) @ w[2].T)
  outputs:
    h_next: exp(-exp(rate)) * h + tanh((r * h) @ w[3].T + noise / 10)
    y: h_next @ w[4].T
chained:
  scan: {cell: chained_cell, over: x, carry: {h: h_next}, emit: y, layers: true}
chained_plain:
  scan: {cell: chained_cell, over: x, axis: 1, carry: {h: h_next}, emit: [y, h_next]}

delayed_cell:
  inputs: {x: float, h: float, before: float, w: list(2), skip: bool}
  outputs:
    h_next: where(skip, h, spike(x @ w[0].T + before @ w[1].T) - h / 2)
    previous: h
    total: sum(h_next * h, -1)
delayed:
  scan: {cell: delayed_cell, over: [x, skip], carry: {h: h_next, before: previous}, emit: total}

batch_normed_cell:
  inputs: {x: float, h: float, w: list(2)}
  let:
    a: x @ w[0].T
  outputs:
    h_next: tanh(a - mean(a, 0) / 2 + (w[1] @ h.T).T / size(h, 0))
batch_normed:
  scan: {cell: batch_normed_cell, over: x, carry: {h: h_next}, emit: h_next, layers: true}

fast_weights_cell:
  inputs: [memory, k, v]
  outputs:
    memory_next: memory / 2 + k.T @ v
    y: k @ memory_next
  examples:
    - {memory: [[2, 0], [0, 2]], k: [[1, 0]], v: [[0, 1]], y: [[1, 1]]}
fast_weights:
  scan: {cell: fast_weights_cell, over: [k, v], carry: {memory: memory_next}, emit: y}

mamba_cell:
  inputs:
    h: float[b, d, n]
    x: float[b, d]
    into: float[b, n]
    read: float[b, n]
    a: float[d, n]
  outputs:
    h_next: exp(-x**2 * a**2) * h + into * x
    y: sum(read * h_next, n)
mamba:
  scan: {cell: mamba_cell, over: [x, into, read], axis: 1, carry: {h: h_next}, emit: y}

noisy_cell:
  inputs: {h: float, g: float, x: float, count: int}
  params:
    scale: 0.5
    form: {default: damped, choices: [damped, peak]}
  random:
    noise: uniform(0, 1)
    keep: bernoulli(0.8)
  outputs:
    h_next: where(keep, g / 2, h / 3) + scale * noise * x + count
    g_next: tanh(h + g) if form == "damped" else x - h / (1 + max(abs(h), axis=-1))
noisy:
  scan: {cell: noisy_cell, over: [x, count], axis: -1, carry: {h: h_next, g: g_next}, emit: g_next}

centred_cell:
  inputs: [h, x, u]
  outputs:
    h_next: tanh(u * (h - mean(h, 0)) + x)
centred:
  scan: {cell: centred_cell, over: x, carry: {h: h_next}, emit: h_next}

independent_cell:
  inputs: [x, h, u]
  outputs:
    h_next: tanh(u * h + x)
independent:
  scan: {cell: independent_cell, over: x, carry: {h: h_next}, emit: h_next, layers: true}

# A declared gradient that reduces, and is not linear.
clip_row_gradient:
  inputs: [x]
  outputs: {y: x}
  backward:
    x: grad(y) / sqrt(1 + sum(grad(y)**2, -1))
clipped_cell:
  inputs: {x: float, h: float, w: list(2)}
  outputs:
    h_next: tanh(clip_row_gradient(x @ w[0].T + h @ w[1].T))
clipped:
  scan: {cell: clipped_cell, over: x, carry: {h: h_next}, emit: h_next}

# A product written as a sum, whose axis the state lacks.
summed_cell:
  inputs: {x: "float[b, i]", h: "float[b, j]", w: "float[i, j]"}
  outputs:
    h_next: tanh(sum(x * w, i) + h)
summed:
  scan: {cell: summed_cell, over: x, carry: {h: h_next}, emit: h_next, layers: true}

resetting_cell:
  inputs: {x: float, h: float, reset: {type: bool, optional: true}}
  outputs:
    h_next: tanh(x + (h if reset is None else where(reset, 0, h)) / 2)
resetting:
  scan: {cell: resetting_cell, over: [reset, x], carry: {h: h_next}, emit: h_next}
resetting_twice:
  inputs: {x: "float[t, c]", h: "float[c]", reset: {type: "bool[t, c]", optional: true}}
  let:
    a, first: resetting(x, h, reset)
    b, second: resetting(first, a)
  outputs: {y: second}
