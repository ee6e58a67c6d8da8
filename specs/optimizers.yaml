opgen: 1

adamw:
  doc: One step of Adam with decoupled weight decay. Returns the new param and both new moments.
  see: https://arxiv.org/abs/1711.05101
  inputs: [param, grad, exp_avg, exp_avg_sq]
  broadcast: false
  params: &adamw_params
    step: {type: int, range: step >= 1}
    lr: {default: 1e-3, range: lr >= 0}
    beta1: {default: 0.9, range: 0 <= beta1 < 1}
    beta2: {default: 0.999, range: 0 <= beta2 < 1}
    eps: {default: 1e-8, range: eps >= 0}
    weight_decay: {default: 1e-2, range: weight_decay >= 0}
  domain: exp_avg_sq > 0
  let:
    m: beta1 * exp_avg + (1 - beta1) * grad
    v: beta2 * exp_avg_sq + (1 - beta2) * grad**2
    step_size: lr / (1 - beta1**step)
    root: sqrt(v) / sqrt(1 - beta2**step)
  outputs:
    new_param: param - (step_size * m / (root + eps) + lr * weight_decay * param)
    new_exp_avg: m
    new_exp_avg_sq: v
  examples: [{param: [1], grad: [2], exp_avg: [0], exp_avg_sq: [0], step: 1, new_param: [0.99899]}]

adamw_:
  doc: One step of adamw, which overwrites param and both moments in one pass.
  see: https://arxiv.org/abs/1711.05101
  inputs: {param: {const: true}, grad: {const: true}, exp_avg: {const: true}, exp_avg_sq: {const: true}}
  broadcast: false
  params: *adamw_params
  let:
    p, m, v: adamw(param, grad, exp_avg, exp_avg_sq, step, lr, beta1, beta2, eps, weight_decay)
  updates: {param: p, exp_avg: m, exp_avg_sq: v}
