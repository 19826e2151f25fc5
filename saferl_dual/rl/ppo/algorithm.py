"""Lagrangian PPO: maximise the return, subject to requirements on each episode's costs."""

import math
import secrets
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage
from torch import Tensor

from saferl_dual.dual import Dual, Fixed, Paced, Rule
from saferl_dual.envs.adapters import as_batched, as_vec_env
from saferl_dual.envs.adapters.sb3 import BatchedVecEnv, innermost_vec_env
from saferl_dual.envs.batched import Observation
from saferl_dual.envs.checked import CheckedEnv, CheckedStep
from saferl_dual.envs.factories import is_batched, is_instance
from saferl_dual.envs.own_environment import wrapped_task_in
from saferl_dual.envs.patching import replaced
from saferl_dual.envs.registry import EnvSource, folder_of, resolve
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.envs.spaces import check_learnable, map_observation, parts_of, to_numpy
from saferl_dual.envs.wrappers import CostInInfo
from saferl_dual.errors import InputError, RangeWarning, TrainingWarning
from saferl_dual.hardware import check_memory, choose_device, torch_threads
from saferl_dual.rl.callbacks import reads_steps, step_locals
from saferl_dual.rl.controller import LagrangeController, constraint_for, cost_critic_for
from saferl_dual.rl.costs import CostCritic, CostShaping
from saferl_dual.rl.diagnosis import Diagnostics, is_acting
from saferl_dual.rl.graphs import Graphed, GraphSwitch
from saferl_dual.rl.pacing import paced_rule
from saferl_dual.rl.policy import ScaledCnnPolicy, ScaledPolicy
from saferl_dual.rl.ppo.actor_critic import ActorCritic
from saferl_dual.rl.ppo.loading import KeepsGroups
from saferl_dual.rl.ppo.update import ClippedOptimizer, PPOUpdate, UpdateSettings
from saferl_dual.rl.requirement_sets import gathered
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.rollout import Rollout, training_bytes
from saferl_dual.rl.rollout_effects import RolloutEffects
from saferl_dual.rl.symmetry import Mirror

_SMALLEST_PIECE = 4096
_SPREAD_MEMORY = 0.9
# For discrete actions. It fades over this last share of the training.
_ENTROPY_BONUS, _FADING_SHARE = 0.01, 0.4


