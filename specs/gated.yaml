opgen: 1

split_swiglu:
  doc: swiglu of the two halves of the last axis. The first half is the gate.
  see: https://arxiv.org/abs/2002.05202
  inputs: [input]
  let:
    gate, up: split(input, 2, -1)
  outputs: {y: "swiglu(gate, up)"}
  examples: [{input: [-2, 1, 1, 2], y: [-0.238405844, 1.46211716]}]

split_geglu:
  doc: geglu of the two halves of the last axis. The first half is the gate.
  see: https://arxiv.org/abs/2002.05202
  inputs: [input]
  params: {approximate: {default: none, choices: [none, tanh]}}
  prebuilt: examples
  let:
    gate, up: split(input, 2, -1)
  outputs: {y: "gelu(gate, approximate) * up"}
  examples: [{input: [-1, 1, 1, 2], y: [-0.158655254, 1.68268949]}]
