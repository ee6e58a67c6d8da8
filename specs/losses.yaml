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
  broadcast: []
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

sigmoid_cross_entropy:
  doc: Cross-entropy between the sigmoid of x and int labels t of 0 or 1. A label of -1 is ignored.
  see: https://en.wikipedia.org/wiki/Cross-entropy
  inputs: {x: float, t: int}
  broadcast: false
  params:
    normalize: true
    reduce: {default: mean, choices: [mean, "no"]}
  let:
    each: require(-1 <= t <= 1, where(t == -1, 0, log(1 + exp(x)) - t * x))
    count: sum(t != -1) if normalize else size(x, 0)
  outputs:
    loss: each if reduce == "no" else sum(each) / maximum(count, 1)
  examples: [{x: [0, 1, 5], t: [0, 1, -1], loss: 0.503204434}]

binary_cross_entropy_with_logits:
  doc: Cross-entropy between the sigmoid of input and the probabilities target.
  see: https://pytorch.org/docs/stable/generated/torch.nn.BCEWithLogitsLoss.html
  inputs:
    input: float
    target: float
    weight: {type: float, optional: true, const: true}
    pos_weight: {type: float, optional: true, const: true}
  broadcast: [weight, pos_weight]
  params:
    reduction: {default: mean, choices: [mean, sum, none]}
  signature: [input, target, weight, reduction, pos_weight]
  domain: [0 <= target <= 1, pos_weight >= 0]
  let:
    positive: target if pos_weight is None else pos_weight * target
    plain: -(positive * log_sigmoid(input) + (1 - target) * log_sigmoid(-input))
    each: plain if weight is None else weight * plain
  outputs:
    loss: Piecewise((sum(each), reduction == "sum"), (mean(each), reduction == "mean"), (each, True))
  examples: [{input: [0, 1], target: [0, 1], loss: 0.503204434}]

focal_loss:
  doc: Binary cross-entropy of logits that plays down easy cases. A negative alpha weighs no class.
  see: https://arxiv.org/abs/1708.02002
  inputs: [inputs, targets]
  broadcast: false
  params:
    alpha: {default: 0.25, range: alpha <= 1}
    gamma: {default: 2.0, range: gamma >= 0}
    reduction: {default: none, choices: [none, mean, sum]}
  let:
    wrong: targets * sigmoid(-inputs) + (1 - targets) * sigmoid(inputs)
    weight: where(alpha < 0, 1, alpha * targets + (1 - alpha) * (1 - targets))
    plain: binary_cross_entropy_with_logits(inputs, targets, reduction="none")
    each: require(0 <= targets <= 1, weight * wrong**gamma * plain)
  outputs:
    loss: Piecewise((sum(each), reduction == "sum"), (mean(each), reduction == "mean"), (each, True))
  examples: [{inputs: [0, 0], targets: [0, 1], loss: [0.129965096, 0.0433216988]}]

kl_div:
  doc: Kullback-Leibler divergence of target from the distribution whose logarithm is input.
  see: https://pytorch.org/docs/stable/generated/torch.nn.KLDivLoss.html
  inputs: [input, target]
  params:
    reduction: {default: mean, choices: [mean, batchmean, sum, none]}
    log_target: false
  domain: log_target or target > 0
  let:
    each: exp(target) * (target - input) if log_target else xlogy(target, target) - target * input
  outputs:
    loss: >
      Piecewise((mean(each), reduction == "mean"), (sum(each), reduction == "sum"),
      (sum(each) / size(input, 0), reduction == "batchmean"), (each, True))
  examples: [{input: [-1, -2], target: [0, 0.5], reduction: sum, loss: 0.65342641}]

js_div:
  doc: Jensen-Shannon divergence between the probabilities p and q, which lie along dim.
  see: https://en.wikipedia.org/wiki/Jensen-Shannon_divergence
  inputs: [p, q]
  params:
    dim: {type: axis, default: -1}
  domain: [p > 0, q > 0]
  let:
    m: (p + q) / 2
  outputs:
    loss: sum(where(p == 0, 0, p * log(p / m)) + where(q == 0, 0, q * log(q / m)), dim) / 2
  examples: [{p: [1, 0, 0], q: [0, 1, 0], loss: 0.693147181}]

bernoulli_nll:
  doc: Negative log-likelihood of x under a Bernoulli distribution with logit y.
  see: https://arxiv.org/abs/1312.6114
  inputs: [x, y]
  params:
    reduce: {default: sum, choices: [sum, mean, "no"]}
  let:
    each: log(1 + exp(y)) - x * y
  outputs:
    loss: Piecewise((sum(each), reduce == "sum"), (mean(each), reduce == "mean"), (each, True))
  examples: [{x: [0, 1], y: [0, 1], loss: 1.00640887}]

gaussian_nll:
  doc: Negative log-likelihood of x under a normal distribution, given its mean and log variance.
  see: https://arxiv.org/abs/1312.6114
  inputs: [x, mean, ln_var]
  params:
    reduce: {default: sum, choices: [sum, mean, "no"]}
  let:
    each: (ln_var + log(2 * pi) + (x - mean)**2 * exp(-ln_var)) / 2
  outputs:
    loss: Piecewise((sum(each), reduce == "sum"), (mean(each), reduce == "mean"), (each, True))
  examples: [{x: [0, 3], mean: [0, 1], ln_var: [0, 0], loss: 3.83787707}]

gaussian_kl_divergence:
  doc: Kullback-Leibler divergence of a normal distribution from the standard normal.
  see: https://arxiv.org/abs/1312.6114
  inputs: [mean, ln_var]
  params:
    reduce: {default: sum, choices: [sum, mean, "no"]}
  let:
    each: (mean**2 + exp(ln_var) - ln_var - 1) / 2
  outputs:
    loss: Piecewise((sum(each), reduce == "sum"), (mean(each), reduce == "mean"), (each, True))
  examples: [{mean: [0, 2], ln_var: [1, 0], loss: 2.35914091}]