def default_rollout(copies: int, steps: int | None = None) -> tuple[int, int]:
    """`n_steps` and `batch_size` for this many environments."""
    steps = steps or max(32, 2048 // copies)
    return steps, max(256, steps * copies // 8)


def _opened(env: EnvSource, seed: int | None = None) -> Any:
    """A single environment or a VecEnv, as SB3 takes them, unless its spaces are not supported."""
    if not is_instance(env):
        engine = resolve(env, processes=True)
        env = engine.make(
            engine.training_envs(), first_seed(secrets.randbits(32) if seed is None else seed, Purpose.TRAINING)
        )
    env = as_vec_env(env) if is_batched(env) else env if isinstance(env, CostInInfo) else CostInInfo(env)
    check_learnable(env.observation_space, env.action_space)
    return env


class LagrangianPPO(KeepsGroups):
    """PPO on the advantage A_reward − Σ λ·A_cost, with each λ moved by what its requirement measures.

    Arguments that are not listed here are PPO's. `diagnoses` says in words what went wrong in training, if anything.

    :param env: a Gymnasium environment or vector environment, an SB3 or rsl_rl VecEnv, or a `BatchedEnv`; or an id or
        a factory, which is run in 16 copies across processes.
    :param delta: the bound on the chance that an episode has any step with `info["cost"]` > 0. It is short for the
        requirement {"collision": Chance(delta)}, and is 0.05 if there is no other.
    :param target: the risk that its λ aims at. By default about 0.6 δ, which leaves room for a certificate.
    :param requirements: `Chance`, `MeanCost` and `CVaR` by name. Each has a critic output and a λ of its own.
    :param dual_rule: how λ moves; see `saferl_dual.dual`. By default `Paced`, at a rate for the training's length.
    :param initial_multiplier: the first λ, in units of `reward_scale` for each collision, or for a whole cost limit.
        By default λ is held low while the task is being learned.
    :param max_multiplier: the cap on λ, by default 10 / target for a chance and 300 for the others.
    :param cost_shaping: the cost that supplies gradients. None is the exact first-hit cost.
    :param cost_gamma: the cost critic's discount, by default `gamma`. With 1, the first-hit gradient is unbiased.
    :param reward_scale: rewards are divided by this. By default it is measured on the first rollout with a reward.
    :param n_steps: decisions for each environment in a rollout. By default 2,048 in all, and at least 32 each.
    :param batch_size: by default an eighth of a rollout, and at least 256.
    :param clip_range: by default 0.2, and wider for a large advantage, such as that of a rare collision.
    :param ent_coef: by default 0 for continuous actions, and otherwise 0.01, which fades at the end.
    :param normalize_advantage: True scales each minibatch by its own spread, as PPO does; False by a running one.
    :param bfloat16: run the layers of the update in bfloat16, which is faster where the hardware has it.
    :param device: "auto" is a GPU where there is one. A `NativeVecEnv` moves to the device too.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": ScaledPolicy,
        "CnnPolicy": ScaledCnnPolicy,
        "MultiInputPolicy": ScaledCnnPolicy,
    }
    # For the policy and the cost critic; see `symmetry.make_symmetric`.
    _gradient_mirrors: tuple[Mirror | None, ...] = (None, None)
    # Torch's, while it learns.
    _threads: int | None = None
    _update: PPOUpdate | None
    _graphed_rollout: Graphed | None

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: EnvSource | None,
        *,
        delta: float | None = None,
        target: float | None = None,
        requirements: Mapping[str, Requirement] | None = None,
        dual_rule: Rule | None = None,
        initial_multiplier: float | None = None,
        max_multiplier: float | None = None,
        cost_shaping: CostShaping | None = CostShaping(),  # noqa: B008 (it is frozen)
        cost_gamma: float | None = None,
        reward_scale: float | None = None,
        learning_rate: float | Schedule = LinearSchedule(1e-3, 0.0, 1.0),  # noqa: B008 (it has no state)
        n_steps: int | None = None,
        batch_size: int | None = None,
        n_epochs: int = 6,
        gamma: float = 0.995,
        gae_lambda: float | None = None,
        clip_range: float | Schedule | None = None,
        ent_coef: float | None = None,
        normalize_advantage: bool = False,
        max_grad_norm: float = 5.0,
        bfloat16: bool = False,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        **ppo_kwargs: Any,
    ) -> None:
        self.requirements = gathered(delta, target, requirements)
        collision = self.requirements.get("collision")
        self.delta = collision and collision.bound
        self.target = collision and collision.target
        if reward_scale is not None and not reward_scale > 0:
            raise InputError(f"reward_scale must be above 0, not {reward_scale!r}.")
        self.dual_rule = dual_rule
        self.initial_multiplier = initial_multiplier
        self.max_multiplier = max_multiplier
        self.cost_shaping = cost_shaping
        self.reward_scale = reward_scale
        self.bfloat16 = bfloat16
        self.advantage_variance = 0.0
        self.widens_clip, self.fades_entropy = clip_range is None, ent_coef is None

        self.diagnostics = Diagnostics()

        envs = None if env is None else _opened(env, ppo_kwargs.get("seed"))
        count = envs.num_envs if isinstance(envs, VecEnv) else 1
        if policy == "MlpPolicy" and envs and isinstance(envs.observation_space, gym.spaces.Dict):
            policy = "MultiInputPolicy"
        if gae_lambda is None:
            # A critic of numbered states can be exact, so leaning on it takes noise away and adds no bias.
            gae_lambda = 0.85 if envs and isinstance(envs.observation_space, gym.spaces.Discrete) else 0.95
        n_steps = n_steps or default_rollout(count)[0]
        super().__init__(
            policy,
            envs,  # type: ignore[arg-type]
            learning_rate=learning_rate,
            n_steps=n_steps,
            batch_size=batch_size or default_rollout(count, n_steps)[1],
            n_epochs=n_epochs,
            gae_lambda=gae_lambda,
            gamma=gamma,
            clip_range=0.2 if clip_range is None else clip_range,
            ent_coef=ent_coef or 0.0,
            normalize_advantage=normalize_advantage,
            max_grad_norm=max_grad_norm,
            rollout_buffer_class=Rollout,  # type: ignore[arg-type]
            device=resolve(envs).choose_device(device) if envs else choose_device(device),
            _init_setup_model=False,
            **ppo_kwargs,
        )
        self.cost_gamma = self.gamma if cost_gamma is None else cost_gamma
        self.needs_vec_normalize = bool(self._vec_normalize_env and self._vec_normalize_env.norm_obs)
        self.task = (
            env if isinstance(env, str) else getattr(envs.unwrapped, "task", None) if isinstance(envs, VecEnv) else None
        )
        self.conditions: dict[str, Any] = {}
        self.action_repeat, self.env_observation_space = 1, None
        if self.env:
            batched = as_batched(self._own_env)
            check_memory(count, training_bytes(batched, n_steps, self.batch_size), self.device)
            self.action_repeat, self.env_observation_space = batched.action_repeat, batched.observation_space
            wrapped = wrapped_task_in(self.env)
            if wrapped:
                self.task = wrapped.task.name
                self.conditions = wrapped.task.conditions()
        if _init_setup_model:
            self._warn_of_missing_ranges()
            self._setup_model()

    def _warn_of_missing_ranges(self) -> None:
        if self.task and folder_of(self.task):
            return
        for name, requirement in self.requirements.items():
            if requirement.needs_range:
                message = (
                    f"{name} will train, but `certify` can call it met only if it knows the most that an episode can "
                    "cost. Give cost_range=(0, most): if a step costs at most 1, that is an episode's greatest length."
                )
                warnings.warn(message, RangeWarning, stacklevel=3)

    @property
    def rollout(self) -> Rollout:
        assert isinstance(self.rollout_buffer, Rollout)
        return self.rollout_buffer

    @property
    def diagnoses(self) -> tuple[str, ...]:
        return tuple(self.diagnostics.current.values())

    @property
    def dual(self) -> Dual:
        return self.controller.dual

    @property
    def cost_critic(self) -> CostCritic:
        return self.controller.critic

    @property
    def networks(self) -> torch.nn.ModuleDict:
        """What a checkpoint is made of."""
        return torch.nn.ModuleDict({"policy": self.policy, "cost_critic": self.cost_critic, "dual": self.dual})

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "LagrangianPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for `total_timesteps` decisions. With an action repeat, each is several steps of the simulator."""
        with torch_threads(self._threads):
            return super().learn(
                total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
            )

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Collect, move λ, and estimate advantages."""
        if self.num_timesteps >= self._total_timesteps:
            # A callback has brought the end forward.
            return False
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        if not self._collect(callback):
            return False
        self._checked_env.verify()
        self.rollout.finish()
        self.reward_scale = self.reward_scale or self.rollout.reward_scale(self.gamma)
        self.controller.update(self.rollout, self.reward_scale or 1.0, self.num_timesteps / self._total_timesteps)
        self._report()
        self._estimate_advantages()
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        self.policy.set_training_mode(True)
        optimizers = [self.policy.optimizer, self.cost_optimizer]
        self._update_learning_rate(optimizers)
        if not len(self.rollout.rows):
            return
        remaining = self._current_progress_remaining
        settings = UpdateSettings(
            batch_size=self.batch_size,
            n_epochs=self.n_epochs,
            widens_clip=self.widens_clip,
            normalize_advantage=self.normalize_advantage,
            vf_coef=self.vf_coef,
            target_kl=self.target_kl,
            bfloat16=self.bfloat16,
            # Numbered states share nothing that would bring back an action once it is ruled out in one of them.
            has_log_barrier=self.fades_entropy and isinstance(self.observation_space, gym.spaces.Discrete),
            clip_range=FloatSchedule(self.clip_range)(remaining),
            ent_coef=self._entropy_bonus(remaining),
            clip_range_vf=None if self.clip_range_vf is None else FloatSchedule(self.clip_range_vf)(remaining),
        )
        # A schedule changes the settings in every update, and a graph would then be recorded for one use.
        if not (self._is_graphed and self._update and self._update.settings == settings):
            descents = [
                ClippedOptimizer(each, self.max_grad_norm, mirror)
                for each, mirror in zip(optimizers, self._gradient_mirrors, strict=True)
            ]
            graphs = self._graphs if self._is_graphed and not self._update else None
            self._update = PPOUpdate(self.policy, self.cost_critic, descents, settings, graphs)
        for name, value in self._update(self.rollout, self.controller.are_failures_rare).items():
            self.logger.record(f"train/{name}", number := value.item())
            if not math.isfinite(number):
                raise InputError(
                    f"The update's {name} is not finite after {self.num_timesteps:,} decisions. Lower the learning "
                    "rate, or bring the environment's rewards, costs and observations nearer to 1."
                )
        self._n_updates += self.n_epochs
        if isinstance(self.policy, ScaledPolicy):
            self.policy.limit_noise(1 - remaining)
        if hasattr(self.policy, "log_std"):
            self.logger.record("train/std", self.policy.log_std.exp().mean().item())
        # Only now, so that the update saw the features on which the actions were chosen.
        seen = (self.rollout.observations, self.rollout.states, self.rollout.starts)
        self.network.update_normalization(
            *(map_observation(lambda part: part[:-1].flatten(0, 1), each) for each in seen)
        )

    def _entropy_bonus(self, remaining: float) -> float:
        if self.ent_coef or not self.fades_entropy or isinstance(self.action_space, gym.spaces.Box):
            return self.ent_coef
        return _ENTROPY_BONUS * float(np.clip(remaining / _FADING_SHARE, 0, 1))

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        self._current_progress_remaining = max(0.0, 1 - num_timesteps / self._total_timesteps)

    def _collect(self, callback: BaseCallback) -> bool:
        """Fill the rollout, unless a callback stops it. Only the actor runs here; the critics see it all afterwards."""
        env, is_watched, has_infos = (
            self._checked_env,
            reads_steps(callback),
            not isinstance(self._own_env, BatchedVecEnv),
        )
        # Should the rollout be broken off, its steps are never counted, so the next `learn` must start new episodes.
        observation, self._last_obs = self._last_obs, None
        is_replayed = self._is_graphed and not is_watched
        if is_replayed:
            observation = self._roll_out_graphed(observation)
        for t in range(self.n_steps):
            if not is_replayed:
                sent, step = self._act(t, observation)
                observation = step.observation
            if is_watched:
                callback.update_locals(
                    step_locals(self.network, self.rollout, t, sent, step) | {"env": self.env, "infos": env.infos()}
                )
            self.num_timesteps += self.n_envs
            if has_infos:
                self._update_info_buffer(env.env.infos(), to_numpy(step.terminated | step.truncated))
            if not callback.on_step():
                return False
        if not is_replayed:
            self._see(self.n_steps, observation)
        self._last_obs = observation
        return True

    def _roll_out_graphed(self, observation: Observation) -> Observation:
        if self._graphed_rollout is None:
            effects = RolloutEffects(self._checked_env, self.rollout, self.policy, [self._state, self._starts])
            self._graphed_rollout = Graphed("rollout", self._roll_out, effects, self._graphs)
        return self._graphed_rollout(observation)

    def _roll_out(self, observation: Observation) -> Observation:
        """With no callback between the steps."""
        for t in range(self.n_steps):
            observation = self._act(t, observation)[1].observation
        self._see(self.n_steps, observation)
        return observation

    @torch.no_grad()
    def _see(self, t: int, observation: Observation) -> tuple[Observation, Tensor]:
        prepared, state = self._prepare(observation, self._state, self._starts)
        self.rollout.see(t, observation, self._state, self._starts, prepared)
        return prepared, state

    @torch.no_grad()
    def _act(self, t: int, observation: Observation) -> tuple[Tensor, CheckedStep]:
        if self.use_sde and (t == 0 or (self.sde_sample_freq > 0 and t % self.sde_sample_freq == 0)):
            self.policy.reset_noise(self.n_envs)
        prepared, state = self._see(t, observation)
        distribution = self.network.distribution(self.network.features(prepared)[0])
        actions = distribution.sample()
        step = self._checked_env.step(sent := self.network.to_action_space(actions))
        self.rollout.add(t, actions, distribution.log_prob(actions), step)
        self._state.copy_(state)
        self._starts.copy_(step.terminated | step.truncated | step.skipped)
        return sent, step

    @property
    def _is_graphed(self) -> bool:
        """Only this package's own networks are known never to wait for the GPU."""
        return self._graphs.is_on and self._checked_env.is_capturable and self.network.is_capturable

    @torch.no_grad()
    def _estimate_advantages(self) -> None:
        """The critics' targets, and the advantage A_reward − Σ λ·A_cost."""
        rollout = self.rollout
        # In pieces that keep the device busy, and on a CPU stay in its cache.
        size, inputs = (
            max(self.batch_size, _SMALLEST_PIECE),
            map_observation(lambda part: part.flatten(0, 1), rollout.inputs),
        )
        starts = range(0, len(parts_of(inputs)[0]), size)
        features = [
            self.network.features(map_observation(lambda part, i=i: part[i : i + size], inputs))[1] for i in starts
        ]
        values = torch.cat([self.network.value(each) for each in features]).view(-1, self.n_envs, 1)

        # The reward goes on past a time limit, from the final observation.
        rewards, cut = rollout.rewards / (self.reward_scale or 1.0), rollout.truncated & ~rollout.terminated
        if cut.any():
            finals = map_observation(lambda part: part[cut], rollout.final_observations)
            finals, _ = self._prepare(finals, rollout.states[1:][cut], None, cut.nonzero()[:, 1])
            rewards[cut] += self.gamma * self.network.value(self.network.features(finals)[1])
        advantages = rollout.gae(rewards[..., None], values, self.gamma, self.gae_lambda)[..., 0]
        rollout.values, rollout.returns = values[:-1, :, 0], advantages + values[:-1, :, 0]

        cost_advantages = self.controller.cost_advantages(rollout, features, self.cost_gamma, self.gae_lambda)
        rollout.advantages = advantages - (cost_advantages * self._multipliers()).sum(-1)
        if not self.normalize_advantage and len(rollout.rows):
            # By their recent spread. Normalising each minibatch would shrink the few that hold a collision and swell
            # the rest, and no λ could then outweigh the reward.
            variance, mean = torch.var_mean(rollout.advantages[~rollout.skipped], correction=0)
            previous = self.advantage_variance or float(variance)
            self.advantage_variance = previous + (1 - _SPREAD_MEMORY) * (float(variance) - previous)
            rollout.advantages = (rollout.advantages - mean) / (self.advantage_variance**0.5 + 1e-8)

    def _prepare(
        self, observation: Observation, state: Tensor, starts: Tensor | None, envs: Tensor | slice = slice(None)
    ) -> tuple[Observation, Tensor]:
        """The input of the layers that learn, for rows that come from these environments."""
        return self.network.encode(observation, state, starts)

    def _multipliers(self) -> Tensor:
        """[K], or [N, K] if each environment has its own."""
        return self.dual.multipliers

    def _report(self) -> None:
        self.controller.log(self.logger)
        counts_goals = not self.rollout.goals.isnan().all()
        progress = self.num_timesteps / self._total_timesteps
        for message in self.diagnostics.check(self.controller, progress, counts_goals, self._acting_share):
            warnings.warn(message, TrainingWarning, stacklevel=1)

    @torch.no_grad()
    def _acting_share(self) -> float:
        inputs = map_observation(lambda part: part.flatten(0, 1)[:_SMALLEST_PIECE], self.rollout.inputs)
        actions = self.network.to_action_space(self.network.distribution(self.network.features(inputs)[0]).mode())
        return float(is_acting(self.action_space, actions).float().mean())

    @property
    def _own_env(self) -> VecEnv:
        """Without the wrapper that SB3 puts around images: the policy lays them out by itself."""
        if self.env is None:
            raise InputError("This model has no environment. Pass one: LagrangianPPO.load(path, env=env).")
        return self.env.venv if isinstance(self.env, VecTransposeImage) else self.env

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return PPO._wrap_env(_opened(env), verbose, monitor_wrapper)

    def _dual_from(self, initial: Mapping[str, float]) -> Dual:
        """With these first λ by name. The rest start at `initial_multiplier`."""
        rule, first = self.dual_rule or Paced(), 1.0 if self.initial_multiplier is None else self.initial_multiplier
        constraints = {
            name: constraint_for(each, rule, initial.get(name, first), self.max_multiplier)
            for name, each in self.requirements.items()
        }
        return Dual(**constraints).to(self.device)

    def _setup_model(self) -> None:
        super()._setup_model()
        self.network = ActorCritic(self.policy)
        self._graphs = GraphSwitch(self.device)
        # On a side stream of random numbers, so that the policy draws what stock PPO draws.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(torch.randint(2**62, ())))
            critic = cost_critic_for(self.policy, self.requirements).to(self.device)
        self.controller = LagrangeController(self.requirements, self._dual_from({}), critic, self.cost_shaping)
        self.cost_optimizer = self.policy.optimizer_class(critic.parameters(), **self.policy.optimizer_kwargs)
        # What `load` has just brought. The earliest files call the diagnostics "doctor".
        self.controller.longest_episode = vars(self).pop("longest_episode", 1.0)
        if self.initial_multiplier is None and not isinstance(self.dual_rule, Fixed):
            self.controller.curve.held = list(self.requirements)
        self.controller.curve = vars(self).pop("curve", self.controller.curve)
        if "doctor" in vars(self):
            self.diagnostics, self.widens_clip, self.fades_entropy = vars(self).pop("doctor"), False, False
        # Episodes are not saved with the model, so a loaded one starts new ones.
        self._last_obs = None

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        with replaced(self, longest_episode=self.controller.longest_episode, curve=self.controller.curve):
            super().save(path, exclude, include)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and self.env:
            self.env.seed(first_seed(seed, Purpose.TRAINING))

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if reset_num_timesteps or self._last_obs is None:
            self._checked_env = CheckedEnv(
                self._own_env, [each.cost for each in self.requirements.values()], self.device
            )
            if (repeat := self._checked_env.env.action_repeat) != self.action_repeat:
                raise InputError(
                    f"The policy holds each action for {self.action_repeat} steps, this environment for {repeat}."
                )
            self._update = None
            self.controller.start(self._reset_env(), self.n_steps)
        if reset_num_timesteps:
            self.diagnostics = Diagnostics()
        if self.dual_rule is None:
            steps = total_timesteps + self.num_timesteps * (not reset_num_timesteps)
            for _, constraint in self.dual.items():
                constraint.rule = paced_rule(steps / (self.n_steps * self.n_envs))
        with replaced(self.env, reset=lambda: self._last_obs):
            return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)

    def _reset_env(self) -> Tensor:
        """With the seed that the VecEnv was last given, or a drawn one. Returns which episodes are cut short."""
        base = innermost_vec_env(self._own_env)
        seed = base._seeds[0]
        self._last_obs = self._checked_env.reset(
            first_seed(np.random.randint(2**31), Purpose.TRAINING) if seed is None else seed
        )
        base._reset_seeds()
        self._graphed_rollout = None
        shortened = self._checked_env.stagger()
        self._join_episodes()
        return shortened

    def _join_episodes(self) -> None:
        self._state = self.network.initial_state(self.n_envs)
        if self.network.state_size:
            self._state = self.network.memory.initial_state(self._checked_env.env.steps_since_reset().to(self.device))
        self._starts = torch.zeros(self.n_envs, dtype=torch.bool, device=self.device)

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "controller",
            "_checked_env",
            "network",
            "_state",
            "_starts",
            "_update",
            "_graphs",
            "_graphed_rollout",
            "_gradient_mirrors",
            "_last_obs",
        ]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "cost_critic", "cost_optimizer", "dual"], []
