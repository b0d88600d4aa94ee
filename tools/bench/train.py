"""Make the weights that the "version" workloads send, by training distilgpt2 for a few steps.

Workloads run in a private network, where the model cannot be downloaded, so this runs first, once.
It writes 4 GB to the folder that $BENCH_WEIGHTS names, or else to .bench-weights.
"""

import argparse
import sys
from importlib.util import find_spec
from pydoc_data.topics import topics

from tools.bench import weights

MODEL = "distilbert/distilgpt2"
BATCH_TOKENS = 128


def train(rate: str) -> None:
    """AdamW on fp32 master weights, with Python's language reference for text."""
    import torch
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(1)  # The order of a sum, and so its last bit, depends on the number of threads.
    torch.manual_seed(0)
    text = " ".join(topics["execmodel"].split() + topics["types"].split())
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt", verbose=False).input_ids
    batches = tokens.split(BATCH_TOKENS, dim=1)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=float(rate), fused=True)
    for step in range(1, weights.STEPS[-1] + 1):
        batch = batches[step - 1]
        optimizer.zero_grad()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        print(f"rate {rate}, step {step}: loss {loss.item():.3f}", file=sys.stderr)
        for series in weights.SERIES:
            if series.rate == rate and step in weights.STEPS:
                dtype = getattr(torch, weights.DTYPES[series.precision])
                # Unlike the state dict, this lists the embedding once, though the output layer shares it.
                tensors = {key: value.detach().to(dtype) for key, value in model.named_parameters()}
                partial = series.path(step).with_suffix(".partial")
                save_file(tensors, partial)
                partial.replace(series.path(step))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.train", description=__doc__)
    parser.add_argument("--rate", choices=weights.RATES, help="train at this learning rate only")
    args = parser.parse_args()
    if missing := [module for module in ("torch", "transformers") if not find_spec(module)]:
        sys.exit(f"training needs packages that are not installed: pip install {' '.join(missing)}")
    weights.folder().mkdir(parents=True, exist_ok=True)
    for rate in [args.rate] if args.rate else weights.RATES:
        train(rate)


if __name__ == "__main__":
    main()
