conv2d:
  inputs:
    x: {type: "float[n, c, h, w]", outside: 0}
    f: float[o, c, p, q]
  params:
    stride: {type: int, default: 2}
    dilation: {type: int, default: 2}
    padding: {type: int, default: 1}
  lengths:
    i: (len(h) + 2 * padding - dilation * (len(p) - 1) - 1) // stride + 1
    j: (len(w) + 2 * padding - dilation * (len(q) - 1) - 1) // stride + 1
  outputs:
    y[n, o, i, j]: sum(f * x[n, c, i * stride + p * dilation - padding, j * stride + q * dilation - padding], (c, p, q))

max_pool:
  inputs:
    x: {type: "float[..., h, w]", outside: -inf}
  lengths: {i: (len(h) + 1) // 2, j: (len(w) + 1) // 2, p: 3, q: 3}
  outputs:
    y[..., i, j]: max(x[..., 2 * i + p - 1, 2 * j + q - 1], (p, q))

alibi:
  inputs:
    q: float[h, t, d]
    k: float[h, t, d]
    v: float[h, t, d]
  let:
    slope[h]: 2 ** (-8 * (h + 1) / len(h))
    s[h, t, u]: sum(q * k[h, u, d], d) / sqrt(len(d)) - slope * abs(t - u)
    p: softmax(where(u <= t, s, -inf), u)
  outputs:
    y[h, t, d]: sum(p * v[h, u, d], u)

banded_attention:
  inputs:
    q: float[t, d]
    k: {type: "float[t, d]", outside: 0}
    v: {type: "float[t, e]", outside: 0}
  params:
    window: {type: int, default: 3}
  lengths: {w: window}
  let:
    s[t, w]: where(t - w >= 0, sum(q * k[t - w, d], d), -inf)
  outputs:
    y[t, e]: sum(softmax(s, w) * v[t - w, e], w)

stable_wkv:
  inputs:
    w: float[c]
    u: float[c]
    k: float[b, t, c]
    v: float[b, t, c]
  let:
    m[b, t, c]: maximum(m[b, t - 1, c] - exp(w), k)
    old: exp(m[b, t - 1, c] - exp(w) - m)
    num[b, t, c]: old * num[b, t - 1, c] + exp(k - m) * v
    den[b, t, c]: old * den[b, t - 1, c] + exp(k - m)
    new: exp(u + k - m[b, t - 1, c])
  initial: {m: -30}
  outputs:
    y[b, t, c]: (num[b, t - 1, c] + new * v) / (den[b, t - 1, c] + new)

delta_rule:
  inputs:
    q: float[t, d]
    k: float[t, d]
    v: float[t, e]
    beta: float[t]
    s0: {type: "float[d, e]", optional: true}
  let:
    error: v - sum(S[t - 1, d, e] * k, d)
    S[t, d, e]: S[t - 1, d, e] + beta * k * error
  initial:
    S: 0 if s0 is None else s0
  outputs:
    y[t, e]: sum(q * S, d) + sum(S[-1], d)

grid_sample:
  inputs:
    image: {type: "float[n, c, h, w]", outside: 0}
    grid: float[n, i, j, 2]
  lengths: {a: 2, b: 2}
  let:
    x: (grid[..., 0] + 1) / 2 * (len(w) - 1)
    y: (grid[..., 1] + 1) / 2 * (len(h) - 1)
    x0: floor(x) + a
    y0: floor(y) + b
  outputs:
    out[n, c, i, j]: sum((1 - abs(x - x0)) * (1 - abs(y - y0)) * image[n, c, y0, x0], (a, b))

quaternion:
  inputs:
    p: float[..., 4]
    q: float[..., 4]
  let:
    a, b, c, d: unstack(p, -1)
    w: a * q[..., 0] - b * q[..., 1] - c * q[..., 2] - d * q[..., 3]
    x: a * q[..., 1] + b * q[..., 0] + c * q[..., 3] - d * q[..., 2]
    y: a * q[..., 2] - b * q[..., 3] + c * q[..., 0] + d * q[..., 1]
    z: a * q[..., 3] + b * q[..., 2] - c * q[..., 1] + d * q[..., 0]
  outputs:
    r: stack((w, x, y, z), -1)

cross:
  inputs: [a, b]
  outputs:
    y: torch.stack([a[..., 1] * b[..., 2] - a[..., 2] * b[..., 1], a[..., 2] * b[..., 0] - a[..., 0] * b[..., 2], a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]], dim=-1)

