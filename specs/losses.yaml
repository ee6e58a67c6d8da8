opgen: 1

softmax_cross_entropy:
  doc: Cross-entropy between the softmax of x along axis 1 and int labels or float soft targets t.
  see: https://en.wikipedia.org/wiki/Cross-entropy
  inputs:
    x: float[batch, classes, ...]
    t:
      type: int[batch, ...] | float[batch, classes, ...]
      const: true
    class_weight:
      type: float[classes]
      optional: true
      const: true
  params:
    normalize: true
    ignore_label: {type: int, default: -1}
    reduce: {default: mean, choices: [mean, "no"]}
    soft_target_loss: {default: cross-entropy, choices: [cross-entropy, kl-divergence]}
  signature: [x, t, normalize, class_weight, ignore_label, reduce, soft_target_loss]
  domain: is_int(t) or t >= 0
  let:
    log_p: log_softmax(x, classes)
    # An ignored label may be out of range, so it is never used as an index.
    counted: t != ignore_label
    label: where(counted, t, 0)
    weight: 1 if class_weight is None else pick(class_weight, label, classes)
    hard_loss: where(counted, -weight * pick(log_p, label, classes), 0)
    count: sum(counted) if normalize else size(x, batch)
    cross_entropy: -sum(t * log_p, classes)
    soft_loss: >
      cross_entropy if soft_target_loss == "cross-entropy"
      else cross_entropy + sum(t * log(t + 1e-7), classes)
  outputs:
    loss: >
      (hard_loss if reduce == "no" else sum(hard_loss) / maximum(count, 1)) if is_int(t)
      else (soft_loss if reduce == "no" else mean(soft_loss))
  examples:
    - {x: [[1, 2, 3], [0, 0, 0]], t: [2, 0], loss: 0.753109127}
    - {x: [[1, 2, 3], [0, 0, 0]], t: [2, -1], reduce: "no", loss: [0.407605964, 0]}
    - {x: [[1, 2, 3], [0, 0, 0]], t: [2, -1], normalize: false, class_weight: [1, 1, 3], loss: 0.611408947}
    - {x: [[1, 2, 3]], t: [[0.5, 0, 0.5]], loss: 1.40760596}
