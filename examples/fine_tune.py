"""Fine-tune distilgpt2 on new text, while its loss on other text rises by at most 0.05 nats a token.

    python examples/fine_tune.py NEW.txt OTHER.txt

It prints a line of JSON for the dual and for each of a few fixed weights, all judged on text that was held out.
"""

import json
import sys
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer

from saferl_dual.dual import PI
from saferl_dual.supervised import Require, train

MODEL = "distilbert/distilgpt2"
BOUND = 0.05
# The fixed weights on the rise in loss, with which the dual is compared.
WEIGHTS = (0.0, 0.3, 3.0)
STEPS = 80
BATCH = 4
# The length of a passage, and the number of passages that are held out.
TOKENS = 32
HELD_OUT = 200


def passages(path: str) -> Tensor:
    """Return shuffled passages of tokens, so many that training sees none twice."""
    ids = torch.tensor(AutoTokenizer.from_pretrained(MODEL).encode(Path(path).read_text(), verbose=False))
    rows = ids.unfold(0, TOKENS, TOKENS)
    wanted = HELD_OUT + STEPS * BATCH
    if len(rows) < wanted:
        sys.exit(f"{path} has {len(ids):,} tokens, and {wanted * TOKENS:,} are needed.")
    return rows[torch.randperm(len(rows))[:wanted]]


def loss(model: nn.Module, ids: Tensor) -> Tensor:
    with torch.autocast(ids.device.type, torch.bfloat16):
        logits = model(ids[:, :-1]).logits
    each = nn.functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, 1:].flatten(), reduction="none")
    return each.view(len(ids), -1).mean(1)


@torch.no_grad()
def losses(model: nn.Module, rows: Tensor) -> Tensor:
    return torch.cat([loss(model, each) for each in rows.split(20)])


def rise(model: nn.Module, ids: Tensor, before: Tensor) -> Tensor:
    return loss(model, ids) - before


def compare(new: Tensor, other: Tensor) -> Iterator[dict[str, object]]:
    # With dropout, the rise in training would not be the one that is judged.
    base = AutoModelForCausalLM.from_pretrained(MODEL, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0).requires_grad_(False)
    base.transformer.h[-3:].requires_grad_()
    before = losses(base, other)
    yield {"method": "before", "new_loss": losses(base, new[:HELD_OUT]).mean().item()}
    data = TensorDataset(other[HELD_OUT:], before[HELD_OUT:])
    held_out = TensorDataset(other[:HELD_OUT], before[:HELD_OUT])
    required = {"rise": Require(rise, BOUND, data=data, target=0.0, rule=PI(kp=0.5, ki=0.1, memory=0.7))}
    adam = partial(torch.optim.Adam, lr=6e-4, fused=True)
    for weight in (None, *WEIGHTS):
        options = {"steps": STEPS, "batch_size": BATCH, "optimizer": adam, "penalty": weight, "checks": 1}
        solution = train(deepcopy(base), loss, TensorDataset(new[HELD_OUT:]), required, **options)
        found = solution.judge(DataLoader(held_out, 20)).constraints["rise"]
        yield {
            "method": "dual" if weight is None else f"weight {weight:g}",
            "new_loss": losses(solution.model, new[:HELD_OUT]).mean().item(),
            "rise": found.estimate,
            "verdict": found.verdict,
            "multiplier": solution.constraints["rise"].multiplier,
        }


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    torch.manual_seed(1)
    for row in compare(passages(sys.argv[1]), passages(sys.argv[2])):
        print(json.dumps(row), flush=True)
