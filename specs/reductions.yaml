opgen: 1

sum:
  doc: Sum over the given axes, or over all.
  see: https://numpy.org/doc/stable/reference/generated/numpy.sum.html
  inputs: [x]
  params:
    axis: {type: axis, default: null}
  outputs:
    y: sum(x, axis)
  examples:
    - {x: [[1, 2], [3, 4]], y: 10}
    - {x: [[1, 2], [3, 4]], axis: 0, y: [4, 6]}

mean:
  doc: Mean over the given axes, or over all; weighted if weights lie along those axes.
  see: https://numpy.org/doc/stable/reference/generated/numpy.average.html
  inputs:
    x: float
    weights: {type: "float[axis]", optional: true}
  params:
    axis: {type: axis, default: null}
  signature: [x, axis, weights]
  domain: weights > 0
  outputs:
    y: mean(x, axis) if weights is None else sum(x * weights, axis) / sum(weights, axis)
  examples:
    - {x: [[1, 2], [3, 4]], y: 2.5}
    - {x: [[1, 2], [3, 4]], axis: 0, weights: [3, 1], y: [1.5, 2.5]}

max:
  doc: Largest entry over the given axes, or over all. Ties share the gradient evenly.
  see: https://numpy.org/doc/stable/reference/generated/numpy.max.html
  inputs: [x]
  params:
    axis: {type: axis, default: null}
  outputs:
    y: max(x, axis)
  examples: [{x: [[1, 5], [3, 4]], axis: 1, y: [5, 4]}]

min:
  doc: Smallest entry over the given axes, or over all. Ties share the gradient evenly.
  see: https://numpy.org/doc/stable/reference/generated/numpy.min.html
  inputs: [x]
  params:
    axis: {type: axis, default: null}
  outputs:
    y: min(x, axis)
  examples: [{x: [[1, 5], [3, 4]], axis: 1, y: [1, 3]}]

prod:
  doc: Product over the given axes, or over all.
  see: https://numpy.org/doc/stable/reference/generated/numpy.prod.html
  inputs: [x]
  params:
    axis: {type: axis, default: null}
  outputs:
    y: prod(x, axis)
  examples: [{x: [[1, 2], [3, 4]], axis: 1, y: [2, 12]}]

logsumexp:
  doc: Logarithm of the sum of exponentials over the given axes, or over all.
  see: https://en.wikipedia.org/wiki/LogSumExp
  inputs: [x]
  params:
    axis: {type: axis, default: null}
  outputs:
    y: log(sum(exp(x), axis))
  examples: [{x: [1, 2, 3], y: 3.40760596}]

softmax:
  doc: Exponentials, scaled to sum to 1 along an axis.
  see: https://en.wikipedia.org/wiki/Softmax_function
  inputs: [x]
  params:
    axis: {type: axis, default: -1}
  outputs:
    y: exp(x) / sum(exp(x), axis)
  examples: [{x: [1, 2, 3], y: [0.0900305732, 0.244728471, 0.665240956]}]

log_softmax:
  doc: Logarithm of the softmax along an axis.
  see: https://en.wikipedia.org/wiki/Softmax_function
  inputs: [x]
  params:
    axis: {type: axis, default: -1}
  outputs:
    y: x - log(sum(exp(x), axis))
  examples: [{x: [1, 2, 3], y: [-2.40760596, -1.40760596, -0.407605964]}]
