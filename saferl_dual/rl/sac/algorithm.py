"""Lagrangian SAC: the requirements of Lagrangian PPO, in far fewer steps of the simulator."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, Schedule, TrainFreq
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv
from torch import nn
from torch.optim import Adam, Optimizer

from saferl_dual.dual import Rule
from saferl_dual.envs.action_limits import half_ranges
from saferl_dual.envs.adapters.sb3 import BatchedVecEnv
from saferl_dual.envs.registry import EnvSource
from saferl_dual.envs.spaces import to_numpy
from saferl_dual.errors import InputError, check_count
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.callbacks import reads_steps
from saferl_dual.rl.cloning import fit_actor, fit_scales
from saferl_dual.rl.costs import CostShaping
from saferl_dual.rl.demonstrations import Demonstration
from saferl_dual.rl.diagnosis import is_acting
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.off_policy import why_not_off_policy
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.sac.backprop import one_blas_thread
from saferl_dual.rl.sac.batches import Batches, Escapes
from saferl_dual.rl.sac.collection import Collector, experience_of
from saferl_dual.rl.sac.cpu_update import CPUUpdate
from saferl_dual.rl.sac.defaults import FROM_A_CLONE, FROM_SCRATCH, Regime, default_train_freq, entropy_of
from saferl_dual.rl.sac.dual_steps import ratchet
from saferl_dual.rl.sac.networks import Critics
from saferl_dual.rl.sac.policy import SquashedPolicy
from saferl_dual.rl.sac.replay import Experience, Replay, transitions_of
from saferl_dual.rl.sac.update import REWARD_CRITICS, SACUpdate, Temperature
from saferl_dual.rl.statistics import Totals

# A cost critic's first output, whose softplus is 0.05.
_FIRST_COST_OUTPUT = -3.0
# α is one number that may have to cross decades, so it has a learning rate of its own, which does not fall.
_TEMPERATURE_RATE = 5e-3
_MAX_RETURN_STEPS = 100
# tanh bounds the actions, so their range is this many times the one that the action probe measures.
_SPAN_FACTOR = 2

# A correction to a clone can reach this many standard deviations of the noise that the controller bears.
_CORRECTION_SPAN = 10
# The gradient steps that fit the critics to a controller's episodes.
_FIRST_CRITIC_STEPS = 1500


class LagrangianSAC(Learner, SAC):
    """SAC on Q_reward − Σ λ·Q_cost, for continuous actions and slow simulators.

    `env`, the requirements and the arguments about λ are those of `LagrangianPPO`. Others that are not listed here
    are SAC's, without `action_noise`, gSDE and replay buffers of your own.

    :param dual_rule: by default λ is multiplied by a factor at each failure, sized for the training's episodes.
    :param reward_scale: rewards are divided by this. By default it is measured on the first steps.
    :param learning_starts: the decisions that an untrained policy makes at random.
    :param gamma: by default 1 − 5 / the longest episode, from 0.95 to 0.99. A correction to a clone looks half as far.
    :param n_steps: the decisions that a transition spans.
    :param train_freq: decisions for each environment in a rollout. By default 128 in all.
    :param gradient_steps: after each rollout. By default from one for each decision, in a training of up to 25,000,
        down to a quarter of that.
    :param policy_delay: the critics take this many gradient steps for each of the actor's.
    :param pessimism: 0 takes the mean of the two reward critics, and 1 the lesser, as SB3 does.
    :param target_entropy: by default it falls during training, from SAC's −1 for each action to −1.9.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": SquashedPolicy,
        "MultiInputPolicy": SquashedPolicy,
    }
    policy: SquashedPolicy  # type: ignore[assignment]
    critic: Critics  # type: ignore[assignment]
    critic_target: Critics  # type: ignore[assignment]
    replay_buffer: Replay  # type: ignore[assignment]
    train_freq: TrainFreq  # type: ignore[assignment]
    threads = 1
    failures_to_learn = 3

    def __init__(
        self,
        policy: str | type[SquashedPolicy],
        env: EnvSource | None,
        *,
        delta: float | None = None,
        target: float | None = None,
        requirements: Mapping[str, Requirement] | None = None,
        dual_rule: Rule | None = None,
        initial_multiplier: float | None = None,
        max_multiplier: float | None = None,
        cost_shaping: CostShaping | None = CostShaping(),  # noqa: B008 (it is frozen)
        reward_scale: float | None = None,
        learning_rate: float | Schedule = LinearSchedule(1e-3, 0.0, 1.0),  # noqa: B008 (it has no state)
        learning_starts: int = 1000,
        batch_size: int = 128,
        tau: float = 0.02,
        gamma: float | None = None,
        n_steps: int = 3,
        train_freq: int | None = None,
        gradient_steps: int | None = None,
        policy_delay: int = 2,
        pessimism: float = 0.0,
        ent_coef: str | float = "auto_0.003",
        target_entropy: str | float = "auto",
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        **sac_kwargs: Any,
    ) -> None:
        _check_arguments(gamma, n_steps, train_freq, policy_delay, sac_kwargs)
        super().__init__(
            policy,
            env,
            algorithm="sac",
            delta=delta,
            target=target,
            requirements=requirements,
            dual_rule=dual_rule,
            initial_multiplier=initial_multiplier,
            max_multiplier=max_multiplier,
            cost_shaping=cost_shaping,
            reward_scale=reward_scale,
            device=device,
            learning_rate=learning_rate,
            learning_starts=learning_starts,
            batch_size=batch_size,
            tau=tau,
            gamma=gamma,
            train_freq=train_freq,
            # With −1, SB3 hands `train` the number of decisions in the rollout.
            gradient_steps=-1 if gradient_steps is None else gradient_steps,
            ent_coef=ent_coef,
            # SB3's "auto" needs an environment, which a loaded model may lack.
            target_entropy=0.0 if target_entropy == "auto" else target_entropy,
            **sac_kwargs,
        )
        self.return_steps = n_steps
        self.policy_delay = policy_delay
        self.pessimism = pessimism
        self.has_default_gamma = gamma is None
        self.has_default_scale = reward_scale is None
        self.has_default_updates = gradient_steps is None
        self.has_default_entropy = target_entropy == "auto"
        self.escapes = Escapes([False] * len(self.requirements))
        if _init_setup_model:
            self._warn_of_missing_ranges()
            self._setup_model()

    @property
    def dual_interval(self) -> int:
        return self.train_freq.frequency

    @property
    def optimizers(self) -> list[Optimizer]:
        optimizers = [self.actor.optimizer, self.critic.optimizer]
        if self.ent_coef_optimizer:
            optimizers.append(self.ent_coef_optimizer)
        return optimizers

    @property
    def critics(self) -> dict[str, nn.Module]:
        return {"critic": self.critic, "critic_target": self.critic_target}

    def prepare_to_imitate(self, episodes: Sequence[Demonstration], noise: np.ndarray, final_share: float) -> None:
        """`final_share` has no effect on SAC's noise, which follows its target entropy."""
        fit_scales(self._clone(), episodes, noise, final_share)
        spans = np.minimum(_CORRECTION_SPAN * noise, 2 * half_ranges(self.policy.action_space))
        self.policy.start_at_clone(spans, noise)

    def imitate(self, episodes: Sequence[Demonstration], noise: np.ndarray) -> None:
        fit_actor(self._clone(), episodes, noise)

    def remember(self, episodes: Sequence[Demonstration]) -> None:
        self.controller.longest_episode = max(len(each.actions) for each in episodes)
        for episode in episodes:
            self._add(experience_of(episode, self.policy_network, self.controller))
        self.policy.standardize.freeze()
        self._start_critics()
        update = self._current_update()
        with one_blas_thread():
            for batch in self._batches().draw(_FIRST_CRITIC_STEPS, self.batch_size):
                update.step_critics(batch)

    def state_dict(self) -> dict[str, Any]:
        own = {"replay": self.replay_buffer.state_dict(), "escapes": asdict(self.escapes)}
        return super().state_dict() | own | {"log_ent_coef": self._log_temperature.detach()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.replay_buffer.load_state_dict(state["replay"])
        self.escapes = Escapes(**state["escapes"])
        self._log_temperature.detach().copy_(state["log_ent_coef"])

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Opens what `save_replay_buffer` wrote. That is a pickle, so open only your own."""
        self.replay_buffer.load_state_dict(load_from_pkl(path).state_dict())

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 8,
        tb_log_name: str = "LagrangianSAC",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for `total_timesteps` decisions. `log_interval` counts rollouts."""
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def collect_rollouts(  # type: ignore[override]
        self, env: VecEnv, callback: BaseCallback, log_interval: int | None = None, **_: Any
    ) -> RolloutReturn:
        """Collects a rollout, moves λ, and adds the steps to the replay buffer."""
        stopped = RolloutReturn(0, 0, continue_training=False)
        length = min(self.dual_interval, math.ceil((self.planned_timesteps - self.num_timesteps) / self.n_envs))
        if length <= 0:
            # A callback has brought the end forward.
            return stopped
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        # Before the rollout, so that the last update's learning rate is above 0.
        self._update_current_progress_remaining(self.num_timesteps, self.planned_timesteps)
        collector = Collector(self.training_env, self.policy_network)
        is_random = self._is_untrained
        if not self._collect(collector, length, is_random, callback):
            return stopped
        self.training_env.checked.verify()

        steps = collector.steps()
        surrogates = self._update_multipliers(steps, partial(self._acting_share, collector))
        self._add(collector.experience(surrogates))
        if is_random or not self.reward_scale:
            self._start_critics()
        callback.on_rollout_end()
        rollouts = self.num_timesteps // (self.dual_interval * self.n_envs)
        if log_interval and (rollouts % log_interval == 0 or self.num_timesteps >= self.planned_timesteps):
            self.dump_logs()
        return RolloutReturn(length * self.n_envs, int(steps.done.sum()), continue_training=True)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        if not self.replay_buffer.size():
            return
        if self.has_default_updates:
            gradient_steps = math.ceil(gradient_steps * self._regime.updates_for_each_decision(self.planned_timesteps))
        self._set_learning_rates()
        update = self._current_update()
        with one_blas_thread():
            for batch in self._batches().draw(gradient_steps, batch_size):
                errors = update.step_critics(batch)
                if self._n_updates % self.policy_delay == 0:
                    self.logger.record("train/entropy", update.step_actor(batch).item())
                self._n_updates += 1
        if not errors.isfinite().all():
            raise InputError(
                f"The critics' errors are not finite after {self.num_timesteps:,} decisions. Lower the learning "
                "rate, or bring the environment's rewards, costs and observations nearer to 1."
            )
        self.logger.record("train/value_loss", errors[:REWARD_CRITICS].square().mean().item())
        self.logger.record("train/cost_value_loss", errors[REWARD_CRITICS:].square().mean().item())
        self.logger.record("train/ent_coef", self._log_temperature.exp().item())

    @property
    def _is_untrained(self) -> bool:
        """Counts the observations in the policy's normaliser, which is saved, so a loaded policy skips the warm-up."""
        return float(self.policy.standardize.count) < self.learning_starts

    @property
    def _regime(self) -> Regime:
        if self.policy.clone is None:
            return FROM_SCRATCH
        return FROM_A_CLONE

    @property
    def _discount(self) -> float:
        if self.has_default_gamma:
            return self._regime.gamma(self.controller.longest_episode)
        return self.gamma

    @property
    def _log_temperature(self) -> torch.Tensor:
        if self.log_ent_coef is None:
            return self.ent_coef_tensor.log()
        return self.log_ent_coef

    def _clone(self) -> ActorCritic:
        if self.policy.clone is None:
            raise InputError("This policy has no clone to fit to a controller. Leave policy.residual out.")
        return ActorCritic(self.policy.clone)

    def _collect(self, collector: Collector, length: int, is_random: bool, callback: BaseCallback) -> bool:
        """Runs the rollout, with SB3's bookkeeping after each step. Returns False if a callback stops it."""
        needs_locals = reads_steps(callback)
        has_infos = not isinstance(self._vec_env, BatchedVecEnv)
        for taken, step in enumerate(collector.run(length, is_random), 1):
            if needs_locals:
                callback.update_locals(collector.step_locals() | {"env": self.env})
            self.num_timesteps += self.n_envs
            if has_infos:
                dones = to_numpy(step.terminated | step.truncated)
                self._update_info_buffer(self.training_env.checked.env.infos(), dones)
            if not callback.on_step():
                self.controller.count_last_failures(collector.steps(), taken)
                return False
        return True

    def _acting_share(self, collector: Collector) -> float:
        return float(is_acting(self.action_space, collector.mean_actions()).float().mean())

    def _add(self, experience: Experience) -> None:
        if experience.skipped.all():
            return
        self.policy.standardize.update(experience.inputs[~experience.skipped])
        self.replay_buffer.add(transitions_of(experience, self._discount, self.return_steps))
        self.escapes.add(experience)

    def _start_critics(self) -> None:
        """Measures the scale of the returns, and starts untrained critics at their mean."""
        transitions = self.replay_buffer.all()
        if len(transitions.rewards) < 2:
            return
        horizon = min(1 / (1 - self._discount), self.controller.longest_episode)
        mean_return = horizon * float(transitions.rewards.sum() / transitions.steps.sum())
        spread = math.sqrt(horizon / self.return_steps) * float(transitions.rewards.std())
        if self.has_default_scale:
            self.reward_scale = math.hypot(mean_return, spread) or None
        if not self._n_updates:
            values = [mean_return / (self.reward_scale or 1.0)] * REWARD_CRITICS
            outputs = torch.tensor(values + [_FIRST_COST_OUTPUT] * len(self.requirements))
            for critic in (self.critic, self.critic_target):
                critic.start_at(outputs[:, None])

    def _batches(self) -> Batches:
        blur = self._regime.cost_blur * math.sqrt(self.policy.input_size)
        scale = self.reward_scale or 1.0
        return Batches(self.replay_buffer, self.policy.standardize, self.escapes, self._discount, scale, blur)

    def _set_learning_rates(self) -> None:
        self._update_learning_rate([self.actor.optimizer, self.critic.optimizer])
        self.actor.optimizer.param_groups[0]["lr"] *= self._regime.actor_rate_after(self._n_updates)

    def _current_update(self) -> SACUpdate | CPUUpdate:
        target_entropy = float(self.target_entropy)
        if self.has_default_entropy:
            progress = 1 - self._current_progress_remaining
            target_entropy = entropy_of(self.policy.first_noise, progress)
        temperature = Temperature(self._log_temperature, self.ent_coef_optimizer, target_entropy)
        multipliers = self.controller.multipliers.float()
        update = SACUpdate(
            self.policy.actor,
            self.critic,
            self.critic_target,
            temperature,
            multipliers,
            self.tau,
            self.pessimism,
            self._regime.caution,
        )
        if self.device.type == "cpu":
            return CPUUpdate(update)
        return update

    def _set_default_dual_rule(self) -> None:
        self.controller.pace = self._dual_rule

    def _dual_rule(self, requirement: Requirement, latest: Totals, new_episodes: int) -> Rule:
        planned_episodes = self.planned_timesteps / float(latest.length.mean())
        episodes = min(planned_episodes, self._regime.most_dual_episodes)
        return ratchet(requirement, episodes, new_episodes, len(latest.length))

    def _with_defaults(self, sb3_arguments: dict[str, Any], envs: Any) -> dict[str, Any]:
        if envs is not None:
            obstacle = why_not_off_policy(envs.observation_space, envs.action_space)
            if obstacle:
                raise InputError(f"LagrangianSAC cannot train here: {obstacle}. Use LagrangianPPO.")
        num_envs = envs.num_envs if isinstance(envs, VecEnv) else 1
        return sb3_arguments | {"train_freq": sb3_arguments["train_freq"] or default_train_freq(num_envs)}

    def _setup_model(self) -> None:
        # SB3 makes a buffer of its own unless there is one, and the real one needs the policy's sizes.
        self.replay_buffer = Replay(0, 0, 0, 0, self.device)
        super()._setup_model()
        sizes = (self.policy.input_size, self.policy.action_size, len(self.requirements))
        self.replay_buffer = Replay(self.buffer_size, *sizes, self.device)
        if self.ent_coef_optimizer:
            self.ent_coef_optimizer.param_groups[0]["lr"] = _TEMPERATURE_RATE

    def _create_aliases(self) -> None:
        """SB3 keeps the critics in the policy. Here the policy holds only what it takes to act."""
        policy = self.policy
        self.actor = policy.actor  # type: ignore[assignment]
        members = REWARD_CRITICS + len(self.requirements)
        self.critic = Critics(policy.input_size + policy.action_size, policy.net_arch["qf"], members).to(self.device)
        self.critic_target = deepcopy(self.critic).requires_grad_(False)
        for network in (policy.actor, self.critic):
            network.optimizer = Adam(network.parameters(), self.lr_schedule(1))

    def _start_episodes(self) -> None:
        if not self.policy.knows_action_range:
            spans = self._measure_action_spans()
            if spans is not None:
                self.policy.narrow_actions(np.minimum(_SPAN_FACTOR * spans, half_ranges(self.policy.action_space)))
        super()._start_episodes()


def _check_arguments(
    gamma: float | None, n_steps: int, train_freq: Any, policy_delay: int, sac_kwargs: Mapping[str, Any]
) -> None:
    if gamma is not None and not 0 <= gamma < 1:
        raise InputError(f"gamma must be from 0 to under 1, not {gamma!r}.")
    check_count("n_steps", n_steps, _MAX_RETURN_STEPS)
    check_count("policy_delay", policy_delay, _MAX_RETURN_STEPS)
    if not isinstance(train_freq, int | None):
        raise InputError(f"train_freq must be a number of decisions, not {train_freq!r}.")
    for name in ("action_noise", "replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage", "use_sde"):
        if sac_kwargs.get(name):
            raise InputError(f"LagrangianSAC explores and keeps its replay buffer in its own way. Leave {name} out.")
    if sac_kwargs.get("target_update_interval", 1) != 1:
        raise InputError(
            "LagrangianSAC moves its targets at every step. Leave target_update_interval out, and set tau."
        )
