opgen: 1

linear_cross_entropy:
  doc: >
    Cross-entropy of the logits of a linear layer, which are never stored. lse_square_scale weighs
    the z-loss, the square of each row's logsumexp.
  see: https://arxiv.org/abs/2410.10989
  inputs:
    input: float[..., d]
    linear_weight: float[v, d]
    target: int[...]
    linear_bias: {type: "float[v]", optional: true}
  broadcast: []
  params:
    reduction: {default: mean, choices: [mean, sum, none]}
    ignore_index: {type: int, default: -100}
    label_smoothing: {default: 0.0, range: 0 <= label_smoothing <= 1}
    lse_square_scale: {default: 0.0, range: lse_square_scale >= 0}
    softcap: {default: null, range: softcap > 0}
  signature: [input, linear_weight, target, "*", linear_bias, reduction, ignore_index,
              label_smoothing, lse_square_scale, softcap]
  prebuilt: examples
  let:
    raw: sum(input * linear_weight, d) + (0 if linear_bias is None else linear_bias)
    logit[..., v]: raw if softcap is None else softcap * tanh(raw / softcap)
    lse: log(sum(exp(logit), v))
    smoothing: where(label_smoothing == 0, 0, label_smoothing * mean(logit, v))
    wanted: (1 - label_smoothing) * logit[..., target] + smoothing
    z_loss: where(lse_square_scale == 0, 0, lse_square_scale * lse**2)
    counted: target != ignore_index
    each: where(counted, lse - wanted + z_loss, 0)
  outputs:
    loss: >
      each if reduction == "none"
      else sum(each, ...) / (maximum(sum(counted, ...), 1) if reduction == "mean" else 1)
  examples: [{input: [[1], [5]], linear_weight: [[1], [2], [3]], target: [2, -100], loss: 0.407605964}]

linear_kl_div:
  doc: >
    Kullback-Leibler divergence of the probabilities target from the softmax of a linear layer,
    whose logits are never stored.
  see: https://arxiv.org/abs/1503.02531
  inputs:
    student_input: float[n, d]
    student_weight: float[v, d]
    target: {type: "float[n, v]", const: true}
    shift_labels: {type: "int[n]", optional: true}
  params:
    reduction: {default: batchmean, choices: [batchmean, mean, sum]}
    ignore_index: {type: int, default: -100}
    temperature: {default: 1.0, range: temperature > 0}
  prebuilt: examples
  domain: target >= 0
  let:
    log_q: log_softmax(sum(student_input * student_weight, d) / temperature, v)
    counted: shift_labels is None or shift_labels != ignore_index
    rows: len(n) if shift_labels is None else sum(counted, n)
    total: sum(where(counted, sum(xlogy(target, target) - target * log_q, v), 0), n)
  outputs:
    loss: >
      total if reduction == "sum"
      else total / (maximum(rows, 1) * (len(v) if reduction == "mean" else 1))
  examples: [{student_input: [[1]], student_weight: [[1], [1]], target: [[1, 0]], loss: 0.693147181}]

linear_jsd:
  doc: >
    Generalised Jensen-Shannon divergence between the softmaxes of a teacher's and a student's linear
    layers, whose logits are never stored. A jsd_beta of 0 gives KL(teacher, student), and 1 the
    reverse.
  see: https://arxiv.org/abs/2306.13649
  inputs:
    student_input: float[n, d]
    student_weight: float[v, d]
    teacher_input: {type: "float[n, k]", const: true}
    teacher_weight: {type: "float[v, k]", const: true}
    shift_labels: {type: "int[n]", optional: true}
  params:
    jsd_beta: {default: 0.5, range: 0 <= jsd_beta <= 1}
    ignore_index: {type: int, default: -100}
    temperature: {default: 1.0, range: temperature > 0}
  prebuilt: examples
  let:
    log_q: log_softmax(sum(student_input * student_weight, d) / temperature, v)
    log_p: log_softmax(sum(teacher_input * teacher_weight, k) / temperature, v)
    log_m: logaddexp(log(jsd_beta) + log_p, log(1 - jsd_beta) + log_q)
    of_teacher: where(jsd_beta == 0, 1, jsd_beta) * exp(log_p) * (log_p - log_m)
    of_student: where(jsd_beta == 1, 1, 1 - jsd_beta) * exp(log_q) * (log_q - log_m)
    counted: shift_labels is None or shift_labels != ignore_index
    rows: len(n) if shift_labels is None else sum(counted, n)
  outputs:
    loss: sum(where(counted, sum(of_teacher + of_student, v), 0), n) / maximum(rows, 1)
  examples:
    - {student_input: [[1]], student_weight: [[0], [1]], teacher_input: [[1]], teacher_weight: [[9], [0]],
       loss: 0.364848832}

linear_dpo_loss:
  doc: >
    Direct preference optimisation from the last hidden states of a model and of its reference, whose
    logits are never stored. The first half of the batch is the chosen answers, and the second the
    rejected ones.
  see: https://arxiv.org/abs/2305.18290
  inputs:
    input: float[b, t, d]
    weight: float[v, d]
    target: int[b, t]
    ref_input: {type: "float[b, t, k]", const: true}
    ref_weight: {type: "float[v, k]", const: true}
  params:
    ignore_index: {type: int, default: -100}
    beta: {default: 0.1, range: beta > 0}
  let:
    log_p[b, t, v]: log_softmax(sum(input * weight, d), v)
    log_ref[b, t, v]: log_softmax(sum(ref_input * ref_weight, k), v)
    reward[b]: beta * sum(where(target != ignore_index, log_p[b, t, target] - log_ref[b, t, target], 0), t)
    chosen, rejected: split(reward, 2, b)
  outputs:
    loss: -mean(log_sigmoid(chosen - rejected), b)
  examples:
    - {input: [[[1]], [[1]]], weight: [[1], [0]], target: [[0], [1]], ref_input: [[[0]], [[0]]],
       ref_weight: [[1], [0]], beta: 1, loss: 0.313261688}
