"""The minibatch loop of PPO, with the cost critic fitted on the same minibatches.

It gives the weights that SB3's update gives, which the tests check. It is here because SB3's reads every observation
through numpy, repeats the fixed feature transforms, and brings five numbers to the host for each minibatch.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.distributions import CategoricalDistribution
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.rl.ppo.chunks import Chunks, shuffled_chunks
from saferl_dual.rl.ppo.cost_critic import CostCritic
from saferl_dual.rl.ppo.loss import Coefficients, Loss, Minibatch, Predictions, approx_kl, ppo_loss
from saferl_dual.rl.ppo.optimizer import ClippedOptimizer
from saferl_dual.rl.rollout import Rollout, flattened
from saferl_dual.transfers import to_host


class UpdateSettings(NamedTuple):
    """The settings that decide which operations run, and so are fixed for a `PPOUpdate`."""

    batch_size: int
    n_epochs: int
    widens_clip: bool
    clips_values: bool
    normalize_advantage: bool
    vf_coef: float
    target_kl: float | None
    bfloat16: bool
    has_log_barrier: bool


class ScheduledValues(NamedTuple):
    """The present values of the `Coefficients` that change during training."""

    clip_range: float
    clip_range_vf: float | None
    ent_coef: float
    free_kl: float


class PPOUpdate:
    """Runs the epochs on a rollout. Call `finish` afterwards."""

    def __init__(
        self,
        network: ActorCritic,
        cost_critic: CostCritic,
        optimizers: Sequence[ClippedOptimizer],
        settings: UpdateSettings,
    ) -> None:
        self.network = network
        self.policy = network.policy
        self.cost_critic = cost_critic
        self.optimizers = optimizers
        self.settings = settings
        self.coefficients = _new_coefficients(settings, self.policy.device)

    def __call__(self, rollout: Rollout, scheduled: ScheduledValues) -> dict[str, Tensor]:
        """Returns the statistics of the last minibatch."""
        # A callback may have run the policy with gradients since the rollout.
        self.network.release_autograd_graph()
        for name, value in scheduled._asdict().items():
            if value is not None:
                getattr(self.coefficients, name).fill_(value)

        for optimizer in self.optimizers:
            optimizer.begin()
        return self._run(rollout)

    def finish(self, statistics: Mapping[str, Tensor]) -> dict[str, float]:
        """Returns these scalars on the host."""
        values = to_host(*statistics.values())
        return {name: float(value) for name, value in zip(statistics, values, strict=True)}

    def _run(self, rollout: Rollout) -> dict[str, Tensor]:
        return self._take_steps(self._backward_passes(rollout))

    def _take_steps(self, backward_passes: Iterable[Loss]) -> dict[str, Tensor]:
        settings = self.settings
        for loss in backward_passes:
            if settings.target_kl is not None and approx_kl(loss.log_ratio) > 1.5 * settings.target_kl:
                break
            for optimizer in self.optimizers:
                optimizer.step()
        for optimizer in self.optimizers:
            optimizer.end()

        return {
            "policy_gradient_loss": loss.policy_gradient,
            "value_loss": loss.value,
            "cost_value_loss": loss.cost_value,
            "entropy_loss": loss.entropy,
            "approx_kl": approx_kl(loss.log_ratio),
            "clip_fraction": (loss.log_ratio.expm1().abs() > loss.clip_range).float().mean(),
            "weight_norm": nn.utils.get_total_norm(self.policy.parameters()),
        }

    def _backward_passes(self, rollout: Rollout) -> Iterator[Loss]:
        """Yields each minibatch's loss, once its gradients are in the optimisers."""
        minibatches = _chunked_minibatches if self.network.is_recurrent else _minibatches
        for batch in minibatches(rollout, self.settings):
            yield self._backward(batch)

    def _backward(self, batch: Minibatch) -> Loss:
        """Adds the gradients of one minibatch, and returns its loss without the autograd graph."""
        total, loss = ppo_loss(batch, self._predictions(batch), self.coefficients)
        total.backward()
        self.network.release_autograd_graph()
        return Loss(*(part.detach() for part in loss))

    def _predictions(self, batch: Minibatch) -> Predictions:
        with self._precision(batch.actions.device):
            actor_features, critic_features = self._features(batch.inputs)
            distribution = self.network.distribution(actor_features)
            values = self.network.value(critic_features).float()
            cost_values = self.cost_critic(critic_features.detach(), batch.context).float()
        log_probs = distribution.log_prob(batch.actions)
        entropy = distribution.entropy()
        log_barrier = None
        if self.settings.has_log_barrier and isinstance(distribution, CategoricalDistribution):
            log_barrier = distribution.distribution.logits.mean()
        overshoot = None
        if isinstance(self.policy, ScaledPolicy) and self.policy.is_gaussian:
            overshoot = self.policy.overshoot(distribution)
        return Predictions(log_probs, entropy, values, cost_values, log_barrier, overshoot)

    def _features(self, inputs: Observation | Chunks) -> tuple[Tensor, Tensor]:
        if not isinstance(inputs, Chunks):
            return self.network.features(inputs)
        actor_features, critic_features, _ = self.network.sequence(inputs.observations, inputs.state, inputs.starts)
        return _select(actor_features, inputs.kept), _select(critic_features, inputs.kept)

    def _precision(self, device: torch.device) -> AbstractContextManager[Any]:
        """Only the layers run in bfloat16. Weights, probabilities and losses stay in float32."""
        if self.settings.bfloat16:
            return torch.autocast(device.type, torch.bfloat16)
        return nullcontext()


