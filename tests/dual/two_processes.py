"""Run twice, as `two_processes.py RANK FILE`. It prints its multipliers."""

import json
import sys

import torch

from saferl_dual.dual import Ascent, Constraint, Dual, Pointwise

rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
dual = Dual(
    mean=Constraint(1.0, Ascent(1.0)),
    rows=Pointwise(1.0, 4, Ascent(1.0)),
    own=Constraint(1.0, Ascent(1.0), shared=False),
)
dual.mean(torch.tensor([2.0, 6.0][rank]))
dual.own(torch.tensor([2.0, 6.0][rank]))
dual.rows(torch.tensor([[2.0, 3.0], [5.0]][rank]), torch.tensor([[0, 1], [1]][rank]))
dual.step()
if rank:
    dual.mean(torch.tensor(2.0))
    dual.rows(torch.tensor([8.0]), torch.tensor([3]))
dual.step()
dual.step()
print(json.dumps(dual.multipliers.tolist()))
torch.distributed.destroy_process_group()
