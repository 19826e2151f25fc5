"""`PPOUpdate` on a GPU: all its minibatches and optimiser steps are one CUDA graph."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.graphs import ChangedTensors, Graphed, GraphSwitch
from saferl_dual.rl.ppo.cost_critic import CostCritic
from saferl_dual.rl.ppo.gpu_optimizers import GpuOptimizer, gpu_kind_of, state_tensors
from saferl_dual.rl.ppo.optimizer import ClippedOptimizer
from saferl_dual.rl.ppo.update import PPOUpdate, UpdateSettings, columns_of, minibatch_of, shuffled
from saferl_dual.rl.rollout import Rollout
from saferl_dual.transfers import moved, to_host

# A graph has some hundreds of nodes for each minibatch.
_MOST_MINIBATCHES = 256


class GpuUpdate(PPOUpdate):
    """For optimisers that it `suits`. Without `graphs` it makes the same steps, by plain calls."""

    optimizers: list[GpuOptimizer]

    def __init__(
        self,
        network: ActorCritic,
        cost_critic: CostCritic,
        optimizers: Sequence[ClippedOptimizer],
        settings: UpdateSettings,
        graphs: GraphSwitch | None,
    ) -> None:
        super().__init__(network, cost_critic, list(map(_on_gpu, optimizers)), settings)
        self._made_of = _constants(optimizers, settings)
        changed = [tensor for optimizer in self.optimizers for tensor in optimizer.changed_tensors()]
        # Holding these also keeps their ids, in `_made_of`, from being used again.
        self._effects = ChangedTensors(changed)
        self._graphed = None
        if graphs and settings.target_kl is None:
            self._graphed = Graphed("update", self._run_epochs, self._effects, graphs)

    @staticmethod
    def suits(optimizers: Sequence[ClippedOptimizer]) -> bool:
        return all(gpu_kind_of(each.optimizer) for each in optimizers)

    def is_made_of(self, optimizers: Sequence[ClippedOptimizer], settings: UpdateSettings) -> bool:
        """Whether all that a graph has recorded still holds. A load or a callback may have changed some of it."""
        return self._made_of == _constants(optimizers, settings)

    def finish(self, statistics: Mapping[str, Tensor]) -> dict[str, float]:
        """One copy brings the statistics and SOAP's covariances to the host, and one takes the eigenvectors back."""
        wanted = [optimizer.for_host() for optimizer in self.optimizers]
        values = iter(to_host(*statistics.values(), *(tensor for each in wanted for tensor in each)))
        numbers = {name: float(next(values)) for name in statistics}
        pairs = []
        for optimizer, tensors in zip(self.optimizers, wanted, strict=True):
            pairs += optimizer.from_host(list(islice(values, len(tensors))))
        if pairs:
            targets, sources = zip(*pairs, strict=True)
            for target, source in zip(targets, moved(sources, self.policy.device), strict=True):
                target.copy_(source)
        return numbers

    def _run(self, rollout: Rollout) -> dict[str, Tensor]:
        settings = self.settings
        minibatches = settings.n_epochs * math.ceil(len(rollout.rows) / settings.batch_size)
        if self._graphed is None or rollout.skips or minibatches > _MOST_MINIBATCHES:
            return super()._run(rollout)
        orders = torch.stack([shuffled(rollout.rows) for _ in range(settings.n_epochs)])
        return self._graphed(orders, *columns_of(rollout))

    def _run_epochs(self, orders: Tensor, *columns: Observation) -> dict[str, Tensor]:
        """`orders` is [epochs, rows]. This is what the graph records."""
        batches = [rows for order in orders for rows in order.split(self.settings.batch_size)]
        return self._take_steps(self._backward(minibatch_of(columns, rows)) for rows in batches)


def _on_gpu(optimizer: ClippedOptimizer) -> GpuOptimizer:
    kind = gpu_kind_of(optimizer.optimizer)
    assert kind
    return kind(optimizer)


def _constants(optimizers: Sequence[ClippedOptimizer], settings: UpdateSettings) -> list[Any]:
    """Returns the Python values that a graph of the update bakes in, and the ids of the tensors that it changes."""
    constants: list[Any] = [settings]
    for each in optimizers:
        constants.append(each.max_norm)
        constants += map(id, [*each.parameters, *state_tensors(each.optimizer)])
        for group in each.optimizer.param_groups:
            constants.append({key: value for key, value in group.items() if key not in ("lr", "params")})
    return constants
