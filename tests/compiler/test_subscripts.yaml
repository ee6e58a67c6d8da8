pooling:
  inputs:
    x: float[b, t]
  params:
    stride: {type: int, default: 2}
  lengths:
    o: len(t) // stride
    k: stride
  outputs:
    y[b, o]: max(x[b, o * stride + k], k)

diagonal:
  inputs:
    s: float[i, j]
  outputs:
    y: s[i, i] * sum(s[i, i], i)

distances:
  inputs:
    x: float[i, d]
  outputs:
    y[i, j]: sum((x[i, d] - x[j, d])**2, d)

bilinear:
  inputs:
    image: {type: "float[i, j]", outside: clamp}
    u: float[n]
    v: float[n]
  let:
    r: floor(u)
    c: floor(v)
    top: image[r, c] * (1 - (v - c)) + image[r, c + 1] * (v - c)
    bottom: image[r + 1, c] * (1 - (v - c)) + image[r + 1, c + 1] * (v - c)
  outputs:
    y: top * (1 - (u - r)) + bottom * (u - r)

differences:
  inputs: [x, w]
  outputs:
    y: sum(w * (x[..., 1:] - x[..., :-1]), -1) * x[..., ::-1][..., :-1]

leading_slices:
  inputs: [x]
  outputs:
    y: x[:, 1:, :-1] * x[:, :-1, -4:]

components:
  inputs:
    x: float[..., 3]
    w: float[3]
  outputs:
    y: x[..., 0] * w[1] - x[..., -1] * w[0]

edges:
  inputs:
    a: {type: "float[t]", outside: clamp}
    b: {type: "float[t]", outside: reflect}
  outputs:
    y: a[t - 2] * b[t + 4]

rearranged:
  inputs: [x]
  let:
    first, second: split(flip(roll(x, 1, -1), -1), [1], -1)
  outputs:
    y: pad(concat((second, 2 * first, x), -1), (1, 2), "reflect")

reordered:
  inputs:
    w: float[b, c]
    x: float[b, c, t]
  outputs:
    y[t, b, c]: sum(x * w, c)

linear_attention:
  inputs:
    k: float[t, d]
    v: float[t, e]
    q: float[t, d]
  let:
    memory[t, d, e]: memory[t - 1, d, e] / 2 + k * v
  outputs:
    y[t, e]: sum(q * memory, d)

elman:
  inputs:
    x: float[b, t, c]
    w: float[c, k]
    start: float[b, c]
  let:
    h[b, t, c]: tanh(x + sum(w * h[b, t - 1, k], k))
  initial: {h: start}
  outputs:
    last: h[b, -1, c]

oscillator:
  inputs:
    force: float[t, n]
  let:
    pull: force - sin(angle[t - 1, n])
    speed[t, n]: speed[t - 1, n] + 0.1 * pull
    angle[t, n]: angle[t - 1, n] + 0.1 * speed
  initial: {angle: 1}
  outputs:
    y: angle * speed

second_order:
  inputs:
    x: float[t]
  let:
    h[t]: x + h[t - 1] / 2 - h[t - 2] * x / 4
  initial: {h: 2}
  outputs:
    y: h - h[t - 1]

sliced_recurrence:
  inputs:
    x: float[b, t]
  outputs:
    h[b, t]: h[b, t - 1] / 2 + x[:, 1:] - x[:, :-1]

forward_algorithm:
  inputs:
    emission: float[t, j]
    transition: float[i, j]
  let:
    alpha[t, j]: emission + log(sum(exp(alpha[t - 1, i] + transition), i))
  outputs:
    y: log(sum(exp(alpha[-1, j]), j))
