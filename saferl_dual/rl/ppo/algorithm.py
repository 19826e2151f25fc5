"""Lagrangian PPO: maximise the return, subject to requirements on each episode's costs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn
from torch.optim import Optimizer

from saferl_dual.dual import Rule
from saferl_dual.envs.adapters import as_batched
from saferl_dual.envs.adapters.sb3 import BatchedVecEnv
from saferl_dual.envs.registry import EnvSource
from saferl_dual.envs.spaces import map_observation, to_numpy
from saferl_dual.errors import InputError
from saferl_dual.hardware import check_memory
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.callbacks import reads_steps
from saferl_dual.rl.cloning import fit_actor, fit_scales
from saferl_dual.rl.controller import SurrogateCosts
from saferl_dual.rl.costs import CostShaping
from saferl_dual.rl.demonstrations import Demonstration
from saferl_dual.rl.diagnosis import is_acting
from saferl_dual.rl.graphs import GraphSwitch
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.policy import ScaledCnnPolicy, ScaledPolicy
from saferl_dual.rl.ppo.advantages import MIN_CHUNK, AdvantageEstimator, normalize_advantages
from saferl_dual.rl.ppo.collection import Collector
from saferl_dual.rl.ppo.cost_critic import cost_critic_for
from saferl_dual.rl.ppo.gpu_update import GpuUpdate
from saferl_dual.rl.ppo.heads import Heads
from saferl_dual.rl.ppo.optimizer import ClippedOptimizer
from saferl_dual.rl.ppo.seed_groups import is_out_of_step
from saferl_dual.rl.ppo.step_sizes import first_actor_rate, next_actor_rate, parameter_groups
from saferl_dual.rl.ppo.symmetry import Mirror, make_symmetric
from saferl_dual.rl.ppo.update import PPOUpdate, ScheduledValues, UpdateSettings
from saferl_dual.rl.recurrent_policy import RecurrentCnnPolicy, RecurrentPolicy
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.rollout import Rollout, default_rollout, flattened, training_bytes
from saferl_dual.rl.small_noise import MAX_KL, NOISE_RATE, SEED_GROUP, SMALL_LOG_STD, TINY_LOG_STD

# The default entropy bonus for discrete actions, and the last share of the training over which it falls to 0.
_ENTROPY_BONUS = 0.01
_ENTROPY_FADING_SHARE = 0.4
# The KL penalty makes a step as short as its evidence is weak, which steadies learning. But a rare cost is always weak
# evidence, and no λ could then lower the risk. So once failures are rare, this much KL divergence is free.
_FREE_KL = 0.01


class LagrangianPPO(Learner, PPO):
    """PPO on the advantage A_reward − Σ λ·A_cost, with each λ moved by what its requirement measures.

    Arguments that are not listed here are PPO's. `diagnoses` says in words what went wrong in training, if anything.

    :param env: a Gymnasium environment or vector environment, an SB3 or rsl_rl VecEnv, or a `BatchedEnv`; or an id or
        a factory, which is run as 16 environments across processes.
    :param delta: the bound on the chance that an episode has any step with `info["cost"]` > 0. It is short for the
        requirement {"collision": Chance(delta)}, and is 0.05 if there is no other.
    :param target: the risk that its λ aims at. By default about 0.6 δ, which leaves room for a certificate.
    :param requirements: `Chance`, `MeanCost` and `CVaR` by name. Each has a critic output and a λ of its own.
    :param dual_rule: how λ moves; see `saferl_dual.dual`. By default `Paced`, at a rate for the training's length.
    :param initial_multiplier: the first λ, in units of `reward_scale` for each collision, or for a whole cost limit.
        By default there is a warm-up, with a low λ, while the task is being learned.
    :param max_multiplier: the cap on λ, by default 10 / target for a chance and 300 for the others.
    :param cost_shaping: the cost that supplies gradients. None is the exact first-hit cost.
    :param cost_gamma: the cost critic's discount, by default `gamma`. With 1, the first-hit gradient is unbiased.
    :param reward_scale: rewards are divided by this. By default it is measured on the first rollout with a reward.
    :param n_steps: decisions for each environment in a rollout. By default 2,048 in all, and at least 32 each.
    :param batch_size: by default an eighth of a rollout, and at least 256.
    :param clip_range: by default 0.2, and wider for a large advantage, such as that of a rare collision.
    :param ent_coef: by default 0 for continuous actions, and otherwise 0.01, which fades at the end.
    :param normalize_advantage: True scales each minibatch by its own spread, as PPO does; False by a running one.
    :param max_kl: for continuous actions, the actor's learning rate is lowered while its updates have a larger KL
        divergence than this, times the share of the training that is left. 0 turns that off. By default it is
        0.02, or 0 with a `clip_range`.
    :param noise_rate: with `max_kl`, the noise learns this many times as fast as the other weights.
    :param seed_group: this many environments share each seed, which takes their luck out of the advantages. By
        default none do, until with `max_kl` the noise has become small. Then they are in pairs.
    :param mean_every: one environment in so many takes the mean action, as a certificate does. λ and the logged
        episodes then follow only those, and the networks learn from the rest. With 0, all sample and all count.
    :param bfloat16: run the layers of the update in bfloat16, which is faster where the hardware has it.
    :param device: "auto" is a GPU where that is the quicker: for an environment on it, for images, and for a
        `NativeVecEnv` of 256 environments or more, which moves to the device too.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": ScaledPolicy,
        "CnnPolicy": ScaledCnnPolicy,
        "MultiInputPolicy": ScaledCnnPolicy,
        "MlpLstmPolicy": RecurrentPolicy,
        "CnnLstmPolicy": RecurrentCnnPolicy,
        "MultiInputLstmPolicy": RecurrentCnnPolicy,
    }
    policy: ActorCriticPolicy
    policy_network: ActorCritic
    # One for each of the `optimizers`.
    _gradient_mirrors: tuple[Mirror | None, ...] = (None, None)
    _gpu_update: GpuUpdate | None = None
    _is_compiled = False
    # A model that was stored without these has one learning rate for all its weights.
    max_kl = 0.0
    noise_rate = 1.0
    seed_group: int | None = None
    actor_rate: float | None = None
    mean_every = 0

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
        max_kl: float | None = None,
        noise_rate: float = NOISE_RATE,
        seed_group: int | None = None,
        mean_every: int = 0,
        bfloat16: bool = False,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        **ppo_kwargs: Any,
    ) -> None:
        super().__init__(
            policy,
            env,
            algorithm="ppo",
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
            n_steps=n_steps,
            batch_size=batch_size,
            n_epochs=n_epochs,
            gamma=gamma,
            gae_lambda=gae_lambda,
            clip_range=0.2 if clip_range is None else clip_range,
            ent_coef=ent_coef or 0.0,
            normalize_advantage=normalize_advantage,
            max_grad_norm=max_grad_norm,
            rollout_buffer_class=Rollout,
            **ppo_kwargs,
        )
        self.cost_gamma = self.gamma if cost_gamma is None else cost_gamma
        self.bfloat16 = bfloat16
        self.seed_group = seed_group
        if mean_every and not (self.env and 2 <= mean_every <= self.n_envs):
            raise InputError(f"mean_every must be 0, or from 2 to the number of environments, not {mean_every}.")
        self.mean_every = mean_every
        if max_kl is None:
            max_kl = MAX_KL if clip_range is None else 0.0
        # `load` brings the stored values, if there are any.
        if _init_setup_model and max_kl:
            self.max_kl = max_kl
            self.noise_rate = noise_rate
        self.widens_clip = clip_range is None
        self.fades_entropy = ent_coef is None
        self.advantage_variance = 0.0
        if self.env:
            bytes_each = training_bytes(as_batched(self._vec_env), self.n_steps, self.batch_size)
            check_memory(self.n_envs, bytes_each, self.device)
        if _init_setup_model:
            self._warn_of_missing_ranges()
            self._setup_model()

    @property
    def rollout(self) -> Rollout:
        assert isinstance(self.rollout_buffer, Rollout)
        return self.rollout_buffer

    @property
    def dual_interval(self) -> int:
        return self.n_steps

    @property
    def optimizers(self) -> list[Optimizer]:
        return [self.policy.optimizer, self.cost_optimizer]

    @property
    def critics(self) -> dict[str, nn.Module]:
        return {"cost_critic": self.cost_critic}

    @property
    def uses_cuda_graphs(self) -> bool:
        return self._graphs.is_on and self.training_env.checked.is_capturable and self.policy_network.is_capturable

    def make_symmetric(self, observation: Mirror, action: Mirror) -> None:
        """Makes the untrained networks treat left and right alike, and keeps them so."""
        assert isinstance(self.policy, ScaledPolicy)
        self._gradient_mirrors = make_symmetric(self.policy, self.cost_critic, observation, action)

    def use_kernels(self) -> None:
        """From now on, runs the networks and the update as compiled kernels, if they are of a kind that has one."""
        # The import is here because it loads numba.
        from saferl_dual.rl.ppo.compiled.networks import can_compile

        self._is_compiled = can_compile(self.policy_network, self.cost_critic)

    def prepare_to_imitate(self, episodes: Sequence[Demonstration], noise: np.ndarray, final_share: float) -> None:
        fit_scales(self.policy_network, episodes, noise, final_share)

    def imitate(self, episodes: Sequence[Demonstration], noise: np.ndarray) -> None:
        fit_actor(self.policy_network, episodes, noise)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"advantage_variance": self.advantage_variance, "actor_rate": self.actor_rate}
        if isinstance(self.policy, ScaledPolicy):
            state["noise_ceilings"] = [self.policy.log_std_init, self.policy.log_std_final]
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.advantage_variance = state["advantage_variance"]
        self.actor_rate = state.get("actor_rate")
        if "noise_ceilings" in state and isinstance(self.policy, ScaledPolicy):
            self.policy.log_std_init, self.policy.log_std_final = state["noise_ceilings"]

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
        """Collects a rollout, moves λ, and estimates advantages. Returns whether training goes on."""
        if self.num_timesteps >= self.planned_timesteps:
            # A callback has brought the end forward.
            return False
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        if self._begins_sharing_seeds() or is_out_of_step(self.controller, self.training_env.seed_group):
            self.restart_episodes()
        if not self._collect(callback):
            return False
        [counts] = self.training_env.checked.verify(also=[self.rollout.counts()])
        self.rollout.finish(counts)
        if not self.reward_scale:
            self.reward_scale = self.rollout.reward_scale(self.gamma)
        surrogates = self._update_multipliers(self.rollout.steps(), self._acting_share)
        self._estimate_advantages(surrogates)
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.optimizers)
        if not len(self.rollout.rows):
            return
        statistics = {}
        if not self.normalize_advantage:
            statistics["advantage_variance"] = normalize_advantages(self.rollout, self.advantage_variance)
        update = self._current_update()
        if self._has_own_rates:
            statistics |= self._update_at_own_rates(update)
        else:
            statistics |= update(self.rollout, self._scheduled_values())
        self._n_updates += self.n_epochs
        if isinstance(self.policy, ScaledPolicy):
            self.policy.limit_noise(1 - self._current_progress_remaining)
        if hasattr(self.policy, "log_std"):
            statistics["std"] = self.policy.log_std.detach().exp().mean()
        self._take_in(update.finish(statistics))
        # Only now, so that the update saw the features on which the actions were chosen.
        self.policy_network.update_normalization(*self.rollout.network_inputs())

    def _take_in(self, statistics: dict[str, float]) -> None:
        """Logs an update's statistics, and keeps those on which the next update depends."""
        self.advantage_variance = statistics.pop("advantage_variance", self.advantage_variance)
        actor_kl = statistics.pop("actor_kl", None)
        for name, value in statistics.items():
            self.logger.record(f"train/{name}", value)
            if not math.isfinite(value):
                raise InputError(
                    f"The update's {name} is not finite after {self.num_timesteps:,} decisions. Lower the learning "
                    "rate, or bring the environment's rewards, costs and observations nearer to 1."
                )
        if actor_kl is not None and self.actor_rate is not None:
            self.actor_rate = next_actor_rate(self.actor_rate, actor_kl, self.max_kl * self._current_progress_remaining)
            self.logger.record("train/actor_rate", self.actor_rate)

    def _narrow_wide_actions(self) -> None:
        """Fits an untrained policy to the part of its action range that is of use."""
        policy = self.policy
        if not isinstance(policy, ScaledPolicy) or not policy.is_gaussian or policy.knows_action_range:
            return
        spans = self._measure_action_spans()
        if spans is not None:
            policy.narrow_actions(spans)

    @property
    def _measured_envs(self) -> slice:
        return slice(None, None, self.mean_every or None)

    @property
    def _has_own_rates(self) -> bool:
        """Whether the actor and its noise have learning rates of their own."""
        return self.max_kl > 0 and isinstance(self.policy, ScaledPolicy) and self.policy.is_gaussian

    def _update_at_own_rates(self, update: PPOUpdate) -> dict[str, Tensor]:
        policy = self.policy
        assert isinstance(policy, ScaledPolicy)
        if self.actor_rate is None:
            self.actor_rate = first_actor_rate(policy, self.lr_schedule(1))
        actor, noise, _ = policy.optimizer.param_groups
        actor["lr"] *= self.actor_rate
        if policy.log_std.min() > TINY_LOG_STD:
            noise["lr"] *= self.noise_rate
        log_std = policy.log_std.detach().clone()

        statistics = update(self.rollout, self._scheduled_values())

        # Changing log σ by d has a KL divergence of about d², which is not the actor's doing.
        noise_kl = (policy.log_std.detach() - log_std).square().sum()
        return statistics | {"actor_kl": statistics["approx_kl"] - noise_kl}

    def _begins_sharing_seeds(self) -> bool:
        """Sets up the seed groups, if they are due now. By default that is once the noise has become small."""
        if isinstance(self._vec_env, BatchedVecEnv):
            # Its environments have no seeds of their own, and reading the noise would wait for a GPU.
            return False
        group = self.seed_group
        if group is None and self._has_own_rates and self.policy.log_std.max() < SMALL_LOG_STD:
            group = SEED_GROUP
        return group is not None and self.training_env.share_seeds(group)

    def _collect(self, callback: BaseCallback) -> bool:
        """Fills the rollout, with SB3's bookkeeping after each step. Returns False if a callback stops it."""
        needs_locals = reads_steps(callback)
        has_infos = not isinstance(self._vec_env, BatchedVecEnv)
        rollout = self.rollout
        for t in self._collector.steps(self._heads().actor, use_graph=self.uses_cuda_graphs and not needs_locals):
            if needs_locals:
                callback.update_locals(self._collector.step_locals(t) | {"env": self.env})
            self.num_timesteps += self.n_envs
            if has_infos:
                dones = to_numpy(rollout.terminated[t] | rollout.truncated[t])
                self._update_info_buffer(self.training_env.checked.env.infos(), dones)
            if not callback.on_step():
                self.controller.count_last_failures(rollout.steps(), t + 1)
                return False
        return True

    def _estimate_advantages(self, surrogates: SurrogateCosts) -> None:
        estimator = AdvantageEstimator(
            self.policy_network,
            self._heads(),
            self.gamma,
            self.cost_gamma,
            self.gae_lambda,
            self.batch_size,
            self.training_env.seed_group,
        )
        estimator.fill(self.rollout, surrogates, self.reward_scale or 1.0, self._multipliers())

    def _heads(self) -> Heads:
        if self._is_compiled:
            from saferl_dual.rl.ppo.compiled.networks import compiled_heads

            assert isinstance(self.policy, ScaledPolicy)
            return compiled_heads(self.policy, self.cost_critic)
        return Heads(self.policy_network.distribution, self.policy_network.value, self.cost_critic)

    def _multipliers(self) -> Tensor:
        """Returns λ, [K], or [N, K] if each environment has its own."""
        return self.controller.multipliers

    @torch.no_grad()
    def _acting_share(self) -> float:
        network = self.policy_network
        inputs = map_observation(lambda part: part[:MIN_CHUNK], flattened(self.rollout.inputs))
        actor_features, _ = network.features(inputs)
        actions = network.to_action_space(network.distribution(actor_features).mode())
        return float(is_acting(self.action_space, actions).float().mean())

    def _current_update(self) -> PPOUpdate:
        """A GPU's update is kept for as long as it can be, since it holds a CUDA graph. Any other is made anew."""
        settings = UpdateSettings(
            batch_size=self._learned_batch_size(),
            n_epochs=self.n_epochs,
            widens_clip=self.widens_clip,
            clips_values=self.clip_range_vf is not None,
            normalize_advantage=self.normalize_advantage,
            vf_coef=self.vf_coef,
            target_kl=self.target_kl,
            bfloat16=self.bfloat16,
            # With Discrete observations, a log barrier keeps every action's probability above 0. The states share no
            # weights, so nothing else would bring back an action that has been ruled out in one of them.
            has_log_barrier=self.fades_entropy and isinstance(self.observation_space, spaces.Discrete),
        )
        optimizers = [
            ClippedOptimizer(optimizer, self.max_grad_norm, mirror)
            for optimizer, mirror in zip(self.optimizers, self._gradient_mirrors, strict=True)
        ]
        parts = (self.policy_network, self.cost_critic, optimizers, settings)
        if self._is_compiled:
            from saferl_dual.rl.ppo.compiled.update import CompiledUpdate

            if CompiledUpdate.suits(settings):
                return CompiledUpdate(*parts)
        if self.device.type == "cuda" and GpuUpdate.suits(optimizers):
            if not (self._gpu_update and self._gpu_update.is_made_of(optimizers, settings)):
                self._gpu_update = GpuUpdate(*parts, self._graphs if self.uses_cuda_graphs else None)
            return self._gpu_update
        return PPOUpdate(*parts)

    def _learned_batch_size(self) -> int:
        """Returns `batch_size`, less the share of rows that `mean_every` leaves out, to keep as many minibatches."""
        mean_envs = len(range(self.n_envs)[self.rollout.mean_envs])
        return math.ceil(self.batch_size * (self.n_envs - mean_envs) / self.n_envs)

    def _scheduled_values(self) -> ScheduledValues:
        remaining = self._current_progress_remaining
        clip_range_vf = None
        if self.clip_range_vf is not None:
            clip_range_vf = FloatSchedule(self.clip_range_vf)(remaining)
        ent_coef = self.ent_coef
        if self.fades_entropy and not ent_coef and not isinstance(self.action_space, spaces.Box):
            ent_coef = _ENTROPY_BONUS * float(np.clip(remaining / _ENTROPY_FADING_SHARE, 0, 1))
        free_kl = _FREE_KL if self.controller.are_failures_rare else 0.0
        return ScheduledValues(FloatSchedule(self.clip_range)(remaining), clip_range_vf, ent_coef, free_kl)

    def _with_defaults(self, sb3_arguments: dict[str, Any], envs: Any) -> dict[str, Any]:
        num_envs = envs.num_envs if isinstance(envs, VecEnv) else 1
        n_steps, batch_size = default_rollout(num_envs, sb3_arguments["n_steps"])
        gae_lambda = 0.95
        if envs and isinstance(envs.observation_space, spaces.Discrete):
            # A tabular critic can be exact, so leaning on it takes noise away and adds no bias.
            gae_lambda = 0.85
        arguments = sb3_arguments | {"n_steps": n_steps}
        if not arguments["batch_size"]:
            arguments["batch_size"] = batch_size
        if arguments["gae_lambda"] is None:
            arguments["gae_lambda"] = gae_lambda
        return arguments

    def _build_policy_network(self) -> ActorCritic:
        return ActorCritic(self.policy)

    def _setup_model(self) -> None:
        super()._setup_model()
        if self._has_own_rates:
            policy = self.policy
            assert isinstance(policy, ScaledPolicy)
            options = {"lr": self.lr_schedule(1), **policy.optimizer_kwargs}
            policy.optimizer = policy.optimizer_class(parameter_groups(policy), **options)
        self._graphs = GraphSwitch(self.device)
        # On a side stream of random numbers, so that the policy draws what stock PPO draws.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(torch.randint(2**62, ())))
            self.cost_critic = cost_critic_for(self.policy, self.requirements).to(self.device)
        self.cost_optimizer = self.policy.optimizer_class(self.cost_critic.parameters(), **self.policy.optimizer_kwargs)

    def _start_episodes(self) -> None:
        self._gpu_update = None
        self._narrow_wide_actions()
        super()._start_episodes()

    def _on_episodes_replaced(self) -> None:
        if self.mean_every:
            self.rollout.mean_envs = self._measured_envs
        self._collector = Collector(
            self.training_env, self.policy_network, self.rollout, self.sde_sample_freq, self._graphs
        )

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "_collector",
            "_gpu_update",
            "_graphs",
            "_gradient_mirrors",
            "_is_compiled",
        ]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "cost_optimizer"], variables
