"""Fine-tunes SmolLM2-135M on opgen's manual: as it comes, compiled, and with opgen's kernels.

Needs the `examples` extra. The first run downloads the model, 270 MB, from Hugging Face.
"""

import argparse
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from rich import print
from rich.progress import track
from rich.table import Table
from transformers.masking_utils import flash_attention_mask
from transformers.models.llama import modeling_llama as llama

import opgen
from opgen import ops

MODEL = "HuggingFaceTB/SmolLM2-135M"
MANUAL = Path(__file__).parents[1] / "docs"
LEARNING_RATE, TOLERANCE = 2e-5, 1e-4

# With the products inside the op, backward computes the hidden layer again and need not keep it.
MLP = """
mlp:
  inputs: {x: "float[..., d]", gate: "float[f, d]", up: "float[f, d]", down: "float[e, f]"}
  outputs:
    y[..., e]: sum(swiglu(sum(x * gate, d), sum(x * up, d)) * down, f)
"""


def use_opgen(model):
    """Swaps the kernels of a Llama model for training. Returns its loss, a function of tokens."""
    mlp = opgen.compile(MLP).mlp

    def attend(layer, query, key, value, padding, scaling, **_):
        mask = None if padding is None else padding[:, None, None]
        result = ops.attention(query, key, value, mask, is_causal=True, scale=scaling)
        return result.transpose(1, 2), None

    def feed_forward(layer, x):
        return mlp(x, layer.gate_proj.weight, layer.up_proj.weight, layer.down_proj.weight)

    def loss(tokens):
        hidden = model.model(tokens, use_cache=False).last_hidden_state
        return ops.linear_cross_entropy(hidden[:, :-1], model.lm_head.weight, tokens[:, 1:])

    transformers.AttentionInterface.register("opgen", attend)
    transformers.AttentionMaskInterface.register("opgen", flash_attention_mask)
    model.set_attn_implementation("opgen")
    llama.apply_rotary_pos_emb = ops.rope
    llama.LlamaRMSNorm.forward = lambda norm, x: ops.rms_norm(x, norm.weight, norm.variance_epsilon)
    llama.LlamaMLP.forward = feed_forward
    return loss


class AdamW(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "step": 0})
        for p in (p for group in self.param_groups for p in group["params"]):
            self.state[p].update(m=torch.zeros_like(p), v=torch.zeros_like(p))

    def step(self):
        for group in self.param_groups:
            group["step"] += 1
            weights = group["params"]
            moments = ([self.state[p][name] for p in weights] for name in "mv")
            ops.adamw_(weights, [p.grad for p in weights], *moments, group["step"], group["lr"])


class Run(NamedTuple):
    losses: list[float]
    step_seconds: float
    product_seconds: float
    activation_bytes: int
    peak_bytes: int


def load(options):
    """The model, and a batch of tokens for each step."""
    text = "\n".join(page.read_text("utf-8") for page in sorted(MANUAL.glob("*.md")))
    if options.tiny:
        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        model = llama.LlamaForCausalLM(llama.LlamaConfig(vocab_size=256, **sizes, **heads))
        tokens = list(text.encode())
    else:
        model = llama.LlamaForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
    places = torch.arange(options.steps * options.length) % len(tokens)
    return model.train(), torch.tensor(tokens)[places].view(options.steps, 1, options.length)


def kept_for_backward(loss, tokens, model):
    """The loss, and the bytes of the tensors that its graph holds, less the model's own."""
    sizes = {}

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        value = loss(tokens)
    own = {p.untyped_storage().data_ptr() for p in model.parameters()}
    return value, sum(size for address, size in sizes.items() if address not in own)


def train(contender, options):
    transformers.logging.disable_progress_bar()
    model, batches = load(options)
    if contender == "opgen":
        loss, optimizer = use_opgen(model), AdamW(model.parameters(), LEARNING_RATE)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
        forward = torch.compile(model) if contender == "compiled" else model

        def loss(tokens):
            return forward(tokens, labels=tokens, use_cache=False).loss

    losses, seconds = [], []

    def step(value):
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(value.item())

    # The first step compiles and the second is profiled, so neither is timed.
    batches = iter(track(batches, f"{contender:8}"))
    value, activations = kept_for_backward(loss, next(batches), model)
    step(value)
    with torch.profiler.profile() as profile:
        step(loss(next(batches)))
    for tokens in batches:
        start = time.perf_counter()
        step(loss(tokens))
        seconds.append(time.perf_counter() - start)
    products = sum(e.self_cpu_time_total for e in profile.key_averages() if e.key == "aten::mm")
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return Run(losses, statistics.median(seconds), products / 1e6, activations, peak)


def compare(runs):
    """Prints a table, and returns how far opgen's loss ever is from eager PyTorch's."""
    eager, gaps = runs["eager"], {}
    table = Table("", "step", "speed", "in mm", "kept", "peak", "loss", "off by")
    for name, run in runs.items():
        gaps[name] = (torch.tensor(run.losses) - torch.tensor(eager.losses)).abs().max().item()
        table.add_row(
            name,
            f"{run.step_seconds:.2f} s",
            f"{eager.step_seconds / run.step_seconds:.2f}x",
            f"{run.product_seconds:.2f} s",
            f"{run.activation_bytes / 1e6:,.0f} MB",
            f"{run.peak_bytes / 1e6:,.0f} MB",
            f"{run.losses[-1]:.4f}",
            f"{gaps[name]:.1e}",
        )
    print(table, "kept: for backward. off by: the most that a step's loss differs from eager's.")
    return gaps["opgen"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=1024, help="tokens in a step")
    parser.add_argument("--steps", type=int, default=20, help="at least 3")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--tiny", action="store_true", help="a small random model: no download")
    options, runs = parser.parse_args(), {}
    if options.steps < 3 or options.length < 2:
        parser.error("it needs at least 3 steps of at least 2 tokens")
    for contender in ["eager", *["compiled"] * (not options.no_compile), "opgen"]:
        # In a process of its own, each has its own peak memory and its own classes.
        with ProcessPoolExecutor(1) as process:
            runs[contender] = process.submit(train, contender, options).result()
    if not compare(runs) < TOLERANCE:
        raise SystemExit(f"the losses differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
