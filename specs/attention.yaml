opgen: 1

attention:
  doc: >
    Scaled dot-product attention. Consecutive query heads share a head of key and value. A bool
    attn_mask keeps the scores where it is true, and a float one is added to them. A query that may
    see no key gives 0.
  see: [https://arxiv.org/abs/1706.03762, https://arxiv.org/abs/2205.14135]
  inputs:
    query: float[..., h, i, d]
    key: float[..., g, j, d]
    value: float[..., g, j, e]
    attn_mask: {type: "bool[..., h, i, j] | float[..., h, i, j]", optional: true, broadcast: true}
    alibi_slopes: {type: "float[..., h]", optional: true, const: true}
  params:
    is_causal: false
    scale: null
    window: {type: int, default: null, range: window > 0}
    softcap: {default: null, range: softcap > 0}
  signature: [query, key, value, attn_mask, "*", is_causal, scale, window, softcap, alibi_slopes]
  prebuilt: examples
  let:
    group: h // (len(h) // len(g))
    raw: sum(query * key[..., group, j, d], d) * (1 / sqrt(len(d)) if scale is None else scale)
    capped: raw if softcap is None else softcap * tanh(raw / softcap)
    sloped: capped if alibi_slopes is None else capped - alibi_slopes * abs(i - j)
    masked: >
      sloped if attn_mask is None
      else where(attn_mask, sloped, -inf) if is_bool(attn_mask) else sloped + attn_mask
    visible: (not is_causal or j <= i) and (window is None or abs(i - j) < window)
    score: where(visible, masked, -inf)
    weighted: sum(softmax(score, j) * value[..., group, j, e], j)
  outputs:
    y[..., h, i, e]: where(max(score, j) == -inf, 0, weighted)
  examples:
    - {query: [[[1], [0]]], key: [[[1], [0]]], value: [[[2], [4]]], y: [[[2.53788284], [3]]]}

rope:
  doc: Rotary position embedding of queries and keys, whose pairs lie half the last axis apart.
  see: https://arxiv.org/abs/2104.09864
  inputs:
    q: float[b, h, t, d]
    k: float[b, g, t, d]
    cos: {type: "float[b, t, d]", const: true, broadcast: true}
    sin: {type: "float[b, t, d]", const: true, broadcast: true}
  let:
    q1, q2: split(q, 2, d)
    k1, k2: split(k, 2, d)
  outputs:
    q_embed[b, h, t, d]: q * cos + concat((-q2, q1), d) * sin
    k_embed[b, g, t, d]: k * cos + concat((-k2, k1), d) * sin
  examples:
    - {q: [[[[1, 2]]]], k: [[[[3, 4]]]], cos: [[[0, 0]]], sin: [[[1, 1]]], q_embed: [[[[-2, 1]]]]}