wave:
  inputs:
    u0: float[x]
    c: float[x]
  params:
    steps: {type: int, default: 4}
  lengths: {t: steps}
  initial: {u: u0}
  outputs:
    u[t, x]: 2 * u[t - 1, x] - u[t - 2, x] + c**2 * (u[t - 1, (x + 1) % len(x)] - 2 * u[t - 1, x] + u[t - 1, (x - 1) % len(x)])

heat:
  inputs:
    u0: float[x]
  lengths: {t: 3}
  initial: {u: u0}
  let:
    u[t, x]: where(0 < x < len(x) - 1, u[t - 1, x] + (u[t - 1, x - 1] - 2 * u[t - 1, x] + u[t - 1, x + 1]) / 4, u[t - 1, x])
  outputs:
    y: u[-1]

gravity:
  inputs:
    x: float[i, 3]
    m: float[i]
  let:
    r: x[j] - x[i]
    d2: sum(r**2, -1)
  outputs:
    a: sum(where(i != j, m[j] * r / d2**1.5, 0), j)

soft_dtw:
  inputs:
    cost: float[i, j]
  let:
    r[i, j]: cost - log(exp(-r[i - 1, j]) + exp(-r[i, j - 1]) + exp(-r[i - 1, j - 1]))
  outputs:
    y: r[-1, -1]

ctc:
  inputs:
    logp: float[t, v]
    labels: {type: "int[s]", outside: -1}
  let:
    skip: (s >= 2) & (labels != labels[s - 2])
    a[t, s]: exp(logp[t, labels]) * where(t == 0, s < 2, a[t - 1, s] + where(s > 0, a[t - 1, s - 1], 0) + where(skip, a[t - 1, s - 2], 0))
  outputs:
    y: -log(a[-1, -1] + a[-1, -2])

segment_mean:
  inputs:
    x: float[n, d]
    ids: int[n]
  params:
    segments: {type: int, default: 3}
  lengths: {s: segments}
  outputs:
    y[s, d]: sum(where(ids == s, x, 0), n) / maximum(sum(ids == s, n), 1)

experts:
  inputs:
    x: float[n, d]
    w: float[e, d, f]
    logits: float[n, e]
    chosen: int[n, k]
  outputs:
    y[n, f]: sum(softmax(logits[n, chosen], k) * sum(x * w[chosen, d, f], d), k)

shifted_loss:
  inputs:
    logits: float[b, t, v]
    tokens: int[b, t]
  let:
    logp: log_softmax(logits[:, :-1], v)
  outputs:
    y: -mean(logp[b, t, tokens[:, 1:]])

crf:
  inputs:
    emit: float[t, k]
    trans: float[k, l]
    tags: int[t]
  let:
    alpha[t, k]: emit + where(t == 0, 0, logsumexp(alpha[t - 1, j] + trans[j, k], j))
    gold: sum(emit[t, tags], t) + sum(trans[tags[:-1], tags[1:]], t)
  outputs:
    y: logsumexp(alpha[-1], k) - gold

both_ways:
  inputs:
    x: float[..., t]
  let:
    f[..., t]: x + f[..., t - 1] / 2
    g[..., t]: x + g[..., t + 1] / 2
  outputs:
    y: concat((f, g), -1)

gru:
  inputs:
    x: float[t, c]
    u: float[c, k]
  let:
    z: sigmoid(x + sum(u * h[t - 1, k], k))
    reset[t, c]: z * h[t - 1, c]
    h[t, c]: (1 - z) * h[t - 1, c] + z * tanh(x + sum(u * reset[t, k], k))
  outputs:
    y: h

axis_named_input:
  inputs:
    q: float[i, d]
    w: float[k]
    k: {type: "float[i, d]", outside: 0}
  outputs:
    y[i, d]: q * sum(w * k[i - k, d], k)

bare_product:
  inputs: [a, b]
  outputs:
    y[j, i]: sum(a[i, k] * b[k, j], k)

called_cell:
  inputs:
    x: float[t, b, g]
    w: float[u, g]
  let:
    c[t, b, u], h[t, b, u]: cell(c[t - 1], x + h[t - 1] @ w)
  outputs:
    y: h * c

cell:
  inputs:
    before: float[u]
    gates: float[(half, u)]
  lengths: {half: 2}
  let:
    keep, new: unstack(gates, half)
    c: sigmoid(keep) * before + new
  outputs:
    state: c
    h: tanh(c)
