"""What is measured: each section is some `opgen bench` commands."""

from __future__ import annotations

from benchmarks.allocator import KEEPING

_ELEMENTWISE = "elu gelu gelu_tanh mish softplus swiglu gaussian zoneout"
_ROWS = "softmax layer_normalization rms_norm softmax_cross_entropy"
_UNSHIPPED = "--specs benchmarks/formulas.yaml"
_CELLS = "--specs examples/cells.yaml"
_SIZES = "--sizes 2^10,2^18,2^24"
_PEERS = "--peers torch,torch.compile,jax"
_SMALLER = f"--sizes 2^18,2^22 --rows 256 {_PEERS}"
_VARIED = f"gelu swiglu softmax layer_normalization {_SMALLER}"

_SECTIONS = {
    "elementwise": [f"opgen bench {_ELEMENTWISE} {_PEERS}"],
    "rows": [f"opgen bench {_ROWS} {_SIZES} {_PEERS}"],
    "unshipped": [f"opgen bench {_UNSHIPPED} {_SIZES} --rows 256 {_PEERS}"],
    "out": [
        "opgen bench elu gelu_tanh softmax --sizes 2^24 --rows 1024 --out --peers copy --rounds 15"
    ],
    "float64": [f"opgen bench {_VARIED} --dtype float64"],
    "float16": [f"opgen bench {_VARIED} --dtype float16"],
    "bfloat16": [
        f"opgen bench gelu swiglu softmax {_SMALLER} --dtype bfloat16",
        # Over more rows, the peers' gradients of the weights are up to a tenth off.
        f"opgen bench layer_normalization --sizes 2^18 --rows 256 {_PEERS} --dtype bfloat16",
    ],
    "broadcast": [
        f"opgen bench swiglu zoneout log_cosh {_UNSHIPPED} {_SMALLER} --layout broadcast"
    ],
    "strided": [f"opgen bench {_VARIED} --layout strided"],
    "double-backward": [f"opgen bench {_VARIED} --order 2"],
    "gru": ["opgen bench n_step_gru --peers torch,jax"],
    "lstm": ["opgen bench n_step_lstm --peers torch,jax"],
    "call": ["opgen bench elu gelu swiglu softmax --sizes 8 --order 0 --peers np.exp --rounds 15"],
    "first-call": [
        "opgen bench elu gelu gaussian layer_normalization softmax_cross_entropy n_step_gru"
        " --rows 64 --scans 1x64 --measure first-call --rounds 3"
    ],
    "memory": [f"opgen bench gelu swiglu gaussian {_ROWS} --rows 1024 --measure memory"],
    "page-faults": [f"opgen bench gelu softmax --sizes 2^24 --rows 1024 {_PEERS}"],
    "scans": [
        f"opgen bench n_step_zoneout_gru {_CELLS} --scans 1x64,32x128 --peers torch,jax",
        f"opgen bench min_gru selective_scan lif {_CELLS} --scans 8x256 --steps 1000"
        " --peers torch,jax",
        "opgen bench n_step_gru --scans 8x64 --peers jax",
        "opgen bench n_step_gru --scans 8x64 --steps 10000 --peers jax",
    ],
    "cuda": [
        f"opgen bench {ops} --device cuda --dtype {dtype}"
        for dtype in ("float32", "bfloat16")
        for ops in (
            "elu gelu gelu_tanh mish softplus swiglu",
            # `cupy.fuse` has neither draws nor a way to the gradients of a row op.
            f"gaussian zoneout {_ROWS} --rows 1024 --peers copy,torch,torch.compile",
        )
    ],
}
_AS_INSTALLED = ("first-call", "memory", "page-faults", "cuda")
SECTIONS = {
    name: [each if name in _AS_INSTALLED else f"{KEEPING} {each}" for each in commands]
    for name, commands in _SECTIONS.items()
}
NEED_A_GPU = ("cuda",)
