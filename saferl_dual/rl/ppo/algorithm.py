"""Lagrangian PPO: maximise the return, subject to requirements on each episode's costs."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.dual import Dual, Multiplicative, Rule
from saferl_dual.envs.engines import choose_engine, make_envs
from saferl_dual.envs.memory import check_memory
from saferl_dual.envs.native import NativeVecEnv
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.envs.vector import VectorEnvAdapter
from saferl_dual.envs.wrappers import CostInInfo, held_steps
from saferl_dual.errors import InputError
from saferl_dual.rl.advantages import estimate_advantages, measure_reward_scale
from saferl_dual.rl.collector import collect
from saferl_dual.rl.controller import constraint_for, steer
from saferl_dual.rl.costs import CostShaping
from saferl_dual.rl.critic import cost_critic_for
from saferl_dual.rl.devices import choose_device
from saferl_dual.rl.diagnosis import Diagnostics
from saferl_dual.rl.features import Standardize
from saferl_dual.rl.forward import prepare
from saferl_dual.rl.policy import ScaledPolicy, action_sender
from saferl_dual.rl.ppo.update import ppo_update
from saferl_dual.rl.reporting import report
from saferl_dual.rl.requirement_sets import gathered
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.rollout import Rollout, training_bytes
from saferl_dual.rl.sources import Observation, source_for
from saferl_dual.rl.statistics import EpisodeStatistics
from saferl_dual.rl.symmetry import Mirror

DEFAULT_RULE = Multiplicative(rate=0.15, max_excess=1.0, kp=1.0)
_FACTORY_COPIES = 16


class LagrangianPPO(PPO):
    """PPO on the advantage A_reward − Σ λ·A_cost, with each λ moved by what its requirement measures.

    Arguments that are not listed here are PPO's. Their defaults clip less than PPO's do, because the rare sample with
    a collision is the one that clipping would mute. `diagnoses` says in words what went wrong in training, if anything.

    :param env: a Gymnasium environment or vector environment, an SB3 VecEnv such as `NativeVecEnv`, or an id or a
        factory, which is run in 16 copies across processes.
    :param delta: the bound on the chance that an episode has any step with `info["cost"]` > 0. It is short for the
        requirement {"collision": Chance(delta)}, and is 0.05 if there is no other.
    :param target: the risk that its λ steers to. By default about 0.6 δ, which leaves room for a certificate.
    :param requirements: `Chance`, `MeanCost` and `CVaR` by name. Each has a critic output and a λ of its own.
    :param dual_rule: how λ moves; see `saferl_dual.dual`.
    :param initial_multiplier: the first λ, in units of `reward_scale` for each collision, or for a whole cost limit.
    :param max_multiplier: the cap on λ, by default 10 / target for a chance and 300 for the others.
    :param cost_shaping: the cost that supplies gradients. None is the exact first-hit cost.
    :param cost_gamma: the cost critic's discount, by default `gamma`. With 1, the first-hit gradient is unbiased.
    :param reward_scale: rewards are divided by this. By default it is measured on the first rollout with a reward.
    :param n_steps: decisions for each environment in a rollout. By default 1,024 in all, and at least 32 each.
    :param batch_size: by default an eighth of a rollout, and at least 256.
    :param normalize_advantage: True scales each minibatch by its own spread, as PPO does; False by a running one.
    :param bfloat16: run the layers of the update in bfloat16, which is faster where the hardware has it.
    :param device: "auto" is a GPU where there is one. A `NativeVecEnv` moves to the device too.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {**PPO.policy_aliases, "MlpPolicy": ScaledPolicy}
    # For the policy and the cost critic; see `symmetry.make_symmetric`.
    _gradient_mirrors: tuple[Mirror | None, ...] = (None, None)

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | gym.vector.VectorEnv | Callable[[], gym.Env] | str | None,
        *,
        delta: float | None = None,
        target: float | None = None,
        requirements: Mapping[str, Requirement] | None = None,
        dual_rule: Rule = DEFAULT_RULE,
        initial_multiplier: float = 1.0,
        max_multiplier: float | None = None,
        cost_shaping: CostShaping | None = CostShaping(),  # noqa: B008 (it is frozen)
        cost_gamma: float | None = None,
        reward_scale: float | None = None,
        learning_rate: float | Schedule = LinearSchedule(1e-3, 0.0, 1.0),  # noqa: B008 (it has no state)
        n_steps: int | None = None,
        batch_size: int | None = None,
        n_epochs: int = 3,
        gae_lambda: float = 0.9,
        clip_range: float | Schedule = 0.4,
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
        self.longest_episode = 1.0
        self.advantage_variance = 0.0

        envs = None if env is None else self._wrap_env(env, ppo_kwargs.get("verbose", 0))
        count = envs.num_envs if envs else 1
        if policy == "MlpPolicy" and envs and isinstance(envs.observation_space, gym.spaces.Dict):
            policy = "MultiInputPolicy"
        n_steps = n_steps or max(32, 1024 // count)
        super().__init__(
            policy,
            envs,  # type: ignore[arg-type]
            learning_rate=learning_rate,
            n_steps=n_steps,
            batch_size=batch_size or max(256, n_steps * count // 8),
            n_epochs=n_epochs,
            gae_lambda=gae_lambda,
            clip_range=clip_range,
            normalize_advantage=normalize_advantage,
            max_grad_norm=max_grad_norm,
            rollout_buffer_class=Rollout,  # type: ignore[arg-type]
            device=choose_device(device, native=isinstance(envs, NativeVecEnv)),
            _init_setup_model=False,
            **ppo_kwargs,
        )
        if envs:
            check_memory(count, training_bytes(envs, n_steps, self.batch_size), self.device)
        self.cost_gamma = self.gamma if cost_gamma is None else cost_gamma
        self.action_repeat = held_steps(envs) if envs else 1
        self.has_clock = bool(envs and envs.has_attr("has_clock") and envs.get_attr("has_clock", 0)[0])
        self.task = env if isinstance(env, str) else getattr(envs and envs.unwrapped, "task", None)
        self.doctor = Diagnostics()
        self.needs_vec_normalize = bool(self._vec_normalize_env and self._vec_normalize_env.norm_obs)
        if _init_setup_model:
            self._setup_model()

    @property
    def rollout(self) -> Rollout:
        assert isinstance(self.rollout_buffer, Rollout)
        return self.rollout_buffer

    @property
    def diagnoses(self) -> tuple[str, ...]:
        return tuple(self.doctor.current.values())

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
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Collect, count episodes, move λ, and estimate advantages."""
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        if not collect(self, self._source, callback):
            return False
        rollout = self.rollout
        so_far = self.ledger.add(rollout.rewards, rollout.goals, rollout.costs, rollout.done)
        self.longest_episode = max(self.longest_episode, float(so_far.elapsed.max()))
        self.reward_scale = self.reward_scale or measure_reward_scale(rollout, self.gamma)
        readings = steer(self.dual, self.requirements, self.ledger)
        report(self, readings)
        estimate_advantages(self, so_far, [reading.threshold for reading in readings.values()])
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate([self.policy.optimizer, self.cost_optimizer])
        remaining = self._current_progress_remaining
        value_clip = None if self.clip_range_vf is None else FloatSchedule(self.clip_range_vf)(remaining)
        for name, value in ppo_update(self, FloatSchedule(self.clip_range)(remaining), value_clip).items():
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
        for extractor in self.policy.modules():
            if isinstance(extractor, Standardize):
                extractor.absorb(self.rollout.observations[:-1].flatten(0, 1))

    def _prepare(self, observation: Observation, envs: torch.Tensor | slice = slice(None)) -> Observation:
        """The input of the layers that learn, for rows that come from these environments."""
        return prepare(self.policy, observation)

    def _mix(self, advantages: torch.Tensor) -> torch.Tensor:
        """A_reward − Σ λ·A_cost, from [T, N, 1 + K]."""
        return advantages[..., 0] - advantages[..., 1:] @ self.dual.multipliers

    def _start_multipliers(self, initial: Mapping[str, float]) -> None:
        """Make the dual anew, with these first λ by name. The rest start at `initial_multiplier`."""
        constraints = {
            name: constraint_for(each, self.dual_rule, initial.get(name, self.initial_multiplier), self.max_multiplier)
            for name, each in self.requirements.items()
        }
        self.dual = Dual(**constraints).to(self.device)

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        if isinstance(env, str) or (callable(env) and not isinstance(env, gym.Env | gym.vector.VectorEnv | VecEnv)):
            env = make_envs(env, None, 1024 if choose_engine(env) == "native" else _FACTORY_COPIES, processes=True)
        elif isinstance(env, gym.vector.VectorEnv):
            env = VectorEnvAdapter(env)
        elif isinstance(env, gym.Env):
            env = CostInInfo(env)
        return PPO._wrap_env(env, verbose, monitor_wrapper)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._start_multipliers({})
        # On a side stream of random numbers, so that the policy draws what stock PPO draws.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(torch.randint(2**62, ())))
            critic = cost_critic_for(self.policy, self.requirements)
        self.cost_critic = critic.to(self.device)
        self.cost_optimizer = self.policy.optimizer_class(critic.parameters(), **self.policy.optimizer_kwargs)
        # The ledger is not saved with the model, so a loaded model starts new episodes.
        self._last_obs = None

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and isinstance(self.env, NativeVecEnv):
            self.env.seed(first_seed(seed, Purpose.TRAINING))

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise InputError("This model has no environment. Pass one: LagrangianPPO.load(path, env=env).")
        if (repeat := held_steps(self.env)) != self.action_repeat:
            raise InputError(
                f"The policy holds each action for {self.action_repeat} steps, this environment for {repeat}."
            )
        restarts = reset_num_timesteps or self._last_obs is None
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._source = source_for(self.env, self.device, [each.cost for each in self.requirements.values()])
        self._last_obs = self._source.begin(self._last_obs)
        self._send = action_sender(self.policy)
        if restarts:
            self.ledger = EpisodeStatistics(
                self._source.stagger(), costs=len(self.dual.multipliers), depth=self.n_steps
            )
        if reset_num_timesteps:
            self.doctor = Diagnostics()
        return result

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_source", "_send", "_gradient_mirrors", "ledger", "_last_obs"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "cost_critic", "cost_optimizer", "dual"], []
