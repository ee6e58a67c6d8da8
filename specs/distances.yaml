# Errors, similarities, and the losses that are built on them.
opgen: 1

absolute_error:
  doc: Absolute difference.
  see: https://en.wikipedia.org/wiki/Mean_absolute_error
  inputs: [x0, x1]
  broadcast: false
  outputs: {y: abs(x0 - x1)}
  examples: [{x0: [1, 2], x1: [4, 1], y: [3, 1]}]

squared_error:
  doc: Squared difference.
  see: https://en.wikipedia.org/wiki/Mean_squared_error
  inputs: [x0, x1]
  broadcast: false
  outputs: {y: (x0 - x1)**2}
  examples: [{x0: [1, 2], x1: [4, 1], y: [9, 1]}]

squared_difference:
  doc: Squared difference; the same as squared_error.
  see: https://en.wikipedia.org/wiki/Mean_squared_error
  inputs: [x1, x2]
  broadcast: false
  outputs: {y: (x1 - x2)**2}
  examples: [{x1: [1, 2], x2: [4, 1], y: [9, 1]}]

mean_absolute_error:
  doc: Mean of the absolute differences of all elements.
  see: https://en.wikipedia.org/wiki/Mean_absolute_error
  inputs: [x0, x1]
  broadcast: false
  outputs: {loss: mean(abs(x0 - x1))}
  examples: [{x0: [1, 2], x1: [4, 1], loss: 2}]

mean_squared_error:
  doc: Mean of the squared differences of all elements.
  see: https://en.wikipedia.org/wiki/Mean_squared_error
  inputs: [x0, x1]
  broadcast: false
  outputs: {loss: mean((x0 - x1)**2)}
  examples: [{x0: [1, 2], x1: [4, 1], loss: 5}]

huber_loss:
  doc: Half the squared error up to delta, and linear beyond it.
  see: https://en.wikipedia.org/wiki/Huber_loss
  inputs: [x, t]
  broadcast: false
  params:
    delta: {type: float, range: delta > 0}
    reduce: {default: sum_along_second_axis, choices: [sum_along_second_axis, "no"]}
  let:
    each: where(abs(x - t) < delta, (x - t)**2 / 2, delta * (abs(x - t) - delta / 2))
  outputs:
    loss: each if reduce == "no" else sum(each, 1)
  examples: [{x: [[0.5, 3]], t: [[0, 0]], delta: 1, loss: [2.625]}]

contrastive:
  doc: Pull together the pairs labelled 1, and push those labelled 0 at least margin apart.
  see: https://doi.org/10.1109/CVPR.2006.100
  inputs: {x0: "float[batch, k]", x1: "float[batch, k]", y: "int[batch]"}
  params:
    margin: {default: 1.0, range: margin > 0}
    reduce: {default: mean, choices: [mean, "no"]}
  let:
    squared: sum((x0 - x1)**2, k)
    each: require(0 <= y <= 1, where(y != 0, squared, maximum(margin - sqrt(squared), 0)**2) / 2)
  outputs:
    loss: each if reduce == "no" else sum(each) / maximum(size(x0, batch), 1)
  examples: [{x0: [[3, 4], [0.3, 0.4]], x1: [[0, 0], [0, 0]], y: [1, 0], loss: 6.3125}]

triplet:
  doc: Ask that anchor be nearer to positive than to negative, by margin in squared distance.
  see: https://arxiv.org/abs/1503.03832
  inputs: {anchor: "float[batch, k]", positive: "float[batch, k]", negative: "float[batch, k]"}
  broadcast: false
  params:
    margin: {default: 0.2, range: margin > 0}
    reduce: {default: mean, choices: [mean, "no"]}
  let:
    each: maximum(sum((anchor - positive)**2 - (anchor - negative)**2, k) + margin, 0)
  outputs:
    loss: each if reduce == "no" else sum(each) / maximum(size(anchor, batch), 1)
  examples: [{anchor: [[0, 0]], positive: [[1, 1]], negative: [[0, 1]], loss: 1.2}]

cosine_similarity:
  doc: Cosine of the angle between vectors along dim, each taken to be at least eps long.
  see: https://pytorch.org/docs/stable/generated/torch.nn.functional.cosine_similarity.html
  inputs: [x1, x2]
  params:
    dim: {type: axis, default: 1}
    eps: {default: 1e-8, range: eps >= 0}
  let:
    # A vector of one entry is repeated to the other's length.
    n: size(x1 * x2, dim)
    length1: maximum(sqrt(sum(x1**2, dim) * (n / maximum(size(x1, dim), 1))), eps)
    length2: maximum(sqrt(sum(x2**2, dim) * (n / maximum(size(x2, dim), 1))), eps)
  outputs:
    y: sum(x1 * x2, dim) / (length1 * length2)
  examples: [{x1: [[3, 4], [0, 0]], x2: [[1, 0], [1, 0]], y: [0.6, 0]}]
