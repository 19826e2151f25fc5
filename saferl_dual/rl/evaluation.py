"""Playing a fixed number of episodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from saferl_dual.envs.catalog import EnvSource, make_envs, task_name
from saferl_dual.envs.signals import Signal
from saferl_dual.errors import InputError
from saferl_dual.rl.devices import busy_width
from saferl_dual.rl.episodes import Totals
from saferl_dual.rl.motion import Motion
from saferl_dual.rl.policy import action_sender
from saferl_dual.rl.ppo import LagrangianPPO
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.sources import NativeSource, VecEnvSource, map_observation, source_for

ACTION_MODES = ("mean", "sample")
MAX_EPISODE_LENGTH = 100_000
_MOST_COPIES = {"mujoco": 64, "gymnasium": 32}


@dataclass(frozen=True)
class Agent:
    """All that acting takes: a policy, for how many steps it holds an action, and SB3's normaliser if it had one.

    A policy with a `clock` has a memory: it counts the steps since the reset, and reads that after the observation.
    The rest tells of its training: the task's id if it had one, what was required, and what went wrong.
    """

    policy: BasePolicy
    action_repeat: int = 1
    normalizer: VecNormalize | None = None
    clock: bool = False
    task: str | None = None
    requirements: Mapping[str, Requirement] = field(default_factory=dict)
    diagnoses: Mapping[str, str] = field(default_factory=dict)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """As in SB3: the action for a raw observation, and the next state. Hold the action for `action_repeat` steps.

        Pass the state back in with the next observation. None, or `episode_start`, begins an episode.
        """
        if self.normalizer:
            observation = self.normalizer.normalize_obs(observation)
        if self.clock:
            shape = (*np.shape(observation)[:-1], 1)
            state = np.zeros(shape, np.float32) if state is None else np.reshape(state, shape)
            if episode_start is not None:
                state = np.where(np.reshape(episode_start, shape), 0, state)
            observation, state = np.concatenate([observation, state], -1), state + self.action_repeat
        return self.policy.predict(observation, deterministic=deterministic)[0], state


def agent_of(model: BaseAlgorithm | Agent) -> Agent:
    if isinstance(model, Agent):
        return model
    normalizer = model.get_vec_normalize_env()
    if getattr(model, "needs_vec_normalize", False) and normalizer is None:
        raise InputError(
            "This model was trained behind VecNormalize and needs its statistics. Load it with them: "
            "LagrangianPPO.load(path, env=VecNormalize.load(statistics_path, env))."
        )
    if not isinstance(model, LagrangianPPO):
        return Agent(model.policy, normalizer=normalizer)
    training = (model.task, model.requirements, model.doctor.current)
    return Agent(model.policy, model.action_repeat, normalizer, model.has_clock, *training)


@dataclass(frozen=True)
class Played:
    """Episode e of `totals` had the seed `first_seed + e`. `moving_share` is of the decisions, if it is telling."""

    totals: Totals
    reports_goals: bool
    moving_share: float | None


def play(
    agent: Agent,
    task: EnvSource,
    engine: str,
    signals: Sequence[Signal],
    episodes: int,
    first_seed: int,
    action_mode: str,
    on_progress: Callable[[int, int], None] | None = None,
    processes: bool | None = None,
) -> Played:
    """Play `episodes` episodes to their ends. `on_progress` hears how many of them are finished."""
    device = agent.policy.device
    rounds = -(-episodes // (busy_width(device) if engine == "native" else _MOST_COPIES[engine]))
    with closing(make_envs(task, engine, -(-episodes // rounds), agent.action_repeat, agent.clock, processes)) as envs:
        check_spaces(agent.policy, envs, task)
        envs.seed(first_seed)
        # Sampled actions get a stream of their own: a certificate repeats, and validation leaves training's alone.
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []), _threads_for(engine):
            torch.manual_seed(first_seed)
            return _fill_quotas(agent, source_for(envs, device, signals), episodes, action_mode == "mean", on_progress)


def _fill_quotas(
    agent: Agent, source: VecEnvSource, episodes: int, take_mean: bool, on_progress: Callable[[int, int], None] | None
) -> Played:
    """Copy i plays episodes i, i + N, i + 2N, ... Taking the first to finish would favour the short ones."""
    policy, count, send = agent.policy, source.env.num_envs, action_sender(agent.policy)
    policy.set_training_mode(False)
    observation, motion = source.begin(source.env.reset()), Motion(policy)
    playing = torch.arange(count, device=source.device)
    running = results = None
    finished, reports_goals = 0, False

    while finished < episodes:
        seen = observation
        if agent.normalizer:
            raw = map_observation(lambda part: part.cpu().numpy(), observation)
            observation = source.to_tensor(agent.normalizer.normalize_obs(raw))
        actions = policy._predict(observation, deterministic=take_mean)
        if not actions.sum().isfinite():
            raise InputError("The policy's action is not finite. Check the environment's observations for NaN.")
        step = source.step(sent := send(actions))
        observation = step.observation
        reports_goals = reports_goals or not step.goals.isnan().all()
        if not isinstance(source, NativeSource):
            motion.add(seen, sent, step)

        added = Totals.pack_steps(step.reward, step.goals, step.cost)
        if running is None or results is None:
            running, results = torch.zeros_like(added), added.new_zeros(episodes, added.shape[1])
        running += added
        done = step.terminated | step.truncated
        if done.any():
            counted = done & (playing < episodes)
            results[playing[counted]] = running[counted]
            finished += int(counted.sum())
            playing += count * done
            running[done] = 0
            if on_progress:
                on_progress(finished, episodes)
        if Totals.unpack(running).length.max() >= MAX_EPISODE_LENGTH:
            raise endless_episode()

    assert results is not None
    if not results.isfinite().all():
        raise InputError("The environment gave a reward that is not finite.")
    return Played(Totals.unpack(results.cpu()), reports_goals, motion.share)


def endless_episode() -> InputError:
    return InputError(
        f"An episode has not ended after {MAX_EPISODE_LENGTH:,} steps. The requirement is about whole episodes, so "
        "give the environment a horizon, such as gymnasium.wrappers.TimeLimit(env, 1000)."
    )


@contextmanager
def _threads_for(engine: str) -> Iterator[None]:
    """Beside worker processes, torch's idle threads would spin on the cores that the workers need."""
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if engine == "native" else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _form(space: spaces.Space) -> object:
    """What must agree between a policy's space and an environment's. Limits and precision may differ."""
    if isinstance(space, spaces.Dict):
        return {key: _form(part) for key, part in space.items()}
    return space.shape if isinstance(space, spaces.Box) else space


def check_spaces(policy: BasePolicy, envs: VecEnv, task: EnvSource) -> None:
    for kind in ("observation", "action"):
        trained, given = (_form(getattr(owner, f"{kind}_space")) for owner in (policy, envs))
        if trained != given:
            raise InputError(f"The policy was trained for the {kind}s {trained}, but {task_name(task)} has {given}.")
