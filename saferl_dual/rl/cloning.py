"""Behaviour cloning: fitting the actor to a controller's actions, precisely enough to take its place."""

import math
from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from saferl_dual.envs.spaces import choices_of, map_observation
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.demonstrations import Demonstration, Padded
from saferl_dual.rl.features import Standardize
from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.soap import Soap

_UPDATES = 800
_LEARNING_RATE = 1e-2
_BATCH_ROWS = 256
# A recurrent policy's minibatch has whole episodes: at least this many, and about this many rows.
_FEWEST_BATCH_EPISODES = 4
_RECURRENT_BATCH_ROWS = 512
# The network's output is in units of at least this many standard deviations of the noise.
_LEAST_UNIT = 2.0


@torch.no_grad()
def fit_scales(network: ActorCritic, episodes: Sequence[Demonstration], noise: np.ndarray, final_share: float) -> None:
    """Sets the scales of an untrained policy's observations, actions and noise from the first demonstrations.

    The observation statistics are then frozen. If they went on moving, so would the cloned actions.
    """
    policy = network.policy
    assert isinstance(policy, ScaledPolicy)
    padded = Padded.of(episodes, policy.device)
    _add_to_normalization(network, padded)
    for module in policy.modules():
        if isinstance(module, Standardize):
            module.freeze()
    if not policy.is_gaussian:
        return

    actions = padded.actions[padded.is_real].float().reshape(-1, len(noise))
    deviations = torch.as_tensor(noise).to(actions)
    # One ratio for all actions, so that an error of one standard deviation of the noise weighs the same in each.
    ratio = max((actions.std(0, correction=0) / deviations).max().item(), _LEAST_UNIT)
    policy.set_action_scale(actions.mean(0), ratio * deviations)
    policy.set_noise(math.log(1 / ratio), math.log(final_share / ratio))


def fit_actor(network: ActorCritic, episodes: Sequence[Demonstration], noise: np.ndarray) -> None:
    """Fits the action distribution to the controller's actions with this exploration `noise`.

    SOAP ends with about a tenth of Adam's error, and a controller that works near a limit needs that.
    """
    policy = network.policy
    assert isinstance(policy, ScaledPolicy)
    weights = [parameter for name, parameter in policy.named_parameters() if name != "log_std"]
    optimizer = Soap(weights, joins_biases=True)
    batches = _minibatches(network, Padded.of(episodes, policy.device))
    for update in range(_UPDATES):
        features, actions = next(batches)
        distribution = network.distribution(features)
        if policy.is_gaussian:
            loss = _regression_loss(distribution, actions, noise)
        else:
            loss = _classification_loss(distribution, actions, policy.action_space, float(noise[0]))
        loss.backward()
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - update / _UPDATES)
        optimizer.step()
        policy.zero_grad()
    network.release_autograd_graph()


def _add_to_normalization(network: ActorCritic, padded: Padded) -> None:
    state = network.initial_state(padded.is_real.shape[1])
    states = []
    for t in range(len(padded.is_real)):
        states.append(state)
        _, state = network.encode(map_observation(itemgetter(t), padded.observations), state, None)
    observations = map_observation(itemgetter(padded.is_real), padded.observations)
    real_states = torch.stack(states)[padded.is_real]
    network.update_normalization(observations, real_states, padded.is_real.new_zeros(len(real_states)))


def _minibatches(network: ActorCritic, padded: Padded) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the actor's features and the controller's actions, for random rows, without end."""
    if network.is_recurrent:
        return _minibatches_of_episodes(network, padded)
    return _minibatches_of_rows(network, padded)


def _minibatches_of_rows(network: ActorCritic, padded: Padded) -> Iterator[tuple[Tensor, Tensor]]:
    state = network.initial_state(padded.is_real.shape[1])
    inputs, _ = network.memory.sequence(network.channels_first(padded.observations), state, None)
    if network.has_fixed_features:
        inputs = network.policy.extract_features(inputs)
    actions = padded.actions.flatten(0, 1)
    real_rows = padded.is_real.flatten().nonzero()[:, 0]
    while True:
        rows = real_rows[torch.randint(len(real_rows), (_BATCH_ROWS,))]
        features, _ = network.features(map_observation(itemgetter(rows), inputs))
        yield features, actions[rows]


def _minibatches_of_episodes(network: ActorCritic, padded: Padded) -> Iterator[tuple[Tensor, Tensor]]:
    length, episodes = padded.is_real.shape
    count = max(_RECURRENT_BATCH_ROWS // length, _FEWEST_BATCH_EPISODES)
    while True:
        batch = padded.columns(torch.randint(episodes, (count,)))
        no_starts = torch.zeros_like(batch.is_real)
        features, _, _ = network.sequence(batch.observations, network.initial_state(count), no_starts)
        yield features[batch.is_real.flatten()], batch.actions[batch.is_real]


def _regression_loss(distribution: Distribution, actions: Tensor, noise: np.ndarray) -> Tensor:
    """Huber's loss, in standard deviations of the noise. Unlike a square, it keeps a controller's switches sharp."""
    means = distribution.mode()
    errors = (means - actions.reshape(means.shape)) / torch.as_tensor(noise).to(means)
    return smooth_l1_loss(errors, torch.zeros_like(errors))


def _classification_loss(distribution: Distribution, actions: Tensor, space: spaces.Space, chance: float) -> Tensor:
    """The cross-entropy with the controller's action, which is replaced by a random one with this `chance`."""
    choices = torch.as_tensor(choices_of(space), device=actions.device)
    random_actions = (torch.rand_like(actions, dtype=torch.float32) * choices).floor()
    own = distribution.log_prob(actions.float()).mean()
    random = distribution.log_prob(random_actions).mean()
    return -(1 - chance) * own - chance * random
