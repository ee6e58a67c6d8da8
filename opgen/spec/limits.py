"""How large a spec may be. Each limit is checked before the work that it bounds."""

FILE_BYTES = 2_000_000
YAML_DEPTH = 50
YAML_VALUES = 250_000
"""In one file, counting what an alias stands for at each use."""
NAME_LENGTH = 100
ARGUMENTS = 1_000
"""The inputs, params, draws, axis sets and outputs of one op."""
AXES = 64
FORMULA_TOKENS = 4_000
FORMULA_DEPTH = 120
CALL_DEPTH = 100
VARIANTS = 256
LIST_LENGTH = 256
OP_TERMS = 200_000
"""In one op's formulas with every call written out, over all of its variants."""
LOAD_TERMS = 1_000_000
DIFF_ORDER = 8
DIFF_TERMS = 2_000
"""Each derivative is several times the size of its formula, so nested ones need a bound."""
DIFFERENTIATED_TERMS = 10_000
"""In all the derivatives that one variant of an op takes."""
LITERAL_DIGITS = 1_000
"""Also the largest exponent of a literal."""
CONSTANT_BITS = 8_192
POLYGAMMA_ORDER = 100
AXIS_LENGTH = 2**32
SLICES = 128
PIECES = 32
LAYERS = 16
"""In a formula's call to a scan."""
LAG = 64