def _new_coefficients(settings: UpdateSettings, device: torch.device) -> Coefficients:
    # The clip ranges are float64 so that 1 ± range is rounded only once, as in SB3.
    clip_range_vf = None
    if settings.clips_values:
        clip_range_vf = torch.zeros((), dtype=torch.float64, device=device)
    return Coefficients(
        clip_range=torch.zeros((), dtype=torch.float64, device=device),
        clip_range_vf=clip_range_vf,
        ent_coef=torch.zeros((), device=device),
        free_kl=torch.zeros((), device=device),
        vf_coef=settings.vf_coef,
        widens_clip=settings.widens_clip,
        normalize_advantage=settings.normalize_advantage,
    )


def _minibatches(rollout: Rollout, settings: UpdateSettings) -> Iterator[Minibatch]:
    columns = columns_of(rollout)
    for rows in shuffled_rows(rollout.rows, settings):
        yield minibatch_of(columns, rows)


def columns_of(rollout: Rollout) -> list[Observation]:
    """Returns the whole rollout, flattened, in the order of a `Minibatch`."""
    return [flattened(getattr(rollout, name)) for name in Minibatch._fields]


def minibatch_of(columns: Sequence[Observation], rows: Tensor) -> Minibatch:
    return Minibatch(*(_select(column, rows) for column in columns))


def _chunked_minibatches(rollout: Rollout, settings: UpdateSettings) -> Iterator[Minibatch]:
    """Their `inputs` are `Chunks`."""
    columns = {name: flattened(getattr(rollout, name)) for name in Minibatch._fields if name != "inputs"}
    for _ in range(settings.n_epochs):
        for chunks in shuffled_chunks(rollout, settings.batch_size):
            yield Minibatch(inputs=chunks, **{name: _select(column, chunks.rows) for name, column in columns.items()})


def shuffled_rows(rows: Tensor, settings: UpdateSettings) -> Iterator[Tensor]:
    """Yields the rows of each minibatch of each epoch."""
    for _ in range(settings.n_epochs):
        yield from shuffled(rows).split(settings.batch_size)


def shuffled(rows: Tensor) -> Tensor:
    """SB3 shuffles with numpy, and on the CPU this draws the same order."""
    if rows.device.type == "cpu":
        order = torch.from_numpy(np.random.permutation(len(rows)))
    else:
        order = torch.randperm(len(rows), device=rows.device)
    return rows.index_select(0, order)


def _select(column: Observation, rows: Tensor) -> Observation:
    return map_observation(lambda part: part.index_select(0, rows), column)
