"""Puts a generated op in place of DistilGPT2's activation, and compares logits and gradients.

Needs `pip install transformers`. The first run downloads the model from Hugging Face.
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from opgen.ops import gelu_tanh

MODEL = "distilbert/distilgpt2"
TEXT = "An op compiler turns the formula in a paper into kernels, gradients and tests."
TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-10}


class Activation(torch.nn.Module):
    def forward(self, x):
        return gelu_tanh(x)


def logits_and_gradients(model, tokens):
    logits = model(tokens).logits[0]
    loss = torch.nn.functional.cross_entropy(logits[:-1], tokens[0, 1:])
    return logits.detach(), torch.autograd.grad(loss, list(model.parameters()))


def difference(found, expected):
    return ((found - expected).abs().max() / expected.abs().max()).item()


def main():
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    for dtype, tolerance in TOLERANCES.items():
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype).eval()
        logits, gradients = logits_and_gradients(model, tokens)
        for block in model.transformer.h:
            block.mlp.act = Activation()
        new_logits, new_gradients = logits_and_gradients(model, tokens)
        of_logits = difference(new_logits, logits)
        of_gradients = max(map(difference, new_gradients, gradients))
        print(
            f"{dtype}: relative to each array's largest entry, the logits differ by "
            f"{of_logits:.1e}, and {len(gradients)} gradients by at most {of_gradients:.1e}"
        )
        if not max(of_logits, of_gradients) < tolerance:
            raise SystemExit(f"that is more than {tolerance}")


if __name__ == "__main__":
    main()
