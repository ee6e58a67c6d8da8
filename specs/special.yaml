# Special functions, under SciPy's names.
opgen: 1

erf: {doc: Error function., see: https://dlmf.nist.gov/7.2,
  inputs: [x], outputs: {y: erf(x)},
  examples: [{x: [-1, 0, 0.5], y: [-0.842700793, 0, 0.520499878]}]}
erfc: {doc: "Complementary error function, 1 - erf(x).", see: https://dlmf.nist.gov/7.2,
  inputs: [x], outputs: {y: erfc(x)},
  examples: [{x: [-1, 0, 0.5], y: [1.84270079, 1, 0.479500122]}]}
erfcx: {doc: "Scaled complementary error function, exp(x**2) * erfc(x).",
  see: https://docs.scipy.org/doc/scipy/reference/generated/scipy.special.erfcx.html,
  inputs: [x], outputs: {y: erfcx(x)},
  examples: [{x: [-1, 0, 1], y: [5.00898008, 1, 0.427583576]}]}
lgamma: {doc: Logarithm of the absolute value of the gamma function., see: https://dlmf.nist.gov/5.2,
  inputs: [x], outputs: {y: lgamma(x)},
  examples: [{x: [-0.5, 1, 4], y: [1.26551212, 0, 1.79175947]}]}
digamma: {doc: Derivative of lgamma., see: https://dlmf.nist.gov/5.2,
  inputs: [x], outputs: {y: digamma(x)},
  examples: [{x: [-0.5, 1, 4], y: [0.036489974, -0.577215665, 1.25611767]}]}
polygamma: {doc: The n-th derivative of digamma; NaN where n is negative., see: https://dlmf.nist.gov/5.15,
  inputs: {n: int, x: float}, domain: n >= 0, outputs: {y: "polygamma(n, x)"},
  examples: [{n: [0, 1, 2], x: [1, 1, 1], y: [-0.577215665, 1.64493407, -2.40411381]}]}

zeta:
  doc: Hurwitz's zeta function, the sum of (q + k)**-x over k from 0.
  see: https://dlmf.nist.gov/25.11
  inputs: [q]
  params:
    x: {type: float, range: x > 1}
  signature: [x, q]
  domain: q > 0
  outputs:
    y: zeta(x, q)
  examples: [{x: 2, q: [0.5, 1], y: [4.9348022, 1.64493407]}]

erfinv: {doc: Inverse of erf., see: https://dlmf.nist.gov/7.17,
  inputs: [x], domain: -1 < x < 1, outputs: {y: erfinv(x)},
  examples: [{x: [-0.5, 0, 0.9], y: [-0.476936276, 0, 1.16308715]}]}
erfcinv: {doc: Inverse of erfc., see: https://dlmf.nist.gov/7.17,
  inputs: [x], domain: 0 < x < 2, outputs: {y: erfcinv(x)},
  examples: [{x: [0.5, 1, 1.5], y: [0.476936276, 0, -0.476936276]}]}
ndtr: {doc: Distribution function of the standard normal.,
  see: https://docs.scipy.org/doc/scipy/reference/generated/scipy.special.ndtr.html,
  inputs: [x], outputs: {y: ndtr(x)},
  examples: [{x: [-1, 0, 2], y: [0.158655254, 0.5, 0.977249868]}]}
log_ndtr: {doc: "Logarithm of ndtr, accurate in both tails.",
  see: https://docs.scipy.org/doc/scipy/reference/generated/scipy.special.log_ndtr.html,
  inputs: [x], outputs: {y: log_ndtr(x)},
  examples: [{x: [-10, 0, 2], y: [-53.2312852, -0.693147181, -0.0230129093]}]}
ndtri: {doc: "Inverse of ndtr, the quantile function of the standard normal.",
  see: https://docs.scipy.org/doc/scipy/reference/generated/scipy.special.ndtri.html,
  inputs: [x], domain: 0 < x < 1, outputs: {y: ndtri(x)},
  examples: [{x: [0.25, 0.5, 0.875], y: [-0.67448975, 0, 1.15034938]}]}
