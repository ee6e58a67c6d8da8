# Kernels that are timed beside those of examples/kernels.yaml.

depthwise_conv2d:
  inputs:
    x: {type: "float[b, c, i, j]", outside: 0}
    w: float[c, p, q]
  outputs:
    y[b, c, i, j]: sum(w * x[b, c, i + p - len(p) // 2, j + q - len(q) // 2], (p, q))

conv2d:
  inputs:
    x: {type: "float[b, c, i, j]", outside: 0}
    w: float[o, c, p, q]
  outputs:
    y[b, o, i, j]: sum(w * x[b, c, i + p - len(p) // 2, j + q - len(q) // 2], (c, p, q))

long_conv1d:
  inputs:
    x: {type: "float[b, c, t]", outside: 0}
    w: float[c, k]
  outputs:
    y[b, c, t]: sum(w * x[b, c, t + k - (len(k) - 1)], k)

max_pool:
  inputs:
    x: {type: "float[b, c, h, w]", outside: -.inf}
  lengths: {i: (len(h) + 1) // 2, j: (len(w) + 1) // 2, p: 3, q: 3}
  outputs:
    y[b, c, i, j]: max(x[b, c, 2 * i + p - 1, 2 * j + q - 1], (p, q))

stick_breaking_attention:
  inputs:
    q: float[b, h, i, d]
    k: float[b, h, j, d]
    v: float[b, h, j, e]
  let:
    z: sum(q * k, d) / sqrt(len(d))
    spent: flip(cumsum(flip(where(j < i, log(1 + exp(z)), 0), j), j), j)
  outputs:
    y[b, h, i, e]: sum(where(j < i, exp(z - spent), 0) * v, j)

triplet_lookup:
  inputs:
    table: float[v, d]
    anchor: int[n]
    near: int[n]
    far: int[n]
  let:
    own: table[anchor, d]
  outputs:
    y[n]: sum((own - table[near, d])**2 - (own - table[far, d])**2, d)
